"""What episodes show about a limit, and how the multipliers answer."""

import numpy as np
import pytest
from scipy import stats

import rl_estimator as rle
from rl_estimator import selection
from rl_estimator.envs.info_metrics import mean_interval
from rl_estimator.envs.limits import BROKEN, MET, UNCLEAR, Limit, Sample
from rl_estimator.memory.multipliers import Multipliers
from rl_estimator.memory.store import COSTS, Store
from rl_estimator.run_state import Scores
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.actions import DiscreteActions


def sample(bound, values, event=1.0):
    return Sample(Limit("x", bound, False), np.array(values, float), event)


@pytest.mark.parametrize("events, count", [(0, 100), (1, 100), (7, 40), (40, 40)])
def test_the_interval_of_events_is_clopper_and_pearsons(events, count):
    exact = stats.binomtest(events, count).proportion_ci()
    assert mean_interval(np.arange(count) < events) == pytest.approx([exact.low, exact.high])


@pytest.mark.parametrize(
    "draw, mean",
    [
        (lambda random: random.normal(5, 2, 32), 5),
        (lambda random: random.exponential(3, 32), 3),
        (lambda random: (random.random(100) < 0.05) * random.uniform(1, 3, 100), 0.1),
    ],
)
def test_the_interval_covers_the_mean(draw, mean):
    random = np.random.default_rng(0)
    assert (
        np.mean([low <= mean <= high for low, high in (mean_interval(draw(random)) for _ in range(400))])
        > 0.93
    )


@pytest.mark.parametrize(
    "bound, values, standing",
    [
        (0.01, [0] * 367, None),  # 0.99 ** 367 is just above 2.5%.
        (0.01, [0] * 368, MET),
        (0.01, [1] * 3 + [0] * 29, BROKEN),
        (0.001, [0] * 32, UNCLEAR),  # No thousand episodes could show it.
        (0, [0] * 999, None),
        (0, [0] * 1000, MET),
        (0, [0] * 999 + [1], BROKEN),
        (200, [90, 110] * 15, None),
        (200, [90, 110] * 16, MET),
        (200, [], UNCLEAR),
    ],
)
def test_a_limit_is_met_only_on_enough_episodes(bound, values, standing):
    assert sample(bound, values).standing(1000) == standing


def test_only_a_checkpoint_that_meets_the_limits_is_the_best():
    scores, chosen = Scores(), []
    for step, (mean, standing) in enumerate([(9, BROKEN), (2, MET), (8, UNCLEAR), (3, MET), (1, MET)]):
        selection.record(scores, {"env_steps": step, "return_mean": mean, "limits": standing}, [mean] * 2)
        chosen.append(scores.best and scores.best["env_steps"])
    assert chosen == [None, 1, 1, 3, 3]


def begun(bound, pay=1, unit=1):
    """For a run of 100 steps, whose rewards and costs vary about alike."""
    config = rle.load_config({"train.limits": {"x": bound * unit}, "agent.schedule_steps": 100})
    multipliers, random = Multipliers(config), np.random.default_rng(0)
    store = Store(EnvSpec((), DiscreteActions((2,), (0,), (), "int64")), 100, 1, limits=1)
    rows = {"action": np.zeros(100), "age": np.arange(100), "terminated": np.zeros(100, bool)}
    store.write(0, {**rows, "reward": pay * random.random(100), COSTS: unit * random.random((100, 1))})
    multipliers.fit(store, 0.9)
    return multipliers, store


def test_joined_rewards_rank_steps_by_the_penalty_and_keep_the_rewards_level():
    multipliers, store = begun(4)
    rewards, costs = store.columns["reward"][1:100], store.columns[COSTS][1:100]
    joined = multipliers.joined(rewards, costs, np.full(99, 0.9))
    assert np.corrcoef(joined, rewards - multipliers.values()[0] * costs[:, 0])[0, 1] == pytest.approx(1)
    assert joined.mean() == pytest.approx(rewards.mean(), rel=1e-5)


@pytest.mark.parametrize("greedy_cost, charged", [(0.1, 0.1), (0.9, None)])
def test_ending_an_episode_saves_only_the_cost_that_the_greedy_policy_has(greedy_cost, charged):
    multipliers, store = begun(4)
    for _ in range(60):
        multipliers.compare([sample(4, [20 * greedy_cost] * 2)], 20, store)
    multipliers.fit(store, 0.9)
    explored = store.columns[COSTS][1:100].mean()  # About 0.5.
    penalty, unit_reward = multipliers.joined(np.float32([0, 1]), np.float32([[explored]] * 2), np.ones(2))
    expected = multipliers.values()[0] * (charged or explored)
    assert -penalty / (unit_reward - penalty) == pytest.approx(expected, rel=1e-4)


def test_the_trips_of_a_young_policy_do_not_drown_the_reward_for_good():
    multipliers, store = begun(0.01)
    values = []
    for step in range(100):
        multipliers.steer([sample(0.01, [step < 12, 0])], step)
        multipliers.fit(store, 0.9)
        values.append(multipliers.values()[0])
    assert 2 < values[11] < 30 and values[-1] < 0.5


def steered(pay, unit, respond, bound=4.0):
    """`respond` gives a policy's mean cost at a multiplier. Returns those means, and the last multiplier."""
    (multipliers, store), random = begun(bound, pay, unit), np.random.default_rng(1)
    means, felt = [], 0.0
    for step in range(100):
        multipliers.fit(store, 0.9)
        felt += (multipliers.values()[0] * unit / pay - felt) / 4  # A policy lags.
        means.append(respond(felt))
        multipliers.steer([sample(bound * unit, unit * random.normal(means[-1], 0.4, 4), 0.1 * unit)], step)
    return np.array(means), multipliers.values()[0] * unit / pay


@pytest.mark.parametrize("needed", [0.02, 1, 10])
def test_a_multiplier_settles_at_the_limit_in_any_units(needed):
    def respond(multiplier):
        return 8 / (1 + multiplier / needed)

    means, last = steered(1, 1, respond)
    assert 3.6 < means[-20:].mean() < 4.0
    assert steered(1e6, 1e-4, respond)[1] == pytest.approx(last, rel=1e-3)


def test_a_limit_that_does_not_bind_leaves_the_reward_almost_alone():
    assert steered(1, 1, lambda multiplier: 2)[1] < 0.005
