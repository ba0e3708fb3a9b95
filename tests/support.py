"""Shared by the tests: quick configs, real command processes, and what a checkpoint holds."""

import subprocess
import sys
from pathlib import Path

import pytest

import rl_estimator as rle

ROOT = Path(__file__).resolve().parent.parent

TINY = {
    "network.hidden": [8],
    "network.before_core": [8],
    "network.core_size": 8,
    "network.memory_length": 3,
    "replay.capacity": 2000,
    "replay.sequence_length": 4,
    "replay.burn_in": 2,
    "train.env_steps": 160,
    "train.warmup_steps": 64,
    "train.collect_steps": 32,
    "train.updates": 2,
    "train.batch_size": 8,
    "train.log_every_steps": 64,
    "train.native": "false",  # Also where a test gives an endless budget, for which it would pay.
    "eval.every_steps": 0,
    "eval.episodes": 2,
}


def tiny_settings(env=None, algo=None, overrides=None):
    """A few rounds of a very small network. Without `env`, pass `env_fn=` to the Experiment."""
    settings = dict(TINY)
    if env:
        settings["env.id"] = env
    if algo:
        settings["agent.algo"] = algo
    if algo == "reinforce":
        settings.update({"train.warmup_steps": 0, "train.updates": 1})
    if algo == "ppo":
        settings.update({"train.warmup_steps": 0, "replay.burn_in": 0})
    return {**settings, **(overrides or {})}


def tiny(env=None, algo=None, overrides=None):
    return rle.load_config(None, tiny_settings(env, algo, overrides))


def cases(quick, long):
    """For `parametrize`. Those of `long` that are not also in `quick` run only in `make test-long`."""

    def marked(case):
        if not hasattr(case, "marks"):
            case = pytest.param(*case) if isinstance(case, tuple) else pytest.param(case)
        return pytest.param(*case.values, id=case.id, marks=[*case.marks, pytest.mark.long])

    return [*quick, *(marked(case) for case in long if case not in quick)]


def script_command(name, *arguments):
    return [sys.executable, str(ROOT / "scripts" / f"{name}.py"), *map(str, arguments)]


def run_script(name, *arguments, cwd=ROOT, timeout=300):
    return subprocess.run(
        script_command(name, *arguments), cwd=cwd, capture_output=True, text=True, timeout=timeout
    )


def checkpoint_values(model_dir):
    """Every variable of the newest checkpoint, by name."""
    from rl_estimator.system.compat import tf

    reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(model_dir)))
    return {name: reader.get_tensor(name) for name in sorted(reader.get_variable_to_shape_map())}


def saved_store(run):
    """The replay of an Experiment's newest checkpoint."""
    from rl_estimator.run_state import newest_replay

    return newest_replay(run._folder, run._run).store
