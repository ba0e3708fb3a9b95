"""Closes a run's environments and files when training ends."""

from typing import Any, Callable

from rl_estimator.compat import tf


class ClosingHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close

    def end(self, session: Any) -> None:
        self._close()
