"""Writes and reads metrics.jsonl, a line at a time. A damaged line costs that line alone."""

import json
import logging
import os
import sys
import time
from pathlib import Path
from typing import IO, Any, Callable, Dict, Iterator, List, Optional

from rl_estimator.errors import UserError
from rl_estimator.storage.files import parse_json, require_version, writing_to

METRICS = "metrics.jsonl"
METRICS_VERSION = 1
MOST_LINE_BYTES = 1 << 20
MOST_BYTES_AT_ONCE = 1 << 30

Record = Dict[str, Any]

logger = logging.getLogger(__name__)


class MetricsWriter:
    """It cuts the log back to `size` bytes, so nothing is doubled. `followers` get each new line."""

    def __init__(self, folder: Path, size: int, followers: List[Callable[[Record], None]]) -> None:
        self.folder, self.followers = folder, followers
        warn_if_cut(folder, size)
        earlier = MetricsReader(folder)
        for _ in earlier.stream(size):
            pass
        self.size = earlier.offset
        with writing_to(folder):
            self._lines = open(folder / METRICS, "ab", buffering=0)
            self._lines.truncate(self.size)

    def write(self, record: Record) -> None:
        record = {**record, "time": round(time.time(), 3), "format_version": METRICS_VERSION}
        line = json.dumps(record).encode() + b"\n"
        self.size += len(line)
        with writing_to(self.folder):
            while line:  # A full disk takes part of a line before it refuses.
                line = line[self._lines.write(line) :]
        for follow in self.followers:
            follow(record)

    def commit(self) -> int:
        """Flushes to the disk, and returns the size for a checkpoint to remember."""
        with writing_to(self.folder):
            os.fsync(self._lines.fileno())
        return self.size

    def close(self) -> None:
        self.followers.clear()  # They are hooks, which would keep the graph alive.
        self._lines.close()


class MetricsReader:
    """Follows the log of a run that may be training."""

    def __init__(self, run: Path) -> None:
        self._path = run / METRICS
        self.offset = 0  # The end of the last whole line that was read.
        self._lines = 0
        self._has_records = False

    def read_new(self) -> List[Record]:
        """The whole lines since the last call; all of them again if a resumed run has cut the log back."""
        if self._path.is_file() and self._path.stat().st_size - self.offset > MOST_BYTES_AT_ONCE:
            raise UserError(
                f"{self._path} is larger than the limit of {MOST_BYTES_AT_ONCE:,} bytes. "
                "Delete some of its lines, and raise train.log_every_steps."
            )
        return list(self.stream())

    def stream(self, end: int = sys.maxsize) -> Iterator[Record]:
        """As `read_new`, in constant memory, and no further than byte `end`."""
        if not self._path.is_file():
            return
        skipped, first_skipped, newest_version = 0, 0, METRICS_VERSION
        try:
            with open(self._path, "rb") as file:
                if file.seek(0, os.SEEK_END) < self.offset:
                    self.offset = self._lines = 0
                file.seek(self.offset)
                for line in _whole_lines(file, end):
                    self.offset, self._lines = file.tell(), self._lines + 1
                    record = _parsed(line)
                    if record and record["format_version"] <= METRICS_VERSION:
                        self._has_records = True
                        yield record
                    elif line.strip():
                        skipped, first_skipped = skipped + 1, first_skipped or self._lines
                        newest_version = max(newest_version, record["format_version"] if record else 0)
        except OSError as error:
            raise UserError(f"{self._path} cannot be read: {error.strerror}.") from None
        if not self._has_records:
            require_version(newest_version, METRICS_VERSION, str(self._path))
        if skipped:
            others = f", and {skipped - 1:,} more," if skipped > 1 else ""
            cause = (
                f"states format version {newest_version}"
                if newest_version > METRICS_VERSION
                else "is damaged"
            )
            logger.warning(
                "%s %s at line %d. That line%s will be left out.", self._path, cause, first_skipped, others
            )


def warn_if_cut(run: Path, committed_bytes: int) -> None:
    """`committed_bytes` is how long the log was at a checkpoint."""
    path = run / METRICS
    size = path.stat().st_size if path.is_file() else None
    if (size or 0) < committed_bytes:
        state = (
            "is missing" if size is None else f"has {size:,} of the {committed_bytes:,} bytes that were saved"
        )
        logger.warning("%s %s. The curves have a gap, and the checkpoints are not affected.", path, state)


def _whole_lines(file: IO[bytes], end: int) -> Iterator[bytes]:
    """A line that is too long comes as a stub that does not parse."""
    too_long = False
    for piece in iter(lambda: file.readline(min(MOST_LINE_BYTES, max(end - file.tell(), 0))), b""):
        if piece.endswith(b"\n"):
            yield b"..." if too_long else piece
        elif len(piece) < MOST_LINE_BYTES:
            return  # It is still being written.
        too_long = not piece.endswith(b"\n")


def _parsed(line: bytes) -> Optional[Record]:
    try:
        record = parse_json(line)
        counted = [record["env_steps"], record["wall_seconds"], record.get("time", 0)]
        counted += [value for name, value in record.items() if name.startswith("seconds_")]
        if not all(0 <= value < 2**63 for value in counted) or not record["kind"].isidentifier():
            return None
        if not all(isinstance(record[name], int) for name in ("format_version", "env_steps")):
            return None
        if any(isinstance(value, int) and abs(value) > sys.float_info.max for value in record.values()):
            return None
        return record if isinstance(record.get("return_mean", 0), (int, float)) else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
