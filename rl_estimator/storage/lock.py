"""Keeps a second trainer out of a folder. The system releases the lock however the process ends."""

import contextlib
import errno
import fcntl
import logging
import os
import socket
from pathlib import Path
from typing import Iterator, Set

from rl_estimator.errors import UserError

LOCK = ".lock"
_MOST_HOLDER_BYTES = 300
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_held: Set[int] = set()

logger = logging.getLogger(__name__)


def _drop_inherited_locks() -> None:
    """A process that an environment forked may outlive a killed trainer, and must not keep the run locked."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks a file and not the folder, as only that reaches other machines over NFS."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder / LOCK) as file:
        if not _take(file, folder / LOCK):
            holder = os.pread(file, _MOST_HOLDER_BYTES, 0).decode(errors="replace").strip()
            raise UserError(
                f"Another trainer is running in {folder} ({holder or 'it is just starting'}). "
                "Stop it, or choose another folder."
            )
        with contextlib.suppress(OSError):  # On a full disk, a resume can still sweep.
            os.ftruncate(file, 0)
            os.write(file, f"process {os.getpid()} on {socket.gethostname()}\n".encode())
            os.fsync(file)
        try:
            yield
        finally:
            if file in _held:  # Not deleted: a rival that has it open would lock a file without a name.
                with contextlib.suppress(OSError):
                    os.ftruncate(file, 0)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    _held.add(descriptor)
    try:
        yield descriptor
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def _take(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        logger.warning("%s cannot be locked (%s). Start no second trainer there.", path, error.strerror)
    return True
