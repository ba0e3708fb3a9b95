"""`EstimatorParts` under a stock Estimator: its own ways to train, evaluate, start warm and export."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.policies.predictors import open_saved_model
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system.compat import tf
from tests.runs.walks import AfterRound, contents, everything, experiment, metrics, saved_steps
from tests.support import ROOT, checkpoint_values
from tests.trainer.stock import AtStart, stock

KILLED_AT_STEP_150 = """
import signal, sys
from tests.trainer.stock import stock
from tests.runs.walk import SignalAt
parts, estimator = stock(sys.argv[1], walk={"on_step": SignalAt(signal.SIGKILL, 150)})
estimator.train(parts.train_input_fn)
"""


def test_a_stock_estimator_trains_as_an_experiment_does(tmp_path, twin):
    parts, estimator = stock(tmp_path)
    estimator.train(parts.train_input_fn)
    assert everything(tmp_path) == twin
    assert len(parts.memory) == 93  # 100 rows, less the first observations of 7 episodes.
    scores = estimator.evaluate(parts.eval_input_fn)
    assert scores["global_step"] == 8
    assert scores["return_mean"] == pytest.approx(metrics(tmp_path, "eval")[-1]["return_mean"])


@pytest.mark.long
def test_max_steps_ends_with_the_first_round_that_reaches_it_and_later_calls_go_on(tmp_path, twin):
    parts, estimator = stock(tmp_path)
    for limit, reached in (
        ({"max_steps": 3}, 4),
        ({"max_steps": 4}, 4),
        ({"steps": 2}, 6),
        ({"max_steps": 99}, 8),
    ):
        estimator.train(parts.train_input_fn, **limit)
        assert estimator.get_variable_value("global_step") == reached
    assert everything(tmp_path) == twin


@pytest.mark.long
def test_a_killed_stock_run_resumes_with_its_replay(tmp_path, twin):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_STEP_150, tmp_path], cwd=ROOT, capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL and 0 < saved_steps(tmp_path)[-1] < 150
    parts, estimator = stock(tmp_path)
    estimator.train(parts.train_input_fn)
    assert everything(tmp_path) == twin


def test_the_run_config_adds_saves_and_says_how_many_are_kept(tmp_path):
    quiet = {"checkpoint.every_steps": 0, "eval.every_steps": 0}
    parts, estimator = stock(tmp_path, quiet, save_checkpoints_steps=2, keep_checkpoint_max=2)
    estimator.train(parts.train_input_fn)
    assert saved_steps(tmp_path) == [128, 160]


def test_a_call_that_saves_nothing_prunes_nothing(twin_folder, tmp_path):
    folder = shutil.copytree(twin_folder, tmp_path / "run")
    parts, estimator = stock(folder, keep_checkpoint_max=1)
    estimator.train(parts.train_input_fn)
    assert saved_steps(folder) == saved_steps(twin_folder)


def test_train_and_evaluate_runs_both_exporters_and_their_exports_open(tmp_path):
    parts, estimator = stock(tmp_path, {"eval.every_steps": 0, "checkpoint.every_steps": 80})
    offered = []

    def is_better(best_eval_result, current_eval_result):
        offered.append(current_eval_result["return_mean"])
        return current_eval_result["return_mean"] >= best_eval_result["return_mean"]

    exporters = [
        tf.estimator.BestExporter("best", parts.serving_input_receiver_fn, compare_fn=is_better),
        tf.estimator.LatestExporter("latest", parts.serving_input_receiver_fn),
    ]
    scores, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(parts.train_input_fn, max_steps=6),
        tf.estimator.EvalSpec(parts.eval_input_fn, steps=None, exporters=exporters, throttle_secs=0),
    )
    assert scores["global_step"] == 6 and scores["return_mean"] == offered[-1]
    trained = experiment(tmp_path).policy("latest").predict([0.5, 0.1])["q_values"]
    assert (rle.load_policy(tmp_path / "export" / "latest").predict([0.5, 0.1])["q_values"] == trained).all()
    assert rle.load_policy(tmp_path / "export" / "best").act([0.5, 0.1])[0] in (0, 1)


@pytest.mark.parametrize(
    "overrides, max_steps, exports",
    [
        ({}, None, 1),
        pytest.param({}, 99, 1, marks=pytest.mark.long),
        pytest.param({"train.stop_at_return": -1e9}, None, 1, marks=pytest.mark.long),
        pytest.param({"train.max_seconds": 1e-9}, None, 0, marks=pytest.mark.long),
    ],
    ids=["no max_steps", "max_steps is never reached", "the return is reached", "only paused"],
)
def test_a_final_exporter_exports_when_the_run_has_ended(tmp_path, overrides, max_steps, exports):
    parts, estimator = stock(tmp_path, {"checkpoint.every_steps": 0, **overrides})
    exporter = tf.estimator.FinalExporter("final", parts.serving_input_receiver_fn)
    tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(parts.train_input_fn, max_steps),
        tf.estimator.EvalSpec(parts.eval_input_fn, steps=None, exporters=exporter),
    )
    versions = list(tmp_path.glob("export/final/*"))
    assert len(versions) == exports
    for version in versions:
        trained = experiment(tmp_path, overrides).policy("latest").predict([0.5, 0.1])["q_values"]
        assert (rle.load_policy(version).predict([0.5, 0.1])["q_values"] == trained).all()


def test_checkpoints_that_are_kept_every_n_hours_outlast_the_recent_ones_and_a_resume(tmp_path):
    quiet = {"checkpoint.every_steps": 40, "eval.every_steps": 0}
    parts, estimator = stock(tmp_path, quiet, keep_checkpoint_max=1, keep_checkpoint_every_n_hours=1e-12)
    estimator.train(parts.train_input_fn, max_steps=4)
    experiment(tmp_path, {**quiet, "checkpoint.keep": 1}).train()
    assert saved_steps(tmp_path) == [80, 96, 160]


@pytest.mark.parametrize("core", ["none", pytest.param("gru", marks=pytest.mark.long)])
def test_a_receiver_of_examples_serves_the_same_policy(tmp_path, core):
    parts, estimator = stock(tmp_path / "run", {"network.core": core})
    estimator.train(parts.train_input_fn, max_steps=2)
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(parts.feature_spec)
    folder = estimator.export_saved_model(str(tmp_path / "out"), receiver).decode()
    policy = rle.load_policy(folder)
    example = tf.train.Example()
    example.features.feature["observation"].float_list.value.extend([0.5, 0.25])
    if core != "none":
        example.features.feature["state"].float_list.value.extend(policy.initial_state())
    served = open_saved_model(tmp_path / "out" / folder)
    found = served.session.run(
        served.outputs["q_values"], {served.inputs["examples"]: [example.SerializeToString()]}
    )
    expected = experiment(tmp_path / "run", {"network.core": core}).policy("latest")
    for other in (policy, expected):
        np.testing.assert_allclose(
            found[0], other.predict([0.5, 0.25], other.initial_state())["q_values"], 1e-6
        )


def test_a_plain_warm_start_brings_statistics_and_targets_but_no_counters(tmp_path, twin_folder):
    parts, estimator = stock(tmp_path, {"seed": 1}, tf.estimator.WarmStartSettings(str(twin_folder)))
    start, source = AtStart(), checkpoint_values(twin_folder)
    estimator.train(parts.train_input_fn, hooks=[start], max_steps=2)
    carried = [name for name in source if name.startswith(("online/", "target/", "statistics/"))]
    assert {name.split("/")[0] for name in carried} == {"online", "target", "statistics"}
    assert all(np.array_equal(start.values[name], source[name]) for name in carried)
    assert start.values["updates"] == 0 and source["updates"] == 8


def test_other_batches_are_refused_in_train(twin_folder):
    def batches():
        return tf.data.Dataset.from_tensors({"reward": [[[1.0]]]}).repeat()

    with pytest.raises(rle.UserError, match="nothing was trained.*Experiment.train"):
        experiment(twin_folder).estimator.train(batches, steps=20)


def test_an_estimator_in_another_folder_is_refused(tmp_path):
    parts, _ = stock(tmp_path / "one")
    with pytest.raises(rle.UserError, match="same model_dir"):
        tf.estimator.Estimator(parts.model_fn, str(tmp_path / "other")).train(parts.train_input_fn)


def test_a_home_folder_that_the_estimator_would_not_expand_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    parts, estimator = stock("~/run")
    with pytest.raises(rle.UserError, match="same model_dir, with no ~"):
        estimator.train(parts.train_input_fn)
    assert not (tmp_path / "home").exists()


def test_a_stock_estimator_and_a_command_keep_each_other_out(stopped):
    parts, estimator = stock(stopped)
    before = contents(stopped)
    with RunFolder(stopped).locked(), pytest.raises(rle.UserError, match="Another trainer is running"):
        estimator.train(parts.train_input_fn)
    assert contents(stopped) == before

    def intrude(context):
        with pytest.raises(rle.UserError, match="Another trainer is running"):
            experiment(stopped).train()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        estimator.train(parts.train_input_fn, hooks=[AfterRound(1, intrude)])
    with RunFolder(stopped).locked():  # The error has freed it.
        pass


def test_a_call_that_failed_before_its_session_does_not_keep_the_folder_from_this_process(stopped, twin):
    class Broken(tf.train.SessionRunHook):
        def begin(self):
            raise ZeroDivisionError

    parts, estimator = stock(stopped)
    with pytest.raises(ZeroDivisionError):
        estimator.train(parts.train_input_fn, hooks=[Broken()])
    experiment(stopped).train()
    assert everything(stopped) == twin


def test_a_loss_that_is_not_finite_names_the_step_under_the_stock_guard(tmp_path):
    parts, estimator = stock(tmp_path, {"agent.learning_rate": 1e30, "network.layer_norm": False})
    with pytest.raises(rle.UserError, match=r"At step \d+, .*Lower agent.learning_rate"):
        estimator.train(parts.train_input_fn)
    parts.close()


@pytest.mark.long
def test_export_best_to_is_refused_until_it_is_unset(tmp_path):
    settings = {"eval.every_steps": 1000, "checkpoint.export_best_to": str(tmp_path / "best")}
    experiment(tmp_path / "begun", settings).train([AfterRound(1)])
    for folder, given in (("new", settings), ("begun", {})):
        parts, estimator = stock(tmp_path / folder, {**given, "eval.every_steps": 1000})
        with pytest.raises(rle.UserError, match="cannot honour checkpoint.export_best_to"):
            estimator.train(parts.train_input_fn)
        parts, estimator = stock(tmp_path / folder, {"checkpoint.export_best_to": None})
        assert estimator.train(parts.train_input_fn).get_variable_value("global_step") == 8
