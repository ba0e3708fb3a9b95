"""Stopping at a return, for patience, at a time limit and by a callback."""

import shutil
import sys

import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.runs.watching import follow
from rl_estimator.system.compat import tf
from tests.cli.waiting import tiny_flags
from tests.runs.walk import Walk
from tests.runs.walks import contents, everything, experiment, metrics, saved_steps
from tests.support import cases, tiny

SEEN = []


def note_and_stop_at_100(record):
    SEEN.append(record)
    return record["env_steps"] == 100


class Scripted:
    """An evaluation at step 20 * (n + 1) returns scores[n], whatever the policy does."""

    settings = {"eval.every_steps": 20, "train.log_every_steps": 20}

    def __init__(self, *scores):
        self.scores, self.now = scores, None

    def callback(self, record):
        self.now = self.scores[record["env_steps"] // 20 - 1]

    def __call__(self, env, result):
        if env.evaluating:
            return (result[0], self.now if env.age == 1 else 0, *result[2:])


@pytest.mark.long
def test_a_callback_gets_every_line_once_and_a_stop_resumes_exactly(tmp_path, twin):
    seen = []

    def stop_at_first_evaluation(record):
        seen.append(dict(record))
        is_evaluation = record["kind"] == "eval"
        record.clear()  # It has a copy.
        return is_evaluation

    result = experiment(tmp_path).train(callback=stop_at_first_evaluation)
    assert (result["stopped_by"], result["env_steps"], result["warnings"]) == ("callback", 70, [])
    result = experiment(tmp_path).train(callback=lambda record: seen.append(record) or len(seen))
    assert (result["stopped_by"], result["env_steps"]) == (None, 160)
    assert seen == metrics(tmp_path)
    assert everything(tmp_path) == twin


@pytest.mark.parametrize(
    "fail, error",
    cases(
        quick=[(lambda: 1 / 0, ZeroDivisionError)],
        long=[
            (lambda: next(iter([])), RuntimeError),
            (lambda: sys.exit(0), UserError),
        ],
    ),
)
def test_a_callbacks_error_comes_once_the_run_is_saved(stopped, fail, error):
    with pytest.raises(error):
        experiment(stopped).train(callback=lambda record: fail())
    assert saved_steps(stopped)[-1] == 100


def test_named_callbacks_work_from_the_command_line(tmp_path, command):
    SEEN.clear()
    flags = [*tiny_flags("CartPole-v1"), "--set=train.log_every_steps=50", f"--model_dir={tmp_path}"]
    assert "train.callbacks" in command("train", *flags, "--set=train.callbacks=absent:fn").error
    assert not list(tmp_path.glob("*.json*"))
    done = command("train", *flags, f"--set=train.callbacks={__name__}:note_and_stop_at_100")
    assert done.error is None and "Stopped at step 100, as a callback asked" in done.err
    assert [record["env_steps"] for record in SEEN] == [50, 100]


@pytest.mark.long
def test_a_run_that_reached_its_return_stays_stopped_until_that_is_raised(tmp_path):
    script = Scripted(1, 2, 3, 5, 4, 6, 7, 8)
    settings = {**script.settings, "train.stop_at_return": 5}
    result = experiment(tmp_path, settings, on_step=script).train(callback=script.callback)
    assert (result["stopped_by"], result["env_steps"], result["best"]["return_mean"]) == ("return", 80, 5)
    before = contents(tmp_path)
    assert experiment(tmp_path, settings).train() == result
    assert contents(tmp_path) == before
    assert list(follow(tmp_path, lambda step: step))[-1] == 80  # `evaluate --watch` does not wait for more.
    higher = experiment(tmp_path, {**settings, "train.stop_at_return": 6.5}, on_step=script)
    assert higher.train(callback=script.callback)["env_steps"] == 140


@pytest.mark.long
def test_patience_counts_equal_scores_and_goes_on_counting_after_a_resume(tmp_path):
    script = Scripted(1, 0, 2, 2, 2, 2, 9, 9)
    settings = {**script.settings, "train.patience_evaluations": 3}

    def train(name, stop_at=None):
        def callback(record):
            script.callback(record)
            return (record["kind"], record["env_steps"]) == ("eval", stop_at)

        result = experiment(tmp_path / name, settings, on_step=script).train(callback=callback)
        return result["stopped_by"], result["env_steps"]

    assert train("straight") == train("straight") == ("patience", 120)
    assert train("resumed", stop_at=100) == ("callback", 100)
    assert train("resumed") == ("patience", 120)
    assert everything(tmp_path / "resumed") == everything(tmp_path / "straight")


@pytest.mark.long
def test_the_shortest_time_limit_still_makes_progress_and_resumes_exactly(stopped, twin):
    result = experiment(stopped, {"train.max_seconds": 1e-9}).train()
    assert (result["stopped_by"], result["env_steps"], saved_steps(stopped)[-1]) == ("time", 97, 97)
    assert experiment(stopped, {"train.max_seconds": 1e6}).train()["stopped_by"] is None
    assert everything(stopped) == twin


def test_a_stock_estimator_stops_too_and_does_not_restart(stopped, tmp_path):
    folder = shutil.copytree(stopped, tmp_path / "copy")
    parts = rle.EstimatorParts({"train.stop_at_return": -1e9}, folder, env_fn=Walk)
    tf.estimator.Estimator(parts.model_fn, str(folder)).train(parts.train_input_fn)
    assert saved_steps(folder)[-1] == 96


@pytest.mark.parametrize("key", ["train.stop_at_return", "train.patience_evaluations"])
def test_rules_that_go_by_evaluations_need_them(tmp_path, key):
    with pytest.raises(UserError, match=f"{key}.*eval.every_steps"):
        rle.Experiment(tiny("CartPole-v1", "dqn", {key: 3}), tmp_path)
