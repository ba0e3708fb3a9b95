"""Exit 0 means that the run did what was asked."""

import json
import os
import resource
import subprocess
import sys

import pytest
from gym.envs.classic_control import CartPoleEnv

import rl_estimator as rle
from rl_estimator.storage.checkpoints import Checkpoints
from tests.cli.unruly import UNRULY, Unruly
from tests.cli.waiting import tiny_flags
from tests.support import run_script, script_command, tiny

long = pytest.mark.long


def flags(settings=None, **kwargs):
    return tiny_flags(UNRULY, {"env.kwargs": json.dumps(kwargs), **(settings or {})})


def exiting_torso():
    sys.exit(0)


@pytest.mark.parametrize(
    "where, call, settings, message",
    [
        ("constructor", 1, {}, "The environment's constructor"),
        pytest.param("reset", 3, {}, "after step 16. The environment's reset()", marks=long),
        ("step", 20, {}, "at step 20. The environment's step()"),
        pytest.param("step", 20, {"env.workers": True}, "at step 20. The environment's step()", marks=long),
        pytest.param(
            "step",
            20,
            {"eval.every_steps": 8, "eval.episodes": 3, "train.warmup_steps": 8},
            "evaluation at step 8",
            marks=long,
        ),
    ],
)
def test_an_environment_that_exits_fails_the_run(command, tmp_path, where, call, settings, message):
    done = command("train", f"--model_dir={tmp_path}", *flags(settings, fault="exit", where=where, call=call))
    assert message in done.error and "called sys.exit() at" in done.error and "unruly.py" in done.error
    assert not done.out


@long
def test_an_exit_in_close_costs_no_work(command, tmp_path):
    done = command("train", f"--model_dir={tmp_path}", *flags(fault="exit", where="close"))
    assert done.error is None and "close() called sys.exit()" in done.err
    assert Checkpoints(tmp_path).steps() == [160]


def test_an_exit_while_scoring_is_an_error_in_python_too(cartpole_run):
    class Exits(CartPoleEnv):
        def step(self, action):
            sys.exit(0)

    with pytest.raises(rle.UserError, match=r"step\(\) called sys.exit\(0\)"):
        rle.Experiment(None, cartpole_run, env_fn=Exits).evaluate(1)


def test_an_exit_anywhere_else_in_the_users_code_fails_the_command(command, tmp_path):
    done = command("train", f"--model_dir={tmp_path}", *flags({"network.torso": f"{__name__}:exiting_torso"}))
    assert "called sys.exit(0) at" in done.error and "test_exits.py" in done.error


def test_environments_are_all_closed_when_one_cannot_be_made(tmp_path):
    made, closed = [], []

    def make():
        made.append(Unruly("exit" if len(made) == 3 else None, "constructor"))
        made[-1].close = lambda: closed.append(1)
        return made[-1]

    with pytest.raises(rle.UserError, match="constructor"):
        rle.Experiment(tiny(None, "dqn", {"env.num_envs": 3}), tmp_path, env_fn=make).train()
    assert len(closed) == len(made) == 3


@long
@pytest.mark.parametrize(
    "more, settings, fault, message",
    [
        (["--seeds=1"], {}, "exit", "seed 1: Training stopped at step 20. "),
        (["--seeds=1"], {}, "vanish", "exit code 0 before it had finished"),
        ([], {"env.workers": True}, "vanish", "died with exit code 0"),
        ([], {"distributed.actors": 1}, "exit", "Ray actor 0: Training stopped at step 20. "),
    ],
)
def test_an_exit_in_another_process_fails_the_command(tmp_path, more, settings, fault, message):
    done = run_script("train", f"--model_dir={tmp_path}", *more, *flags(settings, fault=fault, call=20))
    assert done.returncode == 1 and message in done.stderr and "is done" not in done.stderr


@long
@pytest.mark.parametrize("size, message", [(0, "set TMPDIR"), (9000, "Cannot write to")])
def test_a_full_disk_is_named_once(tmp_path, size, message):
    done = subprocess.run(
        script_command("train", f"--model_dir={tmp_path}", *flags({"train.log_every_steps": 1})),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.count(message) == 1 and "Traceback" not in done.stderr


@long
def test_seeds_take_settings_that_no_command_line_could_hold(command, tmp_path):
    config = tmp_path / "large.yaml"
    config.write_text(json.dumps({"env": {"kwargs": {"ballast": [n / 7 + 0.01 for n in range(8000)]}}}))
    assert config.stat().st_size > 128 << 10
    done = command(
        "train", f"--model_dir={tmp_path / 'p'}", "--seeds=1", f"--config={config}", *tiny_flags(UNRULY)
    )
    assert done.error is None and done.out.startswith("Seed 1: 160 steps")
