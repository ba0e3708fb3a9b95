"""Hands each line of metrics to the user's callbacks, and decides when a run stops before its total."""

import copy
import time
from typing import Any, Callable, Dict, Optional, Sequence

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.config.schema import TrainConfig
from rl_estimator.config.stopping import CALLBACK, TIME, early_end
from rl_estimator.errors import exit_as_error
from rl_estimator.hooks.base import State
from rl_estimator.interrupts import Stopped, waits_for

Callback = Callable[[Dict[str, Any]], Any]


class StopHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """It only sets `reason`. Collecting stops for that as for a signal, so the run resumes exactly."""

    def __init__(
        self, train: TrainConfig, callbacks: Sequence[Callback], standing: Callable[[], State]
    ) -> None:
        self.reason = early_end(train, standing())
        self._train = train
        self._callbacks = callbacks
        self._standing = standing
        self._deadline: Optional[float] = None
        self._failure: Optional[Exception] = None

    def on_line(self, record: Dict[str, Any]) -> None:
        answers = [self._asks_to_stop(callback, record) for callback in self._callbacks]
        self.reason = early_end(self._train, self._standing()) or (CALLBACK if any(answers) else None)

    def with_time_limit(self, is_interrupted: Callable[[], bool]) -> Callable[[], bool]:
        """For before each training step. The clock starts at the first, so every call gets somewhere."""
        seconds = self._train.max_seconds
        if seconds is None:
            return is_interrupted

        def must_stop() -> bool:
            now = time.monotonic()
            self._deadline = self._deadline or now + seconds
            if now > self._deadline:
                self.reason = TIME
            return self.reason == TIME or is_interrupted()

        return must_stop

    def end(self, session: Any) -> None:
        """It stands last in the list, so a callback's error comes once the run is saved."""
        if isinstance(
            self._failure, (StopIteration, tf.errors.OpError)
        ):  # "Done" or "retry" to the Estimator.
            raise RuntimeError(f"A callback raised {type(self._failure).__name__}.") from self._failure
        if self._failure is not None:
            raise self._failure

    @waits_for("a callback")
    def _asks_to_stop(self, callback: Callback, record: Dict[str, Any]) -> bool:
        try:
            answer = callback(copy.deepcopy(record))
            # Not any true value: `file.write` returns a count, and trackers return handles.
            return isinstance(answer, (bool, np.bool_)) and bool(answer)
        except Stopped:
            raise
        except SystemExit as stop:
            self._failure = self._failure or exit_as_error(stop, "A callback")
        except Exception as error:
            self._failure = self._failure or error
        return True
