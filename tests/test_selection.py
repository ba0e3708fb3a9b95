"""Which checkpoint is the best, on scores that are written down or simulated."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.policies.description import versions
from rl_estimator.run_state import Scores
from rl_estimator.selection import luck, record
from tests.runs.walks import everything, experiment, metrics

STARTS = np.linspace(-1000, 1000, 20)  # The luck that all checkpoints share.
WOBBLE = np.resize([10.0, -10.0], 20)
ONE = np.eye(20)[3]


def chosen(*evaluations, scores=None):
    scores = scores or Scores()
    for step, returns in enumerate(evaluations):
        record(scores, {"env_steps": step, "return_mean": float(np.mean(returns))}, list(returns))
    return scores.best["env_steps"]


def test_luck_by_hand():
    assert luck([3, 5], [3, 1, 99]) == pytest.approx(0.9 * 2)  # Differences of 0 and 4.
    assert luck([-100, 0, 1, 2, 3], [-101, -1, 0, 1, 2]) == (100 - 3 * 2) / 5


@pytest.mark.parametrize(
    "evaluations, best",
    [
        pytest.param([STARTS, STARTS], 1, id="equal scores"),
        pytest.param([[5], [4]], 0, id="one episode"),
        pytest.param([STARTS, STARTS - 1], 0, id="a small loss in every episode"),
        pytest.param([STARTS, STARTS + WOBBLE - 1], 1, id="a loss within the noise"),
        pytest.param([STARTS, STARTS + WOBBLE - 5], 0, id="a loss beyond it"),
        pytest.param([STARTS - 5e4 * ONE, STARTS - 5e4 * ONE - 25], 1, id="a lead under one heavy loss"),
        pytest.param([[500] * 20, 500 - 300 * ONE], 0, id="a failure after a perfect score"),
        pytest.param([STARTS, STARTS + WOBBLE - 2, STARTS - 1], 2, id="higher than the best"),
        pytest.param([STARTS + WOBBLE * (-1) ** n - 1.5 * n for n in range(30)], 1, id="a slow decline"),
    ],
)
def test_the_later_is_chosen_unless_it_is_shown_to_be_worse(evaluations, best):
    assert chosen(*evaluations) == best


def test_patience_goes_by_the_highest_score_and_not_by_the_choice():
    scores = Scores()
    assert chosen(STARTS, STARTS + WOBBLE - 2, STARTS + WOBBLE - 1, scores=scores) == 2
    assert scores.evaluations_without_gain == 2


@pytest.mark.parametrize("change, best", [(-1, -1), (0, 0)])
def test_a_stored_best_without_its_episodes_is_compared_by_its_mean(change, best):
    stored = Scores(best={"env_steps": -1, "return_mean": 0.0})
    assert chosen(WOBBLE + change, scores=stored) == best


def test_on_a_noisy_rise_it_loses_under_half_of_what_the_highest_score_does():
    random, truth = np.random.default_rng(0), 100 * (1 - np.exp(-np.arange(12) / 4))
    runs = truth[:, None] + random.normal(0, 20, (100, 12, 10))
    ours, highest = [chosen(*run) for run in runs], runs.mean(axis=2).argmax(axis=1)
    assert np.mean(truth[-1] - truth[ours]) < 0.5 * np.mean(truth[-1] - truth[highest])


@pytest.mark.long
def test_the_choice_is_published_and_survives_a_resume(tmp_path, caplog):
    def train(name, rows, callback=None):
        """`rows` of returns go to the two selection episodes, in the order in which they are played."""
        rewards = [reward for row in rows for reward in row]

        def pay(env, result):
            return (result[0], rewards.pop(0) if env.evaluating and env.age == 1 else 0, *result[2:])

        settings = {"eval.every_steps": 64, "train.env_steps": 256}
        settings["checkpoint.export_best_to"] = str(tmp_path / f"{name}_served")
        experiment(tmp_path / name, settings, on_step=pay).train(callback=callback)

    peak, near, noisy, worse = (10, 10), (14, 4), (1, 13), (6, 7)
    train("straight", [peak, near, noisy, worse])
    train("resumed", [peak, near], lambda line: (line["kind"], line["env_steps"]) == ("eval", 128))
    train("resumed", [noisy, near, worse])  # The best is scored again.
    assert [line["best_env_steps"] for line in metrics(tmp_path / "straight", "eval")] == [64, 128, 192, 192]
    assert everything(tmp_path / "resumed") == everything(tmp_path / "straight")
    assert versions(tmp_path / "resumed_served") == [1, 2, 3] and "scored again" not in caplog.text
    assert rle.load_policy(tmp_path / "resumed_served").description["env_steps"] == 192
