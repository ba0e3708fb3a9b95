import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import number
from rl_estimator.runs.verdict import judge
from tests.cli.waiting import tiny_flags
from tests.envs.fakes import gym, spaces
from tests.support import tiny

SETTINGS = rle.load_config({"agent.algo": "td3", "agent.discount": 0.9}).flat()
SOUND = [20, 70, 95, 100, 98, 100, 99, 101, 100, 100]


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


@pytest.mark.parametrize("updates", [0, 5])
def test_a_run_that_is_stopped_before_it_is_evaluated_is_not_held_against_its_own_warmup(updates):
    records = lines([0], train={"updates": updates, "episodes": 10, "return_mean": 0.0})[:1]
    assert judge(records, SETTINGS).learned is False
    assert judge(records, SETTINGS, stopped_early=True) == (0, None, [])


@pytest.mark.parametrize("steady_score, has_learned", [(700, True), (1, False)])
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


@pytest.mark.parametrize(
    "length, every_steps, played", [(4, 0, 0), (40, 0, 0), (4, 160, 10), (40, 160, 10 + 9)], ids=str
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
