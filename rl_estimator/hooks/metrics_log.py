"""metrics.jsonl, and all else that follows its lines."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Callable, Dict

from rl_estimator.config.schema import Config
from rl_estimator.hooks.events import RunEvents
from rl_estimator.hooks.writing import writing_to
from rl_estimator.storage.metrics_file import METRICS, METRICS_VERSION, MetricsReader, warn_if_cut

Record = Dict[str, Any]


class MetricsLog:
    """Opening cuts the log back to `size` bytes and writes the events anew, so nothing is doubled."""

    def __init__(
        self, run: Path, size: int, config: Callable[[], Config], on_line: Callable[[Record], None]
    ) -> None:
        self.lines_written = 0
        self.shows_evaluations_to_stock_hooks = True
        self.followers = [on_line]
        self._run = run
        self._size = size
        self._config = config
        self._files = contextlib.ExitStack()

    def open(self, graph: Any) -> None:
        warn_if_cut(self._run, self._size)
        with writing_to(self._run):
            self._lines = self._files.enter_context(open(self._run / METRICS, "ab", buffering=0))
            self._events = RunEvents(self._run, self._files, self.shows_evaluations_to_stock_hooks)
            self._events.show_graph(graph)
            earlier = MetricsReader(self._run)
            for record in earlier.stream(self._size):
                self._events.show_line(record)
            self._lines.truncate(earlier.offset)
            self._events.flush()

    def write(self, record: Record) -> None:
        record = {**record, "time": round(time.time(), 3), "format_version": METRICS_VERSION}
        line = json.dumps(record).encode() + b"\n"
        with writing_to(self._run):
            while line:  # A full disk takes part of a line before it refuses.
                line = line[self._lines.write(line) :]
            self._events.show_line(record)
            if record["updates"]:  # By then warm-up has made its choices.
                self._events.show_settings_once(self._config())
            self._events.flush()
        self.lines_written += 1
        for follow in self.followers:
            follow(record)

    def histograms(self, session: Any, env_steps: int) -> None:
        with writing_to(self._run):
            self._events.show_histograms(session, env_steps)

    def commit(self) -> int:
        """Flushes to the disk, and returns the size for a checkpoint to remember."""
        os.fsync(self._lines.fileno())
        return os.fstat(self._lines.fileno()).st_size

    def close(self) -> None:
        self.followers.clear()  # They are hooks, which would keep the graph alive.
        self._files.close()
