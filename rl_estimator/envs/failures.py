"""Which failures of a simulator a run survives, and the time limit on a call of one."""

import contextlib
import logging
import signal
import threading
import time
from types import SimpleNamespace
from typing import Any, Iterator, Optional

from rl_estimator.errors import UserError

logger = logging.getLogger(__name__)


class SimulatorFailed(UserError):
    """It died, hung or called `sys.exit()`. Unlike a wrong value, that may not happen to a new one."""


class Failures:
    """One allowance for all of a run's environments. `tally.restarts` is how much of it is spent."""

    def __init__(self, allowed: int = 0, tally: Any = None) -> None:
        self._allowed = allowed
        self.tally = tally or SimpleNamespace(restarts=0)

    def survive(self, error: Exception) -> None:
        """Counts the failure, or raises it."""
        if not self._allowed or (isinstance(error, UserError) and not isinstance(error, SimulatorFailed)):
            raise error
        if self.tally.restarts >= self._allowed:
            logger.warning("The simulator has failed more often than env.restarts=%d allows.", self._allowed)
            raise error
        self.tally.restarts += 1
        logger.warning(
            "The simulator failed, and is made anew (restart %d of %d). %s",
            self.tally.restarts,
            self._allowed,
            in_one_line(error),
        )


def in_one_line(error: Exception) -> str:
    """An error from a worker ends with the last line of its traceback."""
    last = (str(error).strip().splitlines() or [""])[-1]
    return last if isinstance(error, UserError) or "\n" in str(error) else f"{type(error).__name__}: {last}"


class _TimeIsUp(BaseException):
    """Not an Exception, which a simulator's own retries would catch."""


@contextlib.contextmanager
def time_limit(seconds: Optional[float], message: str) -> Iterator[None]:
    """Raises a UserError. Only Python code and system calls on the main thread can be cut short."""

    def ring(*_: Any) -> None:
        raise _TimeIsUp

    if seconds is None:
        yield
        return
    deadline = time.monotonic() + seconds
    try:
        with contextlib.ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring))
                undo.callback(
                    signal.setitimer, signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, seconds)
                )
            yield
    except _TimeIsUp:
        raise UserError(message) from None
    if time.monotonic() > deadline:
        raise UserError(message)
