"""What changes in batches as a run goes on: the discount, the steps summed, and which steps are drawn."""

import json

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.memory.horizon import Horizon
from rl_estimator.memory.recency import made_recent
from tests.envs.fakes import gym, spaces
from tests.memory.filled import filled_replay
from tests.runs.walks import everything, metrics
from tests.support import tiny

SHORT, LONG = 0.5, 0.99
BOTH = {"agent.discount": SHORT, "agent.long_discount": LONG}


def discounts(earn, is_reloaded=False, short_episode_at=None):
    """Of each of 100 rounds. `earn` gives the returns of a round's episodes from its discount."""
    agent = tiny(None, "dqn", {**BOTH, "agent.schedule_steps": 100}).agent
    horizon, used = Horizon(agent), []
    for step in range(100):
        horizon.judge(step)
        used.append(horizon.discount(step))
        horizon.take_in(earn(used[-1]), [3 if step == short_episode_at else 9])
        if is_reloaded:
            saved, horizon = json.dumps(horizon.state()), Horizon(agent)
            horizon.restore(json.loads(saved))
    return used


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_the_long_horizon_returns_for_good_only_if_it_earned_clearly_more(is_reloaded):
    tried = [SHORT] * 20 + [LONG] * 35
    far = discounts(lambda discount: [discount - 0.1, discount + 0.1], is_reloaded)
    assert far[:60] == tried + [SHORT] * 5 and set(far[61:]) == {LONG}
    for earn in (
        lambda discount: [-discount],
        lambda _: [3.0],
        lambda discount: [discount - 9, discount + 9],
    ):
        assert discounts(earn, is_reloaded) == tried + [SHORT] * 45


@pytest.mark.parametrize("in_trial, is_kept", [(9.0, True), (4.0, False)])
def test_a_short_horizon_that_lowered_the_return_gets_no_second_turn(in_trial, is_kept):
    under_short = iter([5.0] * 6 + [1.0] * 99)
    used = discounts(lambda discount: [in_trial if discount == LONG else next(under_short)])
    assert (set(used[20:]) == {LONG}) == is_kept


@pytest.mark.parametrize("step, long_rounds", [(10, 0), (29, 10)])
def test_an_episode_that_ends_early_ends_the_trial(step, long_rounds):
    used = discounts(lambda discount: [discount], is_reloaded=True, short_episode_at=step)
    assert used == [SHORT] * 20 + [LONG] * long_rounds + [SHORT] * (80 - long_rounds)


def test_batches_have_the_discount_of_their_round_and_the_statistics_have_the_first():
    settings = {**BOTH, "agent.n_step": 1, "agent.schedule_steps": 100, "agent.normalize_rewards": True}
    replay = filled_replay([50], terminated=False, settings=settings)
    in_trial, after = replay.next_round(30), replay.next_round(60)
    assert (in_trial["discount"] == np.float32(LONG)).all() and in_trial["current_discount"] == LONG
    assert (in_trial["fresh_discount"] == SHORT).all() and (after["discount"] == SHORT).all()


def test_targets_take_one_reward_late_in_the_schedule():
    settings = {"agent.discount": 0.5, "agent.n_step": 3, "agent.one_step_from": 0.5}
    replay = filled_replay([900], False, lambda _: np.ones(900), {**settings, "agent.schedule_steps": 100})
    for env_steps, reward, discount in ((49, 1.75, 0.125), (50, 1, 0.5)):
        batches = replay.next_round(env_steps)
        assert (np.median(batches["reward"]), np.median(batches["discount"])) == (reward, discount)


@pytest.mark.parametrize("first", [0, 500])
def test_a_step_is_drawn_as_its_place_to_the_power(first):
    items = made_recent(np.arange(first, 1000, 0.01), first, 1000, 3)
    assert items.min() == first and items.max() == 999
    for place in (600, 800, 950):
        assert np.mean(items < place) == pytest.approx((place**4 - first**4) / (1000**4 - first**4), abs=1e-3)


@pytest.mark.parametrize("old_size, share", [(5, 1 / 2), (8 * 3 ** (1 / 3), 1 / 4), (30, 1 / 16)])
def test_old_steps_are_drawn_less_only_as_far_as_their_rewards_dwarf_the_new(old_size, share):
    rewards = np.repeat([old_size, 1], 1000) * np.tile([1, -1], 1000)
    settings = {"replay.recency": 3, "replay.capacity": 3000, "train.batch_size": 10_000}
    drawn = filled_replay([2000], pay=lambda _: rewards, settings=settings).next_round(0)["reward"]
    assert np.mean(np.abs(drawn) > 2) == pytest.approx(share, abs=0.012)


class Orchard(gym.Env):
    """Planting on the first day costs 1, and brings 3 on the sixth and last."""

    observation_space, action_space = spaces.MultiDiscrete([7, 2]), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.day = self.planted = 0
        return np.array([0, 0]), {}

    def step(self, action):
        self.day += 1
        self.planted = int(action) if self.day == 1 else self.planted
        reward = self.planted * {1: -1.0, 6: 3.0}.get(self.day, 0.0)
        return np.array([self.day, self.planted]), reward, self.day == 6, False, {}


def orchard(folder, overrides):
    settings = {
        **BOTH,
        "agent.schedule_steps": 6000,
        "train.env_steps": 6000,
        "train.updates": 16,
        "train.batch_size": 32,
        "train.log_every_steps": 200,
        "network.hidden": [32],
    }
    run = rle.Experiment(tiny(None, "dqn", {**settings, **overrides}), folder, Orchard)
    run.train()
    return run


@pytest.mark.long
def test_a_far_payoff_is_learned_with_its_true_value_and_resumes_exactly(tmp_path):
    run = orchard(tmp_path / "straight", {})
    assert metrics(tmp_path / "straight")[-1]["discount"] == pytest.approx(LONG)
    policy = rle.load_policy(run.export(tmp_path / "export", checkpoint="latest"))
    values = policy.predict(np.array([[0, 0]]))["q_values"][0]
    assert values == pytest.approx([0, 3 * LONG**5 - 1], abs=0.15)

    for env_steps in (3000, 3400, 6000):
        orchard(tmp_path / "stopped", {"train.env_steps": env_steps})
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")

    orchard(tmp_path / "warm", {"train.warm_start_from": str(tmp_path / "straight"), "train.env_steps": 200})
    assert metrics(tmp_path / "warm")[-1]["discount"] == pytest.approx(LONG)


@pytest.mark.long
def test_a_discount_of_the_users_is_never_changed(tmp_path):
    def trained(folder, settings):
        config = tiny("Pendulum-v1", "td3", {"train.warmup_steps": 250, "train.env_steps": 300, **settings})
        run = rle.Experiment(config, tmp_path / folder)
        run.train()
        return run.config.agent.discount, run.config.agent.long_discount

    assert trained("own", {"agent.discount": 0.9}) == (0.9, None)
    assert trained("chosen", {}) == (0.975, 0.9975)
    assert trained("chosen", {"agent.discount": 0.9, "train.env_steps": 350}) == (0.9, None)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"agent.discount": 0, "agent.long_discount": 0.9}, "discount above 0"),
        ({"replay.recency": 1, "replay.prioritized": True}, "Turn one off"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        filled_replay([], settings=settings)
