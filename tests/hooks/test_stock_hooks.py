"""TensorFlow's own hooks, beside ours."""

import logging
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from rl_estimator.system.compat import tf
from tests.runs.walks import AfterRound, everything, experiment, metrics
from tests.support import checkpoint_values
from tests.trainer.stock import AtStart, Fetching, stock

EVERY_ROUND = {"run_every_secs": None, "run_every_steps": 1}


@pytest.fixture(params=["experiment", "stock"])
def train(request):
    """Trains with the hooks that `make_hooks` makes for the Estimator."""

    def run(folder, make_hooks, overrides=None):
        if request.param == "stock":
            parts, estimator = stock(folder, overrides)
            estimator.train(parts.train_input_fn, hooks=make_hooks(estimator))
        else:
            run = experiment(folder, overrides)
            run.train(hooks=make_hooks(run.estimator))
        return metrics(folder)[-1]["env_steps"]

    return run


def stop_above(threshold):
    return lambda estimator: [
        tf.estimator.experimental.stop_if_higher_hook(estimator, "return_mean", threshold, **EVERY_ROUND)
    ]


@pytest.mark.long
def test_early_stopping_fires_on_the_return_and_only_then(tmp_path, train):
    assert train(tmp_path / "low", stop_above(-1000)) < 128  # The first evaluation is at step 70.
    assert train(tmp_path / "high", stop_above(1000)) == 160


@pytest.mark.long
def test_early_stopping_fires_beside_a_listener(tmp_path):
    parts, estimator = stock(tmp_path)
    listeners = [tf.train.CheckpointSaverListener()]
    estimator.train(parts.train_input_fn, stop_above(-1000)(estimator), saving_listeners=listeners)
    assert metrics(tmp_path)[-1]["env_steps"] < 128


@pytest.mark.long
def test_a_hook_with_a_variable_can_join_a_run_that_has_begun(stopped, train, twin):
    assert train(stopped, stop_above(1000)) == 160
    variables = everything(stopped)["variables"]
    assert {name: variables[name] for name in twin["variables"]} == twin["variables"]


class Counting(tf.train.SessionRunHook):
    def begin(self):
        self._raised = tf.Variable(0, trainable=False, name="rounds_seen").assign_add(1)

    def before_run(self, run_context):
        return tf.train.SessionRunArgs(self._raised)


@pytest.mark.long
def test_a_hooks_variable_is_saved_and_restored(tmp_path, train):
    train(tmp_path, lambda _: [Counting(), AfterRound(3)])
    train(tmp_path, lambda _: [Counting()])
    assert checkpoint_values(tmp_path)["rounds_seen"] == 4


@pytest.mark.long
def test_a_warm_start_in_a_hook_loads_the_weights(tmp_path, train, twin_folder):
    class WarmStart(tf.train.SessionRunHook):
        def begin(self):
            tf.train.warm_start(str(twin_folder), "online/.*")

    start, source = AtStart(), checkpoint_values(twin_folder)
    train(tmp_path, lambda _: [WarmStart(), start], {"seed": 1})
    for name in (name for name in source if name.startswith("online/")):
        assert np.array_equal(start.values[name], source[name])
        assert np.array_equal(start.values[name.replace("online", "target", 1)], source[name])


@pytest.mark.long
def test_the_loss_of_train_is_the_rounds(tmp_path, train):
    losses = Fetching(lambda graph: graph.get_collection(tf.GraphKeys.LOSSES)[0])
    train(tmp_path, lambda _: [losses], {"train.log_every_steps": 32})
    assert len(losses.seen) == 4 and min(losses.seen) > 0
    assert [line["loss"] for line in metrics(tmp_path, "train") if "loss" in line] == pytest.approx(
        losses.seen
    )


@pytest.mark.long
def test_a_logging_hook_prints_the_learning_rate(tmp_path, train, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tensorflow"), "propagate", True)
    settings = {"agent.learning_rate": 0.5, "agent.final_learning_rate_fraction": 0}
    with caplog.at_level(logging.INFO, "tensorflow"):
        train(tmp_path, lambda _: [tf.train.LoggingTensorHook(["learning_rate"], every_n_iter=1)], settings)
    assert (
        "learning_rate = 0.3" in caplog.text and "learning_rate = 0.1" in caplog.text
    )  # At steps 64 and 128.


def test_a_hook_changes_no_result(tmp_path, train, twin):
    train(tmp_path, lambda _: [Fetching(lambda graph: graph.get_collection("variables")[0])])
    assert everything(tmp_path) == twin


def boards_scalars(board, folder):
    """The last step of each, as a TensorBoard that stays open reads them."""
    board.AddRunsFromDirectory(str(folder))
    board.Reload()
    return {
        tag: board.Scalars(run, tag)[-1].step for run, tags in board.Runs().items() for tag in tags["scalars"]
    }


@pytest.mark.long
def test_a_live_tensorboard_shows_our_scalars_and_a_stock_hooks(tmp_path, train):
    board = EventMultiplexer()

    def hooks(estimator):
        counter = tf.train.StepCounterHook(every_n_steps=1, output_dir=str(tmp_path))
        return [counter, AfterRound(2, lambda context: (time.sleep(0.01), boards_scalars(board, tmp_path)))]

    train(tmp_path, hooks)
    tf.summary.FileWriterCache.clear()
    shown = boards_scalars(board, tmp_path)
    assert (shown["train/loss"], shown["eval/return_mean"], shown["global_step/sec"]) == (160, 160, 8)


@pytest.mark.long
@pytest.mark.parametrize("histograms", [False, True])
def test_tensorboard_gets_the_graph_the_settings_and_on_request_histograms(tmp_path, histograms):
    experiment(tmp_path, {"train.histograms": histograms}).train()
    events = [e for path in tmp_path.rglob("events.out.*") for e in tf.train.summary_iterator(str(path))]
    (graph,) = (tf.GraphDef.FromString(event.graph_def) for event in events if event.graph_def)
    assert "learning_rate" in {node.name for node in graph.node}
    values = [value for event in events for value in event.summary.value]
    (settings,) = (value for value in values if value.metadata.plugin_data.plugin_name == "hparams")
    assert b"agent.discount" in settings.metadata.plugin_data.content
    sizes = {value.tag: value.histo.num for value in values if value.HasField("histo")}
    weights = {name: x.size for name, x in checkpoint_values(tmp_path).items() if name.startswith("online/")}
    assert sizes == (weights if histograms else {})
