"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Any, Dict, Optional, Union

from tqdm import tqdm

from rl_estimator.errors import number

_SECONDS_BETWEEN_LINES = 10

Scores = Dict[str, Union[float, str]]


class Progress:
    def __init__(self, total: int, done: int, unit: str = "step") -> None:
        self._unit = unit
        self._total, self._done = total, done
        self._start = (time.monotonic(), done)
        self._last_line = time.monotonic()
        self._scores: Scores = {}
        self._bar: Optional[Any] = None
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=total, initial=done, unit=unit, unit_scale=True, dynamic_ncols=True, smoothing=0.05
            )

    def show(self, env_steps: int) -> None:
        self.show_scores(env_steps, {})

    def show_line(self, record: Dict[str, Any]) -> None:
        """`record` is a line of metrics."""
        is_evaluation = record["kind"] == "eval"
        if "return_mean" in record:
            scores = {"evaluation" if is_evaluation else "return": record["return_mean"]}
            if "baseline_return_mean" in record:
                scores["baseline"] = record["baseline_return_mean"]
            if "limits" in record:
                scores["limits"] = record["limits"]
            self.show_scores(max(record["env_steps"], self._done), scores, at_once=is_evaluation)

    def show_scores(self, env_steps: int, scores: Scores, at_once: bool = False) -> None:
        """Each score stays on show until another of its name comes."""
        self._done = env_steps
        self._scores.update(scores)
        now = time.monotonic()
        if self._bar is not None:
            if scores:
                self._bar.set_postfix_str(self._scores_text(), refresh=False)
            self._bar.update(env_steps - self._bar.n)
        elif at_once or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            parts = [f"{self._unit} {env_steps:,} of {self._total:,}"]
            rate = (env_steps - self._start[1]) / max(now - self._start[0], 1e-9)
            if rate > 0:
                left = tqdm.format_interval(max(self._total - env_steps, 0) / rate)
                parts += [f"{rate:,.0f} {self._unit}s/s", f"{left} left"]
            self.say(", ".join(filter(None, [*parts, self._scores_text()])))

    def say(self, line: str) -> None:
        """Prints above the bar, if there is one."""
        if self._bar is None:
            print(line, file=sys.stderr, flush=True)
        else:
            self._bar.write(line, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _scores_text(self) -> str:
        texts = {name: x if isinstance(x, str) else number(x) for name, x in self._scores.items()}
        return ", ".join(f"{name}: {text}" for name, text in texts.items())
