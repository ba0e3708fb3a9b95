import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.players import constant_actions
from rl_estimator.envs.rollouts import Outcome
from rl_estimator.envs.yardsticks import Yardsticks
from rl_estimator.errors import number
from rl_estimator.runs.verdict import judge
from rl_estimator.specs.actions import BoxActions, DiscreteActions, NestedActions
from tests.cli.waiting import tiny_flags
from tests.envs.fakes import gym, spaces
from tests.runs.walks import everything, metrics
from tests.support import cases, tiny

SETTINGS = rle.load_config({"agent.algo": "td3", "agent.discount": 0.9}).flat()
SOUND = [20, 70, 95, 100, 98, 100, 99, 101, 100, 100]
LOSES = {"constant_action": "1", "constant_lead": 50, "constant_lead_std": 5, "constant_episodes": 4}


def lines(curve, deviation=5.0, random=(0.0, 5.0), train=None, evaluation=None):
    baseline = {"random_return": random[0], "random_return_std": random[1], "random_episodes": 10}
    baseline["random_return_max"] = random[0] + 1.5 * random[1]
    records = []
    for index, score in enumerate(curve, 1):
        shared = {"env_steps": 1000 * index, "updates": 100 * index, **baseline}
        records += [
            {"kind": "train", **shared, "reward_min": -1, "reward_max": 2, "mean_value": 5, **(train or {})},
            {
                "kind": "eval",
                **shared,
                "return_mean": score,
                "return_std": deviation,
                "episodes": 10,
                **(evaluation or {}),
            },
        ]
    return records


@pytest.mark.parametrize(
    "records, expected",
    [
        (lines(SOUND), []),
        (lines(SOUND, evaluation={"action_saturation": 0.6}), []),
        (lines([1, -2, 3]), [("no better than random: its return is 3", "train.env_steps")]),
        (
            lines([1, -2, 3], evaluation={"action_saturation": 0.6}),
            [("no better than random", ""), ("saturated", "agent.saturation_penalty")],
        ),
        (lines(SOUND, train={"mean_value": 1e4}), [("only -10 to 20", "agent.learning_rate")]),
        (
            lines([0, 0], 0, (0, 0), {"reward_min": 0, "reward_max": 0}),
            [("no better than random", ""), ("No reward was ever seen", "exploration.warmup_hold_steps")],
        ),
        (lines([20, 100, 90, 10]), [("from 100 at step 2,000 to 10", "agent.learning_rate")]),
        (lines([100, 80, 60, 36]), [("got worse", "from 100 at step 1,000 to 36")]),
        (lines([100, 30, 28, 83]), [("got worse", "from 100 at step 1,000 to 83")]),
        (lines([100, 99, 100, 83]), []),
        (lines([100, 80, 70, 60], deviation=40), []),
        (lines([80, 10, -700], random=(-8e4, 5)), [("got worse", "to -700")]),
        (lines([100, 96, 20], evaluation={"best_env_steps": 2000}), [("got worse", "from 96 at step 2,000")]),
        (lines(SOUND, evaluation=LOSES), [("always taking 1 earns 50 more", "train.env_steps")]),
        (lines(SOUND, evaluation={**LOSES, "constant_lead_std": 30}), []),
        (
            lines(SOUND, evaluation={**LOSES, "length_mean": 104, "constant_discounted_lead": -3}),
            [("one constant action", ""), ("discount is too short", "agent.discount=0.995.")],
        ),
        (lines([1, -2], evaluation={"length_mean": 50}), [("no better than random", "agent.discount=0.99.")]),
        (
            lines([-100], 0, (-18, 5), {"episodes": 200, "return_mean": -13}),
            [("no better than random", ""), ("Greedy evaluation returns -100", "probabilities")],
        ),
        (
            lines([-100], 0, (-18, 5), {"episodes": 200, "return_mean": -18}),
            [("no better than random", "train.env_steps")],
        ),
        (lines(range(10, 110, 10)), [("still rising", "train.env_steps")]),
    ],
)
def test_each_warning_names_a_cause_and_a_setting(records, expected):
    warnings = judge(records, SETTINGS).warnings
    assert len(warnings) == len(expected)
    for warning, (cause, setting) in zip(warnings, expected):
        assert cause in warning and setting in warning


@pytest.mark.parametrize("gain, lowest, highest", [(0, 0, 0.05), (3, 0.97, 1)])
def test_the_best_of_twenty_lucky_evaluations_seldom_passes_for_learning(gain, lowest, highest):
    random, passed = np.random.default_rng(0), 0
    for _ in range(300):
        baseline, *evaluations = random.normal(size=(21, 10))
        records = lines([0] * 20, random=(baseline.mean(), baseline.std()))
        for record, returns in zip(records[1::2], evaluations):
            record.update(
                return_mean=gain + returns.mean(), return_std=returns.std(), random_return_max=baseline.max()
            )
        passed += judge(records, SETTINGS).learned
    assert lowest <= passed / 300 <= highest


def summarized(baseline, evaluations):
    records = lines([0] * len(evaluations), random=(baseline.mean(), baseline.std()))[1::2]
    for record, returns in zip(records, evaluations):
        record.update(return_mean=returns.mean(), return_std=returns.std(), episodes=len(returns))
        record.update(random_episodes=len(baseline), random_return_max=baseline.max())
    return records


@pytest.mark.parametrize(
    "random_rate, rate, random_episodes, episodes, lowest, highest",
    [
        (0.1, 0.1, 10, 100, 0, 0.025),
        (0.15, 0.15, 10, 2, 0, 0.025),
        (0.2, 0.2, 10, 30, 0, 0.025),
        (0.1, 0.1, 30, 50, 0, 0.025),
        (0.9, 0.9, 100, 10, 0, 0.025),
        (0.15, 0.6, 30, 50, 0.95, 1),
    ],
)
def test_the_error_rate_holds_on_rare_successes_and_rare_failures(
    random_rate, rate, random_episodes, episodes, lowest, highest
):
    random, passed = np.random.default_rng(0), 0
    for _ in range(300):
        baseline, evaluations = (
            random.random(random_episodes) < random_rate,
            random.random((5, episodes)) < rate,
        )
        passed += judge(summarized(1.0 * baseline, 1.0 * evaluations), SETTINGS).learned is True
    assert lowest <= passed / 300 <= highest


@pytest.mark.parametrize("episodes, learned", [(2, None), (10, True)])
def test_a_clear_gain_over_a_few_uneven_random_episodes_is_not_called_a_failure(episodes, learned):
    """Two of seven episodes are the highest by luck once in 21 times, and ten of fifteen once in 3,003."""
    baseline = np.array([-9000.0, -40, -30, -20, -10])
    verdict = judge(summarized(baseline, [np.linspace(99, 101, episodes)]), SETTINGS)
    assert verdict.learned is learned
    assert ["too few episodes" in warning for warning in verdict.warnings] == [True] * (learned is None)


@pytest.mark.parametrize("updates", [0, 5])
def test_a_run_that_is_stopped_before_it_is_evaluated_is_not_held_against_its_own_warmup(updates):
    records = lines([0], train={"updates": updates, "episodes": 10, "return_mean": 0.0})[:1]
    assert judge(records, SETTINGS).learned is False
    assert judge(records, SETTINGS, stopped_early=True) == (0, None, [])


@pytest.mark.parametrize("steady_score, has_learned", [(700, True), (1, None)])
def test_a_steady_evaluation_proves_learning_where_the_best_is_too_uneven(steady_score, has_learned):
    records = lines([1, steady_score, 1500], evaluation={"episodes": 3})
    records[-1]["return_std"] = 1000
    assert judge(records, SETTINGS).learned is has_learned


@pytest.mark.parametrize(
    "value, text", [(17210.4, "17,210"), (-163.94, "-163.9"), (500.0, "500"), (5e-4, "0.0005"), (0, "0")]
)
def test_numbers_are_written_as_people_write_them(value, text):
    assert number(value) == text


class Lottery(gym.Env):
    """No action matters. `resets` counts the episodes of every instance."""

    observation_space = action_space = spaces.Discrete(2)
    resets = 0

    def __init__(self, length=4):
        self._length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age, Lottery.resets = 0, Lottery.resets + 1
        return 0, {}

    def step(self, action):
        self._age += 1
        return 0, self.np_random.normal(5000, 100), False, self._age == self._length, {}


def test_a_run_that_learns_nothing_says_so_exits_with_zero_and_advises_no_export(tmp_path, command):
    flags = tiny_flags(f"{__name__}:Lottery", {"eval.every_steps": 80, "eval.episodes": 10})
    done = command("train", *flags, f"--model_dir={tmp_path / 'run'}")
    assert done.error is None and "no better than random" in done.err
    assert "export" not in done.out and "e+0" not in done.out + done.err
    command("report", tmp_path / "run", f"--out={tmp_path / 'report.html'}")
    assert "no better than random" in (tmp_path / "report.html").read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    "length, every_steps, played", [(6, 0, 0), (40, 0, 0), (6, 160, 10), (40, 160, 10 + 9)], ids=str
)
def test_random_episodes_are_played_only_where_warm_up_had_too_few(tmp_path, length, every_steps, played):
    run = rle.Experiment(
        tiny(
            None, None, {"eval.every_steps": every_steps, "eval.episodes": 10, "env.single_instance": False}
        ),
        tmp_path,
        lambda: Lottery(length),
    )
    before = Lottery.resets
    result = run.train()
    assert Lottery.resets - before - result["episodes"] in (played, played + 1)  # One may be under way.
    assert result["random_return"] == pytest.approx(5000 * length, rel=0.02)


@pytest.mark.parametrize(
    "actions, expected",
    [
        (DiscreteActions((4,), (0,)), [0, 1, 2, 3]),
        (DiscreteActions((2, 3), (0, 0), (2,)), [0, 1, 5]),
        (BoxActions((0.0,), (9.0,), (1,)), [[-1], [-0.5], [0], [0.5], [1]]),
        (
            NestedActions((BoxActions((0.0,), (9.0,), (1,)), DiscreteActions((2,), (0,)))),
            [[0, -1], [0, -0.5], [0, 0], [1, 0.5], [1, 1]],
        ),
    ],
)
def test_constant_actions_span_the_space(actions, expected):
    assert constant_actions(actions).tolist() == expected


class Savings(gym.Env):
    """Action 0 earns 1 now, 1 earns 3 in the last of ten steps, and 2 nothing. Held, 2 meets `trouble`."""

    observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Discrete(3)

    def __init__(self, trouble=None):
        self._trouble = trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._taken = []
        return np.float32([0]), {"action_mask": np.int8([1, 1, 1])}

    def step(self, action):
        self._taken.append(action)
        is_over, is_held = len(self._taken) == 10, self._taken == [2] * 9
        if is_held and self._trouble == "crash":
            raise FloatingPointError("The solver gave up.")
        reward = (action == 0) + 3 * self._taken.count(1) * is_over
        mask = np.int8([1, 1, not (is_held and self._trouble == "mask")])
        return np.float32([len(self._taken)]), reward, is_over, False, {"action_mask": mask}


def savings(folder, trouble=None, **settings):
    usual = {"train.env_steps": 1200, "eval.every_steps": 600, "eval.episodes": 3, "train.updates": 16}
    usual.update({"agent.discount": 0.1, "agent.n_step": 1, "agent.learning_rate": 0.01})
    return rle.Experiment(tiny(None, "dqn", {**usual, **settings}), folder, lambda: Savings(trouble))


@pytest.mark.parametrize("trouble", cases(quick=["crash"], long=[None, "mask"]))
def test_a_short_sighted_run_is_told_of_the_constant_action_and_the_discount(tmp_path, trouble):
    result = savings(tmp_path, trouble).train()
    lead = number(30 - result["best"]["return_mean"])
    assert any(f"always taking 1 earns {lead} more" in warning for warning in result["warnings"])
    assert any("start anew with agent.discount=0.95." in warning for warning in result["warnings"])


@pytest.mark.long
@pytest.mark.parametrize("single", [False, True])
def test_constant_actions_disturb_neither_training_nor_a_resume(tmp_path, single):
    def run(name, **settings):
        return savings(tmp_path / name, "crash", **{"env.single_instance": single, **settings})

    run("straight").train()
    run("resumed").train(callback=lambda line: line["kind"] == "eval")
    run("resumed").train()
    run("unevaluated", **{"eval.every_steps": 0}).train()
    straight = everything(tmp_path / "straight")
    assert [line["constant_action"] for line in metrics(tmp_path / "straight", "eval")] == ["1", "1"]
    assert everything(tmp_path / "resumed") == straight
    assert everything(tmp_path / "unevaluated")["variables"] == straight["variables"]


def test_the_yardsticks_keep_to_a_thirtieth_of_the_steps_each(tmp_path):
    """Of 3,000 steps that is 100: nine episodes of ten steps and a reset, and a tenth that is cut."""
    run = savings(tmp_path, **{"train.env_steps": 3000})._run
    with run.rollouts(1) as rollouts:
        yardsticks = Yardsticks(
            run.config, run.spec.actions, rollouts, [Outcome(0, 0.0, 10, 0.0)] * 50, should_stop=bool
        )
        assert len(yardsticks.more_random_returns(known=2)) == 3 + 9
        assert yardsticks.more_random_returns(known=100) == []
        constant = yardsticks.best_constant()
    assert (constant["action"], constant["returns"]) == ("1", [30] * 9)
