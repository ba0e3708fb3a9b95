"""metrics.jsonl, and the TensorBoard events that mirror it."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Dict

from rl_estimator.compat import tf
from rl_estimator.storage.metrics_file import METRICS, METRICS_VERSION, MetricsReader, warn_if_cut

_EVENTS_SUFFIX = ".rl_estimator"
_NOT_PLOTTED = ("format_version", "env_steps", "time")


class MetricsLog:
    """Opening cuts the log back to the checkpoint and writes the events anew, so nothing is doubled."""

    def __init__(self, run: Path, size: int) -> None:
        warn_if_cut(run, size)
        for path in run.glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
            path.unlink()
        self._lines = open(run / METRICS, "ab", buffering=0)
        self._events = tf.io.TFRecordWriter(
            str(run / f"events.out.tfevents.{time.time():.6f}{_EVENTS_SUFFIX}")
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._write_event(file_version="brain.Event:2")
            # A TensorBoard that is already running drops the points it has, and reads them again.
            self._write_event(step=0, session_log=tf.SessionLog(status=tf.SessionLog.START))
            earlier = MetricsReader(run)
            for record in earlier.stream(size):
                self._plot(record)
            self._lines.truncate(earlier.offset)
            self._events.flush()
            on_failure.pop_all()

    def write(self, record: Dict[str, Any]) -> None:
        record = {**record, "time": round(time.time(), 3), "format_version": METRICS_VERSION}
        line = json.dumps(record).encode() + b"\n"
        while line:  # A full disk takes part of a line before it refuses.
            line = line[self._lines.write(line) :]
        self._plot(record)
        self._events.flush()

    def commit(self) -> int:
        """Flushes to the disk, and returns the size for a checkpoint to remember."""
        os.fsync(self._lines.fileno())
        return os.fstat(self._lines.fileno()).st_size

    def close(self) -> None:
        self._lines.close()
        with contextlib.suppress(tf.errors.OpError):  # All was flushed, or that failure was raised already.
            self._events.close()

    def _plot(self, record: Dict[str, Any]) -> None:
        values = [
            tf.Summary.Value(tag=f"{record['kind']}/{name}", simple_value=value)
            for name, value in record.items()
            if isinstance(value, (int, float)) and name not in _NOT_PLOTTED
        ]
        self._write_event(
            wall_time=record.get("time", 0), step=record["env_steps"], summary=tf.Summary(value=values)
        )

    def _write_event(self, **fields: Any) -> None:
        self._events.write(tf.Event(**{"wall_time": time.time(), **fields}).SerializeToString())
