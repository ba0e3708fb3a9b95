"""How a command's process, or a seed's, stops: with a true exit code, a message, and nothing left behind."""

import contextlib
import errno
from typing import Iterator

from rl_estimator.errors import UserError, exit_as_error
from rl_estimator.interrupts import Interrupts, Stopped

# Counted from the end of `stop_seconds()`. A seed ends before its parent, which then reports on it.
SEED_KILLED_AFTER = 5
SEEDS_AWAITED_FOR = 8
COMMAND_KILLED_AFTER = 10

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def stopping_honestly() -> Iterator[None]:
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
            raise UserError(
                f"{error.strerror}. Free some space there, or set TMPDIR to another folder."
            ) from None
        if error.errno not in _NO_SPACE:
            raise
        place = f" to {error.filename}" if error.filename else ""
        raise UserError(
            f"Cannot write{place}: {error.strerror}. Free some space, then run the same command again."
        ) from None
