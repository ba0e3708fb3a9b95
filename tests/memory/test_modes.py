import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.memory.models import ROWS, AfterStep, X, counter, estimator_for, replayer, spec_for, visits


def column(predictions, name):
    return [row[name].item() for row in predictions]


def call(estimator, mode, input_fn):
    result = getattr(estimator, mode)(input_fn)
    return list(result) if mode == "predict" else result


@pytest.mark.parametrize("batch_size", [3, pytest.param(1, marks=pytest.mark.long), 50])
def test_every_row_is_visited_once_a_pass_in_all_modes(tmp_path, batch_size):
    memory, estimator = counter(tmp_path)
    estimator.train(memory.input_fn({"x": X}, batch_size=batch_size, epochs=2))
    input_fn = memory.input_fn({"x": X}, batch_size=batch_size)
    scores = estimator.evaluate(input_fn)
    assert (scores["rows"], scores["loss"]) == (ROWS, 2)
    rows = list(estimator.predict(input_fn))
    assert column(rows, "x") == column(rows, "index") == list(range(ROWS))
    assert column(rows, "visits") == visits(memory) == [2] * ROWS


def test_a_write_is_seen_at_the_next_step_and_other_modes_write_when_asked(tmp_path):
    memory, estimator = counter(tmp_path)
    same_row = {"index": [4, 4, 4]}
    estimator.train(memory.input_fn(same_row, batch_size=1, epochs=1))
    assert estimator.get_variable_value("total") == 0 + 1 + 2
    asking = memory.input_fn(same_row, batch_size=1, write=True)
    assert estimator.evaluate(asking)["loss"] == (3 + 4 + 5) / 3
    assert column(estimator.predict(asking), "visits") == [6, 7, 8]
    estimator.train(memory.input_fn(same_row, write=False), steps=2)
    assert visits(memory) == visits(counter(tmp_path)[0]) == [0, 0, 0, 0, 9, 0, 0]


def test_own_experience_replaces_the_stored_rows(tmp_path):
    memory, estimator = counter(tmp_path)
    own = memory.input_fn({"visits": [10, 20]})
    assert estimator.evaluate(own)["loss"] == 15
    assert column(estimator.predict(own), "index") == [-1, -1]
    assert visits(memory) == [0] * ROWS
    estimator.evaluate(memory.input_fn({"visits": [10], "index": [1]}, write=True))
    assert visits(memory)[:3] == [0, 11, 0]


class Boom(Exception):
    pass


@pytest.mark.parametrize("mode", ["train", "evaluate", "predict"])
@pytest.mark.parametrize(
    "error", [Boom("why"), pytest.param(KeyboardInterrupt(), marks=pytest.mark.long)], ids=repr
)
def test_a_generators_exception_reaches_the_caller_as_itself(tmp_path, mode, error):
    def batches():
        yield {"index": [0]}
        raise error

    memory, estimator = counter(tmp_path)
    with pytest.raises(type(error)) as caught:
        call(estimator, mode, memory.input_fn(batches))
    assert caught.value is error
    assert caught.traceback[-1].name == "batches"
    assert visits(counter(tmp_path)[0]) == [0] * ROWS


def yielding(*batches):
    return lambda: iter(batches)


@pytest.mark.parametrize(
    "examples, message",
    [
        ({"x": [1, 2]}, "need an 'index'"),
        ({"index": [0, ROWS]}, "index 7 is not in the memory"),
        ({"index": [-1]}, "index -1 is not in the memory"),
        ({"index": [0, 1], "x": [1]}, "one length"),
        ({"visits": [0.5]}, "int32 cannot hold"),
        ([1, 2], "dict of arrays"),
        (yielding(), "yielded nothing"),
        (yielding({"index": [0], "x": [1]}, {"index": [0], "x": [1.5]}), "cannot hold"),
        (yielding({"index": [0], "x": [1]}, {"index": [0], "x": [[1]]}), "rows of shape"),
        (yielding({"index": [0]}, {"index": [0], "x": [1]}), "the first had"),
    ],
)
def test_bad_examples_are_refused(tmp_path, examples, message):
    memory, estimator = counter(tmp_path)
    with pytest.raises(rle.UserError, match=message):
        list(estimator.predict(memory.input_fn(examples)))


def test_a_spent_generator_does_not_loop_for_ever(tmp_path):
    memory, estimator = counter(tmp_path)
    once = iter([{"index": [0]}])
    with pytest.raises(rle.UserError, match="called again"):
        estimator.train(memory.input_fn(lambda: once), steps=5)


def test_text_examples_and_labels_pass_through(tmp_path):
    memory = rle.IndexedMemory({"m": rle.Field()}, 2, tmp_path)

    def model_fn(features, labels, mode, params):
        assert params["memory"] is memory and "y" not in features
        spec = tf.estimator.EstimatorSpec(mode, features, None if labels is None else tf.reduce_sum(labels))
        return memory.attach(spec)

    estimator = estimator_for(model_fn, tmp_path, {"memory": memory})
    assert estimator.evaluate(memory.input_fn({"y": [1.0, 2.0]}, labels="y"))["loss"] == 3
    words = yielding({"index": [0], "word": ["a"]}, {"index": [1], "word": ["longer"]})
    assert [row["word"] for row in estimator.predict(memory.input_fn(words, labels="y"))] == [b"a", b"longer"]
    with pytest.raises(rle.UserError, match="no tensors to write"):
        estimator.evaluate(memory.input_fn({"y": [1.0, 2.0]}, labels="y", write=True))


@pytest.mark.parametrize(
    "values, message",
    [
        (lambda m: {"n": m}, "no field 'n'"),
        (lambda m: {"m": m[:, None]}, "one row an example"),
        (lambda m: {"m": m[:1]}, r"shape \[1\]. It must be \[2\]"),
        (lambda m: {"m": m / 0}, "must be finite"),
    ],
)
def test_a_bad_write_back_is_refused_and_never_saved(tmp_path, values, message):
    memory = rle.IndexedMemory({"m": rle.Field()}, 2, tmp_path)

    def model_fn(features, mode):
        return memory.attach(spec_for(mode, features, tf.constant(0.0)), values(features["m"]))

    with pytest.raises(rle.UserError, match=message):
        estimator_for(model_fn, tmp_path, save_checkpoints_steps=1).train(memory.input_fn({"x": [1, 2]}))
    assert not memory.read([0, 1])["m"].any()
    assert not list(tmp_path.glob("model.ckpt-1*"))


def test_mistakes_in_wiring_are_named(tmp_path):
    memory, estimator = counter(tmp_path / "a")
    input_fn = memory.input_fn({"x": X})
    with pytest.raises(rle.UserError, match="same model_dir"):
        counter(tmp_path / "b")[1].evaluate(input_fn)
    with pytest.raises(rle.UserError, match="memory's input_fn"):
        estimator.train(lambda: {"visits": tf.constant([1])}, steps=1)
    unattached = estimator_for(
        lambda features, mode: tf.estimator.EstimatorSpec(mode, features), tmp_path / "a"
    )
    with pytest.raises(tf.errors.OpError, match="not attached"):
        list(unattached.predict(input_fn))


def test_an_export_holds_no_python(tmp_path):
    memory, estimator = counter(tmp_path)
    estimator.train(memory.input_fn({"x": X}), steps=1)

    def receiver():
        features = {"visits": tf.placeholder(tf.int32, [None])}
        return tf.estimator.export.ServingInputReceiver(features, features)

    estimator.export_saved_model(str(tmp_path / "export"), receiver)
    (saved,) = tmp_path.glob("export/*/saved_model.pb")
    assert b"PyFunc" not in saved.read_bytes()


class Watching(tf.train.SessionRunHook):
    """Keeps the batches that an `input_fn` gives."""

    def __init__(self, input_fn):
        self.inner, self.batches = input_fn, []

    def input_fn(self, mode, config):
        self.features = self.inner(mode, config)
        return self.features

    def before_run(self, run_context):
        return tf.train.SessionRunArgs(self.features)

    def after_run(self, run_context, run_values):
        self.batches.append(run_values.results)


def drawn(memory, estimator, steps=1):
    watching = Watching(memory.input_fn(batch_size=4000))
    estimator.train(watching.input_fn, steps=steps, hooks=[watching])
    return watching.batches


LINEAR = {"priority_exponent": 1, "importance_exponent": 1}


def test_priorities_written_at_one_step_shape_the_next_draw(tmp_path):
    memory, estimator = replayer(tmp_path, 3, LINEAR)
    memory.add({"x": [99, 99, 1, 2, -5]})
    first, second = drawn(memory, estimator, steps=2)
    assert np.bincount(first["index"]) / 4000 == pytest.approx([0, 0, 1 / 3, 1 / 3, 1 / 3], abs=0.03)
    assert (first["weight"] == 1).all()
    assert np.bincount(second["index"]) / 4000 == pytest.approx([0, 0, 1 / 8, 2 / 8, 5 / 8], abs=0.03)
    assert second["weight"] == pytest.approx(1 / np.abs(second["x"]), rel=1e-4)
    assert (second["x"] == memory.read(second["index"])["x"]).all()


def test_a_late_write_to_an_evicted_item_is_dropped(tmp_path):
    memory, estimator = replayer(tmp_path, 2, LINEAR)
    old = memory.add({"x": [1, 2]})
    assert memory.add({"x": [3]}).tolist() == [2]
    memory.write(old, {"priority": [1000, 4], "x": [10, 20]})
    assert memory.read([1, 2])["x"].tolist() == [20, 3]
    (batch,) = drawn(memory, estimator)
    assert np.mean(batch["index"] == 1) == pytest.approx(4 / 5, abs=0.03)


@pytest.mark.parametrize("write", [None, True])
def test_replay_is_swept_once_and_written_only_when_asked(tmp_path, write):
    memory, estimator = replayer(tmp_path, 5, LINEAR)
    memory.add({"x": X})
    input_fn = memory.input_fn(batch_size=2, write=write)
    assert estimator.evaluate(input_fn)["rows"] == 5
    rows = list(estimator.predict(input_fn))
    assert column(rows, "x") == column(rows, "index") == [2, 3, 4, 5, 6]
    assert column(rows, "weight") == [1] * 5
    assert estimator.evaluate(memory.input_fn({"x": [10, 30]}))["loss"] == 20
    assert column(estimator.predict(memory.input_fn({"x": [1, 2, 3]}, batch_size=2)), "x") == [1, 2, 3]
    assert len(memory) == 5
    assert drawn(memory, estimator)[0]["weight"].min() == pytest.approx(2 / 6 if write else 1, rel=1e-4)


def test_replay_refuses_what_it_cannot_do(tmp_path):
    memory, estimator = replayer(tmp_path)
    with pytest.raises(rle.UserError, match="is empty"):
        estimator.train(memory.input_fn(), steps=1)
    with pytest.raises(rle.UserError, match="memory.add"):
        estimator.train(memory.input_fn({"x": X}), steps=1)


def test_a_hook_can_fill_the_replay_as_training_starts(tmp_path):
    memory, estimator = replayer(tmp_path)
    filling = AfterStep(lambda step: None)
    filling.after_create_session = lambda session, coord: memory.add({"x": [3]})
    estimator.train(memory.input_fn(), steps=2, hooks=[filling])
    assert estimator.get_variable_value("total") == 6


@pytest.mark.parametrize(
    "items, message",
    [
        ({"a": [300], "b": [[0, 0]]}, "uint8 cannot hold"),
        ({"a": [0.5], "b": [[0, 0]]}, "uint8 cannot hold"),
        ({"a": [1], "b": [[0, np.nan]]}, "must be finite"),
        ({"a": ["1"], "b": [[0, 0]]}, "not an array of numbers"),
        ({"a": 1, "b": [0, 0]}, r"must be \[rows\]"),
        ({"a": [1, 2], "b": [[0, 0]]}, r"must be \[2, 2\]"),
        ({"a": [1]}, "lacks b"),
        ({"a": [1], "b": [[0, 0]], "c": [1]}, "no field 'c'"),
    ],
)
def test_values_are_checked_on_insert(tmp_path, items, message):
    memory = rle.ReplayMemory({"a": rle.Field((), tf.uint8), "b": rle.Field([2])}, 4, tmp_path)
    with pytest.raises(rle.UserError, match=message):
        memory.add(items)
    assert len(memory) == 0


@pytest.mark.parametrize(
    "fields, size, message",
    [
        ({}, 1, "at least one field"),
        ({"weight": rle.Field()}, 1, "cannot be called"),
        ({"a": rle.Field((None,))}, 1, "fixed shape"),
        ({"a": rle.Field(3)}, 1, "fixed shape"),
        ({"a": rle.Field((), object)}, 1, "type of number"),
        ({"a": (3,)}, 1, "such as"),
        ({"a": rle.Field()}, 0, "at least 1"),
        ({"a": rle.Field((84, 84))}, 10**12, "GB of RAM"),
    ],
)
def test_bad_declarations_are_refused(tmp_path, fields, size, message):
    with pytest.raises(rle.UserError, match=message):
        rle.ReplayMemory(fields, size, tmp_path)
