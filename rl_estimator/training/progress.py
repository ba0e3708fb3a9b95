"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Any, Dict, Optional

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, total: int, done: int) -> None:
        self._total = total
        self._start = (time.monotonic(), done)
        self._last_line = time.monotonic()
        self._returns: Dict[str, str] = {}
        self._bar: Optional[Any] = None
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=total, initial=done, unit="step", unit_scale=True, dynamic_ncols=True, smoothing=0.05
            )

    def show(self, env_steps: int, record: Optional[Dict[str, Any]] = None) -> None:
        """`record` is a line of metrics, when one was just written."""
        evaluated = record is not None and record["kind"] == "eval"
        if record is not None and "return_mean" in record:
            self._returns["evaluation" if evaluated else "return"] = f"{record['return_mean']:.4g}"
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix(self._returns, refresh=False)
            self._bar.update(env_steps - self._bar.n)
        elif evaluated or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            rate = max(env_steps - self._start[1], 1) / (now - self._start[0])
            parts = [f"step {env_steps:,} of {self._total:,}", f"{rate:,.0f} steps/s"]
            parts.append(f"{tqdm.format_interval((self._total - env_steps) / rate)} left")
            print(
                ", ".join(parts + [f"{name} {value}" for name, value in self._returns.items()]),
                file=sys.stderr,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
