"""No wait is endless. A command that is stopped says what it waited for, and leaves no process behind."""

import contextlib
import functools
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import rl_estimator as rle
from rl_estimator.envs.workers import make_group
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system import processes
from rl_estimator.system.interrupts import STOP_SECONDS_VARIABLE, Interrupts
from tests.cli.unruly import UNRULY, Unruly, noted_processes
from tests.cli.waiting import started, tiny_flags, wait_until
from tests.envs.fakes import made
from tests.support import tiny

CHILDREN = ["fork", "popen", "session"]
PATIENCE = 120  # Far below how long the environment hangs, and far above what a loaded machine needs.


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv(STOP_SECONDS_VARIABLE, "0.5")
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


def left_of(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return processes.living(found)


def worker(notes, fault, children, call=1):
    make = functools.partial(Unruly, fault, call=call, notes=str(notes), children=children)
    return contextlib.closing(make_group(functools.partial(made, env_fn=make), 1, True))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux calls such a process a zombie.")
def test_a_process_lives_until_its_last_thread_has_ended():
    program = (
        "import ctypes, os, threading;"
        "threading.Thread(target=lambda: os._exit(len(os.read(0, 1)))).start();"
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as child:
        process = psutil.Process(child.pid)
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert processes.living([process]) == {process}
        child.stdin.close()
        assert not processes.wait_for([process], PATIENCE)


@pytest.mark.long
def test_a_crashed_worker_is_noticed_though_its_children_live_and_they_end(notes):
    with worker(notes, "segfault", ["fork", "popen"]) as group:
        with pytest.raises(rle.UserError, match=r"died with signal 11 \(SIGSEGV\)"):
            group.step([0], [0])
    assert len(noted_processes(notes)) == 3
    wait_until(lambda: not left_of(noted_processes(notes)), PATIENCE)


@pytest.mark.long
def test_what_a_worker_started_ends_with_it(notes):
    with worker(notes, None, CHILDREN) as group:
        group.step([0], [0])
        assert len(left_of(noted_processes(notes))) == 4
    assert not left_of(noted_processes(notes))


def test_a_step_that_hangs_is_given_up_in_python(tmp_path, notes, caplog):
    class Hangs(Unruly):
        def step(self, action):
            os.kill(os.getpid(), signal.SIGTERM)
            return super().step(action)

    with pytest.raises(SystemExit) as stop:
        rle.Experiment(tiny(None, "dqn"), tmp_path / "run", env_fn=lambda: Hangs("hang")).train()
    assert stop.value.code == 143
    assert "Gave up while waiting for the environment's step()" in caplog.text


def test_a_simulator_that_was_forked_from_the_trainer_can_be_terminated():
    context = multiprocessing.get_context("fork")
    ready = context.Event()
    with Interrupts():
        child = context.Process(target=lambda: ready.set() or time.sleep(PATIENCE))
        child.start()
        assert ready.wait(PATIENCE)
        child.terminate()
        child.join()
    assert child.exitcode == -signal.SIGTERM


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan", "inf"])
def test_a_limit_that_is_no_time_is_refused(command, monkeypatch, tmp_path, text):
    monkeypatch.setenv(STOP_SECONDS_VARIABLE, text)
    assert STOP_SECONDS_VARIABLE in command("report", tmp_path, "--out=a.html").error


def stopped(notes, name, *arguments, number=signal.SIGTERM, meanwhile=lambda process: None):
    """Signals the command once the fault has begun. Returns its exit code and standard error."""
    with started(name, *arguments) as process:
        wait_until(lambda: (notes / "fault").exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        family = psutil.Process(process.pid).children(recursive=True)
        assert len(left_of(noted_processes(notes))) == 1 + len(CHILDREN)
        meanwhile(process)
        process.send_signal(number)
        errors = process.communicate(timeout=PATIENCE)[1]
    wait_until(lambda: not processes.living(family), PATIENCE)
    assert "Traceback" not in errors
    return process.returncode, errors


def unruly_flags(notes, fault, settings=None, **more):
    kwargs = {"fault": fault, "call": 5, "notes": str(notes), "children": CHILDREN, **more}
    return tiny_flags(UNRULY, {"env.kwargs": json.dumps(kwargs), **(settings or {})})


@pytest.mark.long
@pytest.mark.parametrize(
    "fault, more, settings, code, message",
    [
        ("hang", [], {}, 143, "waiting for the environment's step(), in _enter"),
        ("hang in C", [], {}, -9, 'unruly.py", line'),
        ("hang", [], {"env.workers": True}, 143, "waiting for an environment's worker"),
        ("hang in C", [], {"env.workers": True}, 143, 'unruly.py", line'),
        ("hang", ["--seeds=1"], {}, 143, "Seed 1 stopped without saving. WARNING: Gave up while waiting"),
        ("hang in C", ["--seeds=1"], {}, 143, "Seed 1 stopped without saving. Error: The process is killed"),
        ("hang", [], {"distributed.actors": 1}, 143, "The same command resumes|Gave up"),
    ],
)
def test_training_that_hangs_ends_on_sigterm(tmp_path, notes, fault, more, settings, code, message):
    run = tmp_path / "run"
    ended, errors = stopped(
        notes, "train", f"--model_dir={run}", *more, *unruly_flags(notes, fault, settings)
    )
    assert ended == code and any(words in errors for words in message.split("|")), errors
    with RunFolder(run / "seed_1" if more else run).locked():
        assert not left_of(noted_processes(notes))


@pytest.mark.long
def test_a_hung_seed_is_named_by_its_lock_and_ends_after_its_parent_is_killed(tmp_path, notes):
    seed = RunFolder(tmp_path / "run" / "seed_1")

    def try_the_lock(parent):
        with pytest.raises(rle.UserError, match=rf"process \d+ on {socket.gethostname()}") as refusal:
            seed.locked().__enter__()
        assert any(f"process {pid} " in str(refusal.value) for pid in noted_processes(notes))

    flags = [f"--model_dir={seed.path.parent}", "--seeds=1", *unruly_flags(notes, "hang in C")]
    stopped(notes, "train", *flags, number=signal.SIGKILL, meanwhile=try_the_lock)
    with seed.locked():
        assert not left_of(noted_processes(notes))


@pytest.mark.long
def test_a_run_that_finishes_leaves_nothing_and_its_evaluation_can_be_stopped(tmp_path, notes):
    run, armed = tmp_path / "run", tmp_path / "armed"
    with started("train", f"--model_dir={run}", *unruly_flags(notes, "hang", armed=str(armed))) as trainer:
        assert trainer.wait(PATIENCE) == 0
    assert len(noted_processes(notes)) == 4 and not left_of(noted_processes(notes))
    armed.touch()
    code, errors = stopped(notes, "evaluate", f"--model_dir={run}")
    assert code == 143 and "Stopped while waiting for the environment's step()" in errors


@pytest.mark.long
@pytest.mark.parametrize("name", ["export", "report"])
def test_a_command_without_an_environment_ends_on_sigterm(cartpole_run, tmp_path, name):
    """A library's import stands in for any slow work."""
    library = tmp_path / ("tensorflow.py" if name == "export" else "matplotlib.py")
    library.write_text(f"import time\nopen({str(tmp_path / 'begun')!r}, 'w').close()\ntime.sleep(600)\n")
    arguments = {
        "export": [f"--model_dir={cartpole_run}", f"--export_dir={tmp_path / 'out'}"],
        "report": [cartpole_run, f"--out={tmp_path / 'out.html'}"],
    }
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with started(name, *arguments[name], env={**os.environ, "PYTHONPATH": path}) as process:
        wait_until((tmp_path / "begun").exists)
        family = psutil.Process(process.pid).children()
        process.terminate()
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 143 and "Stopped in " in errors and "Traceback" not in errors
    assert not processes.living(family) and not list(tmp_path.glob("out*"))
