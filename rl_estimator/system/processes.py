"""Starts helper interpreters, and finds and ends all that a process started.

The guard is a small process beside each command, which sees to it that the command ends and leaves nothing
behind. Compiled code that hangs keeps Python's signal handlers, and often its threads, from running. The
interpreter still writes each signal's number to its wakeup descriptor, and that is the guard's input.
"""

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import time
from typing import Any, Collection, Dict, Iterable, Iterator, List, Optional, Set

import psutil

from rl_estimator.system.interrupts import SIGNALS, STOP_SECONDS_VARIABLE, stop_seconds

SHOW_STACK = signal.SIGURG  # For faulthandler. Harmless to a process that does not expect it.
_SECONDS_TO_TERMINATE = 1
_POLL_SECONDS = 0.02
# multiprocessing's own helper, which frees shared memory once the others are gone, and then leaves.
_TRACKERS = ("multiprocessing.resource_tracker", "multiprocessing.semaphore_tracker")
KILLED = "Error: The process is killed, as it has not ended"
_FINISHED = 0  # No signal has this number.
_GUARD_POLL_SECONDS = 0.5
_SECONDS_TO_SHOW_STACK = 0.3
_SECONDS_TO_SWEEP = 10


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


@contextlib.contextmanager
def guarded(extra_seconds: float) -> Iterator[None]:
    """For a whole program only: it takes over process-wide things, and holds until the process exits.

    The process is killed `stop_seconds()` plus `extra_seconds` after a signal, or after an error here.
    """
    call = f"_watch({os.getpid()}, {stop_seconds() + extra_seconds})"
    news, ours = os.pipe()  # Both ends stay open here, so that a write never fails.
    guard = start_python(__name__, call, stdin=news, stdout=subprocess.DEVNULL)
    os.set_blocking(ours, False)
    signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
    faulthandler.register(SHOW_STACK, 2, all_threads=False)
    program = os.getpid()

    def finish() -> None:
        if os.getpid() == program:
            with contextlib.suppress(BlockingIOError, subprocess.TimeoutExpired):
                os.write(ours, bytes([_FINISHED]))
                guard.wait(_SECONDS_TO_SWEEP)

    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # A child's signals are its own.
    atexit.register(finish)  # Before any library's, so it runs after they have ended their own helpers.
    try:
        yield
    except BaseException:
        with contextlib.suppress(BlockingIOError):  # A thread of the environment's can hold up the exit.
            os.write(ours, bytes([signal.SIGTERM]))
        raise
    finally:
        release_exit()


class _Family:
    """Remembers the program's descendants, since one whose parent has died cannot be traced to it."""

    def __init__(self, program: psutil.Process) -> None:
        self._program = program
        self._members: Set[psutil.Process] = set()
        self.children: Set[psutil.Process] = set()

    def look(self) -> Set[psutil.Process]:
        known = living({self._program, *self._members})
        found = descendants([process.pid for process in known])
        self._members = (known | found) - {self._program, psutil.Process()}
        self.children &= self._members
        for member in self._members - known:
            with contextlib.suppress(psutil.Error):
                if member.ppid() == self._program.pid:
                    self.children.add(member)
        return self._members


def _watch(pid: int, seconds: float) -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if os.getppid() != pid:
        return
    program = psutil.Process(pid)
    family = _Family(program)
    deadline: Optional[float] = None
    next_look = 0.0
    while os.getppid() == pid:
        news = _read_news()
        if _FINISHED in news:
            return end(family.look())
        if deadline is None and set(SIGNALS) & set(news):
            deadline, next_look = time.monotonic() + seconds, 0
        if time.monotonic() >= next_look:
            before = time.process_time()
            family.look()
            # At most 1% of a core, however many processes the machine has.
            next_look = time.monotonic() + 100 * (time.process_time() - before)
        if deadline is not None and time.monotonic() >= deadline:
            return _kill(program, family, seconds)
    # The program was killed, or crashed. Its seeds save first, and its workers close their environments.
    family.look()
    send(family.children, signal.SIGTERM)
    wait_for(family.children, seconds)
    end(family.look())


def _read_news() -> bytes:
    if not select.select([0], [], [], _GUARD_POLL_SECONDS)[0]:
        return b""
    news = os.read(0, 256)
    if not news:  # A closed pipe is always ready, and the program may outlive it.
        time.sleep(_GUARD_POLL_SECONDS / 10)
    return news


def _kill(program: psutil.Process, family: _Family, seconds: float) -> None:
    with contextlib.suppress(OSError):
        print(
            f"{KILLED} {seconds:g} s after it was to stop. Earlier checkpoints are intact. "
            f"{STOP_SECONDS_VARIABLE} allows more time. The stack that follows shows where it was waiting.",
            file=sys.stderr,
        )
    send([program], SHOW_STACK)
    time.sleep(_SECONDS_TO_SHOW_STACK)
    members = family.look()
    # The program goes last, so that nothing is left when its exit is seen.
    send([program], signal.SIGSTOP)
    send(members, signal.SIGKILL)
    wait_for(members, 1)
    send([program], signal.SIGKILL)
