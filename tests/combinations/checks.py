"""What every combination must do."""

import rl_estimator as rle
from tests.runs.walks import everything

PATHS = {
    "session": {"train.native": False, "train.xla": False},
    "c": {"train.native": True},
    "xla": {"train.native": False, "train.xla": True},
}
FORMATS = {"saved_model": "saved_model", "c_source": "c", "onnx": "onnx"}


def stop_at(env_steps):
    """A callback for `train`."""
    return lambda line: line["env_steps"] >= env_steps


def assert_same_runs(one, other, parts=None):
    one, other = everything(one), everything(other)
    found = [place for part in parts or one for place in _differences(one[part], other[part], part)]
    assert not found, found[:5]


def _differences(one, other, place):
    if one == other:
        return
    if isinstance(one, list) and isinstance(other, list):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if not (isinstance(one, dict) and isinstance(other, dict)):
        yield f"{place}: {one!r:.80} against {other!r:.80}"
        return
    for key in {**one, **other}:
        yield from _differences(one.get(key), other.get(key), f"{place}/{key}")


def exported(run, folder, name):
    """C source cannot be loaded. `export` has built it and held it to the checkpoint, which stands in."""
    version = run.export(folder / "export", "latest", FORMATS[name])
    return run.policy("latest") if name == "c_source" else rle.load_policy(version)


def assert_no_fallback(log):
    for words in ("TensorFlow does the", "XLA cannot compile", "not compared", "does not use"):
        assert words not in log
