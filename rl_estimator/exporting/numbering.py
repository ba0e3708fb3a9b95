"""Gives a finished export its version number, which never comes to mean another policy. No TensorFlow."""

import contextlib
from pathlib import Path

from rl_estimator.errors import UserError
from rl_estimator.exporting.description import MAX_VERSION, versions
from rl_estimator.storage.files import sync

USED_NUMBERS = ".published"  # An empty file for each number, which stays when its version is deleted.


def publish(folder: Path, export_dir: Path) -> Path:
    """Moves `folder` in. The number is recorded first, so a kill can skip one but not free one."""
    record = _claim_number(export_dir)
    final = export_dir / record.name
    try:
        sync(record.parent)
        folder.rename(final)
    except OSError:
        record.unlink()
        with contextlib.suppress(OSError):
            record.parent.rmdir()
        raise
    sync(export_dir)
    return final


def _claim_number(export_dir: Path) -> Path:
    used = export_dir / USED_NUMBERS
    while True:
        number = max([0, *versions(export_dir), *versions(used)]) + 1
        if number > MAX_VERSION:
            raise UserError(f"{export_dir} has had the highest version there is. Export to a new folder.")
        used.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):  # Another export took the number first.
            (used / str(number)).touch(exist_ok=False)
            return used / str(number)
