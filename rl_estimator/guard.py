"""A small process beside each command, which sees to it that the command ends and leaves nothing behind.

Compiled code that hangs keeps Python's signal handlers, and often its threads, from running. The interpreter
still writes each signal's number to its wakeup descriptor, and that is the guard's input.
"""

import atexit
import contextlib
import faulthandler
import os
import select
import signal
import subprocess
import sys
import time
from typing import Iterator, Optional, Set

import psutil

from rl_estimator import processes
from rl_estimator.interrupts import SIGNALS, STOP_SECONDS_VARIABLE, stop_seconds

KILLED = "Error: The process is killed, as it has not ended"
_FINISHED = 0  # No signal has this number.
_POLL_SECONDS = 0.5
_SECONDS_TO_SHOW_STACK = 0.3
_SECONDS_TO_SWEEP = 10


@contextlib.contextmanager
def guarded(extra_seconds: float) -> Iterator[None]:
    """For a whole program only: it takes over process-wide things, and holds until the process exits.

    The process is killed `stop_seconds()` plus `extra_seconds` after a signal, or after an error here.
    """
    call = f"_watch({os.getpid()}, {stop_seconds() + extra_seconds})"
    news, ours = os.pipe()  # Both ends stay open here, so that a write never fails.
    guard = processes.start_python(__name__, call, stdin=news, stdout=subprocess.DEVNULL)
    os.set_blocking(ours, False)
    signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
    faulthandler.register(processes.SHOW_STACK, 2, all_threads=False)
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
        processes.release_exit()


class _Family:
    """Remembers the program's descendants, since one whose parent has died cannot be traced to it."""

    def __init__(self, program: psutil.Process) -> None:
        self._program = program
        self._members: Set[psutil.Process] = set()
        self.children: Set[psutil.Process] = set()

    def look(self) -> Set[psutil.Process]:
        known = processes.living({self._program, *self._members})
        found = processes.descendants([process.pid for process in known])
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
            return processes.end(family.look())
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
    processes.send(family.children, signal.SIGTERM)
    processes.wait_for(family.children, seconds)
    processes.end(family.look())


def _read_news() -> bytes:
    if not select.select([0], [], [], _POLL_SECONDS)[0]:
        return b""
    news = os.read(0, 256)
    if not news:  # A closed pipe is always ready, and the program may outlive it.
        time.sleep(_POLL_SECONDS / 10)
    return news


def _kill(program: psutil.Process, family: _Family, seconds: float) -> None:
    with contextlib.suppress(OSError):
        print(
            f"{KILLED} {seconds:g} s after it was to stop. Earlier checkpoints are intact. "
            f"{STOP_SECONDS_VARIABLE} allows more time. The stack that follows shows where it was waiting.",
            file=sys.stderr,
        )
    processes.send([program], processes.SHOW_STACK)
    time.sleep(_SECONDS_TO_SHOW_STACK)
    members = family.look()
    # The program goes last, so that nothing is left when its exit is seen.
    processes.send([program], signal.SIGSTOP)
    processes.send(members, signal.SIGKILL)
    processes.wait_for(members, 1)
    processes.send([program], signal.SIGKILL)
