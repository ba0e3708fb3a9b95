import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from rl_estimator import UserError
from rl_estimator.config.resolving import resolve
from rl_estimator.envs.workers import make_group
from rl_estimator.sources.collector import LocalCollector
from tests.envs.fakes import Process, Walk, as_lists, collect, made
from tests.support import ROOT


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def workers(env_fn, count=1):
    return contextlib.closing(make_group(functools.partial(made, env_fn=env_fn), count, True))


def test_workers_give_the_same_replay_and_each_environment_its_own_stream():
    spec = made(env_fn=Walk).spec

    def replay(in_workers):
        with contextlib.closing(make_group(lambda: made(env_fn=Walk), 2, in_workers)) as group:
            return as_lists(collect(LocalCollector(resolve({}, spec), spec, group), 101))

    first, second = replay(True)
    assert [first, second] == replay(False)
    assert not {seen[0] for seen in first["observation"]} & {seen[0] for seen in second["observation"]}


@pytest.mark.long
def test_a_worker_outlasts_sigterm_and_ends_with_its_group():
    with workers(Process) as group:
        pid = int(group.reset(0, 0)["observation"][0, 0])
        assert pid != os.getpid()
        os.kill(pid, signal.SIGTERM)
        assert group.step([0], [0]).observations["observation"][0, 0] == pid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.long
@pytest.mark.parametrize(
    "fault, kind, message",
    [
        ("raise", RuntimeError, "(?s)fakes.py.*the simulator's own words"),
        ("nan", UserError, "reward is nan"),
        ("exit", UserError, "died with exit code 7"),
    ],
)
def test_a_fault_in_a_worker_reaches_the_trainer(fault, kind, message):
    with workers(functools.partial(Process, fault)) as group, pytest.raises(kind, match=message):
        group.step([0], [0])


def test_what_cannot_be_sent_to_a_worker_is_refused():
    lock = threading.Lock()
    with pytest.raises(UserError, match="module:callable"):
        workers(lambda: lock)


@pytest.mark.long
def test_a_stuck_worker_ends_after_its_trainer_is_killed():
    script = (
        "from rl_estimator.envs.workers import make_group; from tests.envs.fakes import made, Process\n"
        "group = make_group(lambda: made(env_fn=lambda: Process('hang')), 1, True)\n"
        "print(int(group.reset(0, 0)['observation'][0, 0]), flush=True); group.step([0], [0])"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as trainer:
        pid = int(trainer.stdout.readline())
        assert trainer.stdout.readline() == b"hanging\n" and is_running(pid)
        trainer.kill()
    deadline = time.monotonic() + 30  # Half as long as it would hang.
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not is_running(pid)


@pytest.mark.long
def test_workers_start_in_a_program_that_imported_ray_first():
    program = """
import ray
from tests.envs.test_groups import Walk, workers
with workers(Walk) as group:
    assert group.reset(0, 0) is not None
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, timeout=120)
