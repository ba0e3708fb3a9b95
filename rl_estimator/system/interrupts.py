"""How a process stops: SIGTERM and Ctrl-C ask it to save, within a time limit, and its exit code is true."""

import contextlib
import errno
import logging
import os
import queue
import signal
import sysconfig
import threading
import time
import traceback
from types import CodeType
from typing import Any, Callable, Dict, Iterator, Optional, Type, TypeVar

from rl_estimator.errors import UserError, WriteError, exit_as_error

SIGNALS = (signal.SIGTERM, signal.SIGINT)
STOP_SECONDS_VARIABLE = "RL_ESTIMATOR_STOP_SECONDS"
_USUAL_STOP_SECONDS = 20
_MOST_STOP_SECONDS = 86_400
_SECONDS_TO_CLEAR_UP = 4  # Closing an environment can hang as its step did.

Function = TypeVar("Function", bound=Callable[..., Any])

_waits: Dict[CodeType, str] = {}
# Counted from the end of `stop_seconds()`. A seed ends before its parent, which then reports on it.
SEED_KILLED_AFTER = 5
SEEDS_AWAITED_FOR = 8
COMMAND_KILLED_AFTER = 10

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

logger = logging.getLogger(__name__)


class Stopped(SystemExit):
    """SIGTERM's exit, as opposed to a `sys.exit()` in the user's code."""


class StoppedCleanly(Stopped):
    """The work had time to save."""


def stop_seconds() -> float:
    """How long work may go on after a signal."""
    text = os.environ.get(STOP_SECONDS_VARIABLE) or str(_USUAL_STOP_SECONDS)
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= _MOST_STOP_SECONDS:
            return float(text)
    raise UserError(f"{STOP_SECONDS_VARIABLE} is {text!r}. Give seconds above 0, up to {_MOST_STOP_SECONDS}.")


def waits_for(what: str) -> Callable[[Function], Function]:
    """Names what a function waits for, should a signal have to cut it short. A call costs nothing more."""

    def register(function: Function) -> Function:
        _waits[function.__code__] = what
        return function

    return register


def _whereabouts(frame: Any) -> str:
    stack = [frame for frame, _ in traceback.walk_stack(frame)]
    library = sysconfig.get_path("stdlib")
    telling = (f for f in stack if "-packages" in f.f_code.co_filename or library not in f.f_code.co_filename)
    inner = next(telling, frame)
    place = f"in {inner.f_code.co_name} ({inner.f_code.co_filename}, line {inner.f_lineno})"
    what = next((_waits[f.f_code] for f in stack if f.f_code in _waits), None)
    return f"while waiting for {what}, {place}" if what else place


class Interrupts:
    """Inside `with`, a signal is only noted. Leaving raises it, as KeyboardInterrupt or SystemExit.

    Work that has not ended `stop_seconds()` plus `extra_seconds` later gets that exception where it stands.
    """

    def __init__(self, extra_seconds: float = 0) -> None:
        self._seconds = stop_seconds() + extra_seconds
        self._received = 0
        self._deadline = 0.0
        self._waits = True
        self._leaving = False
        self._process = os.getpid()
        self._earlier: Dict[int, Any] = {}
        # Unlike an Event, a SimpleQueue is safe in a signal handler.
        self._news: "queue.SimpleQueue[None]" = queue.SimpleQueue()
        self._reminder: Optional[threading.Thread] = None

    def pending(self) -> bool:
        return self._received != 0

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For slow work that leaves nothing to save, such as loading a checkpoint."""
        self._waits = False
        try:
            self._take_effect()
            yield
        finally:
            self._waits = True

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._reminder = threading.Thread(target=self._remind, args=[threading.get_ident()], daemon=True)
            self._reminder.start()
            self._earlier = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        self._leaving = True
        if self._reminder is not None:
            self._news.put(None)
            self._reminder.join()
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if error_type is None:
            self._take_effect(StoppedCleanly)

    def _remind(self, main_thread: int) -> None:
        """Sends the signal again when time is up, since only a signal wakes a thread that is blocked."""
        self._news.get()
        seconds = self._seconds
        while not self._leaving:
            try:
                self._news.get(timeout=max(seconds, self._deadline - time.monotonic()))
            except queue.Empty:
                signal.pthread_kill(main_thread, self._received)
            seconds = _SECONDS_TO_CLEAR_UP

    def _take_effect(self, stop: Type[Stopped] = Stopped) -> None:
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        if self._received:
            raise stop(128 + self._received)

    def _note(self, number: int, frame: Any) -> None:
        if os.getpid() != self._process:  # A simulator that was forked from us must still obey terminate().
            if number == signal.SIGTERM:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)
            return
        earlier, self._received = self._received, number
        if self._leaving:
            return
        if not earlier:
            self._deadline = time.monotonic() + self._seconds
            self._news.put(None)
        if earlier and (time.monotonic() >= self._deadline or earlier == number == signal.SIGINT):
            logger.warning(
                "Gave up %s. Nothing more is saved, and earlier checkpoints are intact. "
                "After a signal, work may go on for %g s; %s changes that.",
                _whereabouts(frame),
                self._seconds,
                STOP_SECONDS_VARIABLE,
            )
            self._take_effect()
        if not earlier and not self._waits:
            logger.warning("Stopped %s.", _whereabouts(frame))
            self._take_effect()


@contextlib.contextmanager
def exit_codes() -> Iterator[None]:
    """A signal unwinds the work at once, unless the work has Interrupts of its own, to save first."""
    try:
        with Interrupts() as interrupts, interrupts.at_once():
            yield
    except Stopped:
        raise
    except SystemExit as stop:
        raise exit_as_error(stop, "Code of yours, or a library,") from None
    except OSError as error:
        if "No usable temporary directory" in str(error):  # How tempfile says that each one is full.
            raise WriteError(
                f"{error.strerror}. Free some space there, or set TMPDIR to another folder."
            ) from None
        if error.errno not in _NO_SPACE:
            raise
        place = f" to {error.filename}" if error.filename else ""
        raise WriteError(
            f"Cannot write{place}: {error.strerror}. Free some space, then run the same command again."
        ) from None
