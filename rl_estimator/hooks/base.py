"""Hooks whose work is due at a count of environment steps, which may lie between two rounds.

Collecting pauses for them, and gives the same steps wherever it is paused. So the weights depend neither on
how often a run logs, evaluates or saves, nor on where it was stopped.
"""

import math
from typing import Any, Dict, Sequence

from rl_estimator import schedules
from rl_estimator.compat import tf
from rl_estimator.hooks.counters import Counters

State = Dict[str, Any]


class TimedHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def on_start(self, session: Any) -> None:
        """Before the first step is collected, wherever this hook stands in the list."""

    def due_at(self) -> float:
        raise NotImplementedError

    def on_due(self) -> None:
        raise NotImplementedError


def next_due(last: int, period: int, total: int) -> float:
    """At each multiple of `period`, and at the end. A period of 0 never comes."""
    return min(schedules.next_multiple(last, period), total) if period and last < total else math.inf


def run_due(hooks: Sequence[TimedHook], counters: Counters) -> float:
    """Returns the step at which one of them is due next."""
    for hook in hooks:
        if counters.env_steps >= hook.due_at():
            hook.on_due()
    return min(hook.due_at() for hook in hooks)
