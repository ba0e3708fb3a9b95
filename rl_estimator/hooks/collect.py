"""Collects between rounds, and pauses for the work that is due at a count of environment steps.

Collecting gives the same steps wherever it is paused. So the weights depend neither on how often a run logs,
evaluates or saves, nor on where it was stopped.
"""

import math
from typing import Any, Sequence

from rl_estimator.config import schedules
from rl_estimator.config.schema import Config
from rl_estimator.hooks.stopping import StopHook
from rl_estimator.run_state import RunState
from rl_estimator.sources.contract import Source, failing_loudly
from rl_estimator.system.compat import tf
from rl_estimator.system.progress import Progress


class TimedHook:
    """Its work may be due between two rounds, so it is CollectHook that calls it."""

    def on_start(self, session: Any) -> None:
        """Once the session has its weights."""

    def due_at(self) -> float:
        raise NotImplementedError

    def on_due(self) -> None:
        raise NotImplementedError


def next_due(last: int, period: int, total: int) -> float:
    """At each multiple of `period`, and at the end. A period of 0 never comes."""
    return min(schedules.next_multiple(last, period), total) if period and last < total else math.inf


class CollectHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def __init__(
        self,
        config: Config,
        state: RunState,
        source: Source,
        timed: Sequence[TimedHook],
        stop: StopHook,
        progress: Progress,
    ) -> None:
        self._total = config.train.env_steps
        self._counters = state.counters
        self._source = source
        self._timed = timed
        self._should_stop = stop.should_stop
        self._progress = progress
        self._next_pause_at: float = 0

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._counters.start_clock()
        with failing_loudly():
            self._source.start(session)
            for hook in self._timed:
                hook.on_start(session)
        self._counters.round_is_next = self.collect()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._counters.round_is_next = False
        self._source.after_round()
        if not run_context.stop_requested:
            self._counters.round_is_next = self.collect()
        if not self._counters.round_is_next:
            run_context.request_stop()

    def collect(self) -> bool:
        """Goes on until a round is due, and returns True; or until the run ends or is to stop."""
        counters = self._counters
        with failing_loudly():
            while not self._should_stop():
                self._progress.show(counters.env_steps)
                if self._source.is_round_due():
                    return True
                if counters.env_steps >= self._next_pause_at:
                    self._pause()
                if counters.env_steps >= self._total or self._should_stop():
                    break
                self._source.collect(until=min(self._next_pause_at, self._total))
        return False

    def _pause(self) -> None:
        for hook in self._timed:
            if self._counters.env_steps >= hook.due_at():
                hook.on_due()
        self._next_pause_at = min(hook.due_at() for hook in self._timed)
