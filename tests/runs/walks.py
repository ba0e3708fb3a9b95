"""Makes, stops and reads the runs of these tests. Folders are read as the manual describes them."""

import functools
import json

import numpy as np

import rl_estimator as rle
from rl_estimator.storage.files import load_state
from rl_estimator.system.compat import tf
from tests.runs.walk import Walk
from tests.support import checkpoint_values, tiny

# Rounds fall at steps 64, 96, 128 and 160. Replay wraps round.
SETTINGS = {
    "agent.n_step": 3,
    "replay.capacity": 100,
    "replay.prioritized": True,
    "train.env_steps": 160,
    "train.warmup_steps": 64,
    "train.collect_steps": 32,
    "train.updates": 2,
    "train.log_every_steps": 25,
    "eval.every_steps": 70,
    "eval.episodes": 2,
    "checkpoint.every_steps": 40,
    "checkpoint.keep": 3,
}
_TIMED = ("time", "wall_seconds", "logged_seconds", "steps_per_second", "seconds")


def experiment(folder, overrides=None, algo="dqn", torso_fn=None, **walk):
    settings = dict(SETTINGS)
    if algo == "reinforce":
        settings.update({"replay.prioritized": False, "train.warmup_steps": 0, "train.updates": 1})
    config = tiny(None, algo, {**settings, **(overrides or {})})
    return rle.Experiment(config, folder, env_fn=functools.partial(Walk, **walk), torso_fn=torso_fn)


class AfterRound(tf.train.SessionRunHook):
    def __init__(self, number, action=lambda context: context.request_stop()):
        self.number, self.action, self.rounds = number, action, 0

    def after_run(self, run_context, run_values):
        self.rounds += 1
        if self.rounds == self.number:
            self.action(run_context)


def checkpoints(folder):
    return sorted(path for path in (folder / "checkpoints").iterdir() if not path.suffix)


def saved_steps(folder):
    return [int(path.name.split("-")[0]) for path in checkpoints(folder)]


def parts(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())["content"]["parts"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def metrics(folder, kind=None):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if kind in (None, line["kind"])]


def table(folder, names):
    """By column and row."""
    columns = {}
    for name in names:
        with np.load(folder / "replay" / name) as part:
            for column in part.files:
                cells = [cell.tobytes() for cell in part[column]]  # So that NaN equals itself.
                columns.setdefault(column, {}).update(zip(part["__rows__"].tolist(), cells))
    return columns


def everything(folder):
    """The newest checkpoint's variables, replay and state, and the metrics: all but the timings."""

    def plain(value):
        if isinstance(value, dict):
            return {
                key: table(folder, item) if key == "parts" else plain(item)
                for key, item in value.items()
                if not key.startswith(_TIMED) and key != "size"
            }
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value.tobytes() if isinstance(value, (np.ndarray, np.generic)) else value

    state = load_state(checkpoints(folder)[-1] / "state.npz")
    return plain({"variables": checkpoint_values(folder), "lines": metrics(folder), **state})
