import shutil
import signal
import subprocess
import sys

import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.memory.models import (
    ROWS,
    AfterStep,
    X,
    collect_and_train,
    counter,
    estimator_for,
    replayer,
    spec_for,
    visits,
)
from tests.support import ROOT


def everything(memory, **options):
    """One step visits every row, so a row's count is the step's number."""
    return memory.input_fn({"x": X}, batch_size=ROWS, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    memory, estimator = counter(folder, save_checkpoints_steps=2, keep_checkpoint_max=3)
    estimator.train(everything(memory), steps=12)
    return folder


@pytest.fixture
def trained(finished, tmp_path):
    """A copy of a folder with checkpoints at steps 8, 10 and 12."""
    return shutil.copytree(finished, tmp_path / "copy")


def test_each_checkpoint_has_the_memory_of_its_own_step(trained):
    memory, estimator = counter(trained)
    for step in (8, 10, 12):
        path = f"{trained}/model.ckpt-{step}"
        assert estimator.evaluate(everything(memory), checkpoint_path=path)["loss"] == step
        assert {row["visits"] for row in estimator.predict(everything(memory), checkpoint_path=path)} == {
            step
        }
        assert visits(memory) == [12] * ROWS
    assert (
        len(list(trained.glob("memory/main/*"))) == 4
    )  # One more than the checkpoints, until the next save.


def test_writing_at_an_older_checkpoint_moves_the_memory_there_until_training(trained, caplog):
    memory, estimator = counter(trained)
    estimator.evaluate(everything(memory, write=True), checkpoint_path=f"{trained}/model.ckpt-8")
    assert visits(memory) == [9] * ROWS
    estimator.train(everything(memory), steps=1)
    assert visits(memory) == [13] * ROWS
    assert "unsaved changes are dropped" in caplog.text


def test_resuming_leaves_the_committed_checkpoint_alone(trained):
    def stamps():
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in trained.glob("model.ckpt-12*")
        }

    before = stamps()
    memory, estimator = counter(trained)
    estimator.train(everything(memory), steps=1)
    assert before and stamps() == before


def test_after_a_failure_the_memory_goes_back_with_the_weights(trained):
    memory, estimator = counter(trained)
    with pytest.raises(ZeroDivisionError):
        estimator.train(everything(memory), hooks=[AfterStep(lambda step: 1 // (15 - step))])
    assert estimator.evaluate(everything(memory))["loss"] == 12
    estimator.train(everything(memory), steps=1)
    assert visits(memory) == [13] * ROWS


def test_the_estimators_silent_restart_restores_the_memory_too(trained):
    memory, estimator = counter(trained)
    failures = [tf.errors.AbortedError(None, None, "lost")]

    def fail_once(step):
        if step == 14 and failures:
            raise failures.pop()

    estimator.train(everything(memory), max_steps=16, hooks=[AfterStep(fail_once)])
    assert not failures
    assert visits(memory) == [estimator.get_variable_value("global_step")] * ROWS


def test_evaluating_from_a_hook_reads_the_checkpoint_and_leaves_training_alone(trained):
    memory, estimator = counter(trained)
    losses = []
    reading = AfterStep(lambda step: losses.append(estimator.evaluate(everything(memory))["loss"]))
    estimator.train(everything(memory), steps=2, hooks=[reading])
    assert losses == [12, 12] and visits(memory) == [14] * ROWS
    writing = AfterStep(lambda step: estimator.evaluate(everything(memory, write=True)))
    with pytest.raises(rle.UserError, match="Leave out write=True"):
        estimator.train(everything(memory), steps=2, hooks=[writing])


def test_train_and_evaluate_sees_every_checkpoint(tmp_path):
    memory, estimator = counter(tmp_path, save_checkpoints_steps=2)
    seen = []

    class Recording(tf.estimator.Exporter):
        name = "recording"

        def export(self, estimator, export_path, checkpoint_path, eval_result, is_the_final_export):
            seen.append((eval_result["global_step"], eval_result["loss"]))

    tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(everything(memory), max_steps=4),
        tf.estimator.EvalSpec(everything(memory), throttle_secs=0, exporters=Recording()),
    )
    assert seen == [(2, 2), (4, 4)]


@pytest.mark.parametrize(
    "own", ["saver", pytest.param("hook in the spec", marks=pytest.mark.long), "hook in the call"]
)
def test_the_users_own_way_of_saving_keeps_the_memory_in_step(tmp_path, own):
    def saving():
        return [tf.train.CheckpointSaverHook(str(tmp_path), save_steps=1)]

    options = {
        "saver": lambda: {"scaffold": tf.train.Scaffold(saver=tf.train.Saver())},
        "hook in the spec": lambda: {"training_hooks": saving()},
    }.get(own, dict)
    for _ in range(2):
        memory, estimator = counter(tmp_path, options, save_checkpoints_steps=1 if own == "saver" else 100)
        estimator.train(everything(memory), steps=2, hooks=saving() if own == "hook in the call" else None)
    assert estimator.evaluate(everything(memory), checkpoint_path=f"{tmp_path}/model.ckpt-3")["loss"] == 3


def test_a_saver_that_leaves_the_memory_out_is_refused_before_training(tmp_path):
    def partial():
        return {"scaffold": tf.train.Scaffold(saver=tf.train.Saver(tf.global_variables()))}

    memory, estimator = counter(tmp_path, partial)
    with pytest.raises(rle.UserError, match="var_list"):
        estimator.train(everything(memory), steps=1)
    assert visits(memory) == [0] * ROWS


def test_a_later_call_finishes_the_pass(tmp_path):
    memory, estimator = counter(tmp_path)
    estimator.train(memory.input_fn({"x": X}, batch_size=2), steps=2)
    assert sum(visits(memory)) == 4 and visits(memory) != [1, 1, 1, 1, 0, 0, 0]
    memory, estimator = counter(tmp_path)
    estimator.train(memory.input_fn({"x": X}, batch_size=2, epochs=1))
    assert visits(memory) == [1] * ROWS


def test_items_added_between_calls_are_kept(tmp_path):
    memory, estimator = replayer(tmp_path)
    for value in (1, 2):
        memory.add({"x": [value]})
        estimator.train(memory.input_fn(), steps=1)
    memory, estimator = replayer(tmp_path)
    assert memory.add({"x": [6]}).tolist() == [2]
    assert estimator.evaluate(memory.input_fn())["loss"] == 3


@pytest.mark.parametrize("moment", ["after_parts", pytest.param("before_commit", marks=pytest.mark.long)])
def test_a_run_killed_inside_a_save_ends_as_an_unbroken_one(tmp_path, moment):
    killed = tmp_path / "killed"
    command = [sys.executable, "-m", "tests.memory.models", str(killed), moment]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert tf.train.latest_checkpoint(str(killed)).endswith("-3")
    memory, estimator = replayer(killed)
    assert [row["x"] for row in estimator.predict(memory.input_fn())] == [1, 2, 1.5, 3, 4.5]
    assert collect_and_train(killed) == collect_and_train(tmp_path / "unbroken")


def test_a_half_written_checkpoint_does_not_stop_saving(trained):
    (trained / "model.ckpt-99.index").touch()
    memory, estimator = counter(trained)
    estimator.train(everything(memory), steps=1)
    assert visits(counter(trained)[0]) == [13] * ROWS


def test_nothing_is_deleted_while_a_committed_checkpoint_cannot_be_read(trained):
    (trained / "model.ckpt-10.index").write_bytes(b"")
    parts = set(trained.glob("memory/main/*"))
    memory, estimator = counter(trained)
    estimator.train(everything(memory), steps=1)
    assert parts < set(trained.glob("memory/main/*"))


def test_damage_and_changed_declarations_are_named(trained):
    with pytest.raises(rle.UserError, match=r"is indexed, 7 rows of visits int32\[\], and this one"):
        rle.IndexedMemory({"visits": rle.Field()}, ROWS, trained)
    with pytest.raises(rle.UserError, match="without a memory called 'other'"):
        rle.IndexedMemory({"visits": rle.Field()}, ROWS, trained, name="other")
    memory, estimator = counter(trained)
    for path in trained.glob("memory/main/*"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(rle.UserError, match="cannot be read"):
        estimator.evaluate(everything(memory), checkpoint_path=f"{trained}/model.ckpt-8")
    with pytest.raises(rle.UserError, match="cannot be read"):
        counter(trained)


def test_two_memories_share_a_model_if_their_names_differ(tmp_path):
    def train(names):
        left, right = (
            rle.IndexedMemory({"visits": rle.Field()}, ROWS, tmp_path, name=name) for name in names
        )

        def input_fn(mode, config):
            return {"left": everything(left)(mode, config), "right": everything(right)(mode, config)}

        def model_fn(features, mode):
            spec = spec_for(mode, features["left"], tf.constant(0.0))
            spec = left.attach(spec, {"visits": features["left"]["visits"] + 1})
            spec = right.attach(spec, {"visits": features["right"]["visits"] + 10})
            assert sum(isinstance(hook, tf.train.CheckpointSaverHook) for hook in spec.training_hooks) == 1
            return spec

        estimator_for(model_fn, tmp_path).train(input_fn, steps=2)
        return visits(left)[0], visits(right)[0]

    with pytest.raises(rle.UserError, match="its own name="):
        train("aa")
    assert train("ab") == (2, 20)
    assert train("ab") == (4, 40)
