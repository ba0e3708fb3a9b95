"""Takes the place of collecting in a run on logs."""

from typing import Any, Callable, Sequence

from rl_estimator.compat import tf
from rl_estimator.hooks.base import State, TimedHook, run_due
from rl_estimator.hooks.counters import Counters


class LogHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Sets the run's clock by its updates, and pauses between rounds for the `timed` hooks."""

    def __init__(
        self,
        total: int,
        counters: Counters,
        should_stop: Callable[[], bool],
        is_interrupted: Callable[[], bool],
    ) -> None:
        self.timed: Sequence[TimedHook] = ()
        self.on_steps: Callable[[int], None] = lambda env_steps: None
        self._total = total
        self._counters = counters
        self._should_stop = should_stop
        self._is_interrupted = is_interrupted

    def state(self) -> State:
        return {"is_settled": True}

    def after_create_session(self, session: Any, coord: Any) -> None:
        for hook in self.timed:
            hook.on_start(session)
        self._advance()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        counters = self._counters
        counters.round_is_next, counters.env_steps = False, counters.updates
        self.on_steps(counters.env_steps)
        if not run_context.stop_requested and not self._advance():
            run_context.request_stop()

    def _advance(self) -> bool:
        counters = self._counters
        if not self._should_stop():
            try:
                run_due(self.timed, counters)
            except (StopIteration, tf.errors.OpError) as error:  # "Done" or "retry" to the Estimator.
                raise RuntimeError(f"Evaluating or saving failed with {type(error).__name__}.") from error
        is_over = counters.env_steps >= self._total or self._should_stop() or self._is_interrupted()
        counters.round_is_next = not is_over
        return counters.round_is_next
