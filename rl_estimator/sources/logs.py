"""A log as a source. All of it is in replay from the start, and the run's clock counts updates."""

from rl_estimator.sources.contract import Source


class LogSource(Source):
    _is_round_due = False

    def is_round_due(self) -> bool:
        return self._is_round_due

    def collect(self, until: float) -> None:
        self._is_round_due = not self._is_interrupted()

    def after_round(self) -> None:
        counters = self._state.counters
        self._is_round_due, counters.env_steps = False, counters.updates
