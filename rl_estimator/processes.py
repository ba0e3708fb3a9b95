"""Starts helper interpreters, and finds and ends all that a process started."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from typing import Any, Collection, Dict, Iterable, List, Set

import psutil

SHOW_STACK = signal.SIGURG  # For faulthandler. Harmless to a process that does not expect it.
_SECONDS_TO_TERMINATE = 1
_POLL_SECONDS = 0.02
# multiprocessing's own helper, which frees shared memory once the others are gone, and then leaves.
_TRACKERS = ("multiprocessing.resource_tracker", "multiprocessing.semaphore_tracker")


def start_python(module: str, call: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Makes `call` in a new interpreter with our import path. It leads a session and a process group."""
    return subprocess.Popen(
        [sys.executable, "-u", "-c", f"import {module}; {module}.{call}"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path)},
        start_new_session=True,
        **options,
    )


def kill_group(leader: int) -> None:
    """Reaches a dead leader's children too, which are nobody's descendants any more."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, where only zombies are left.
        os.killpg(leader, signal.SIGKILL)


def release_exit() -> None:
    """On its way out, Python waits without end for the children that `multiprocessing` started."""
    for child in multiprocessing.active_children():
        child.terminate()
        child.join(_SECONDS_TO_TERMINATE)
        child.kill()


def how_it_ended(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({_signal_name(-code)})"


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), "unnamed")


def descendants(pids: Collection[int]) -> Set[psutil.Process]:
    """A `psutil.Process` is never mistaken for a later process that gets the same id."""
    children: Dict[int, List[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
    found, parents = set(), list(pids)
    while parents:
        for child in children.pop(parents.pop(), []):
            found.add(child)
            parents.append(child.pid)
    return found


def living(processes: Iterable[psutil.Process]) -> Set[psutil.Process]:
    alive = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and not _has_ended(process):
                alive.add(process)
    return alive


def _has_ended(process: psutil.Process) -> bool:
    """Linux says "zombie" once the main thread is gone, but the other threads still hold a run's lock."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def wait_for(processes: Iterable[psutil.Process], seconds: float) -> Set[psutil.Process]:
    """Returns those that are left. Unlike `psutil.wait_procs`, it takes no exit code from its owner."""
    deadline, left = time.monotonic() + seconds, living(processes)
    while left and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        left = living(left)
    return left


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def end(processes: Iterable[psutil.Process]) -> None:
    """SIGTERM, and SIGKILL for those that stay."""
    left = {process for process in living(processes) if not _is_tracker(process)}
    for number in (signal.SIGTERM, signal.SIGKILL):
        send(left, number)
        left = wait_for(left, _SECONDS_TO_TERMINATE)


def _is_tracker(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(tracker in word for word in process.cmdline() for tracker in _TRACKERS)
    return False
