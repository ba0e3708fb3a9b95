"""How a run ends: when it stops before its total, what the user's callbacks say, and closing."""

import copy
import time
from typing import Any, Callable, Dict, Optional

import numpy as np

from rl_estimator.config.schema import TrainConfig
from rl_estimator.errors import exit_as_error, number
from rl_estimator.run_state import Scores
from rl_estimator.storage.checkpoints import early_end
from rl_estimator.system.compat import tf
from rl_estimator.system.importing import import_callable
from rl_estimator.system.interrupts import Stopped, waits_for
from rl_estimator.system.private_api import on_close

Callback = Callable[[Dict[str, Any]], Any]

TIME, CALLBACK = "time", "callback"  # Beside the reasons of `early_end`.


class StopHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """It only sets `reason`. Collecting stops for that as for a signal, so the run resumes exactly."""

    def __init__(
        self,
        train: TrainConfig,
        scores: Scores,
        is_signalled: Callable[[], bool],
        callback: Optional[Callback],
    ) -> None:
        self.reason = early_end(train, vars(scores))
        self.is_asked_by_listener = False
        # The part of `should_stop` that can change between two steps. It is asked before each.
        self.is_interrupted = is_signalled if train.max_seconds is None else self._is_signalled_or_late
        self._train = train
        self._scores = scores
        self._is_signalled = is_signalled
        self._callbacks = [import_callable(path, "train.callbacks") for path in train.callbacks]
        self._callbacks += [] if callback is None else [callback]
        self._deadline: Optional[float] = None
        self._failure: Optional[Exception] = None

    def should_stop(self) -> bool:
        return bool(self.reason) or self.is_asked_by_listener or self._is_signalled()

    def on_line(self, record: Dict[str, Any]) -> None:
        answers = [self._asks_to_stop(callback, record) for callback in self._callbacks]
        self.reason = early_end(self._train, vars(self._scores)) or (CALLBACK if any(answers) else None)

    def _is_signalled_or_late(self) -> bool:
        """The clock starts at the first step, so every call gets somewhere."""
        now = time.monotonic()
        self._deadline = self._deadline or now + (self._train.max_seconds or 0)
        if now > self._deadline:
            self.reason = TIME
        return self.reason == TIME or self._is_signalled()

    def end(self, session: Any) -> None:
        """It stands last in the list, so a callback's error comes once the run is saved."""
        # The Estimator would take these for "done" or "retry".
        if isinstance(self._failure, (StopIteration, tf.errors.OpError)):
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


class ClosingHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """The Estimator calls no `end` after an error, but it does close the session."""

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close

    def after_create_session(self, session: Any, coord: Any) -> None:
        on_close(session, self._close)

    def end(self, session: Any) -> None:
        self._close()


def explain_stop(reason: str, train: TrainConfig, env_steps: int) -> str:
    stopped = f"Stopped at step {env_steps:,}"
    if reason == "return":
        return (
            f"{stopped}: an evaluation reached train.stop_at_return={number(train.stop_at_return or 0)}. "
            "To train on, raise that or set it to null."
        )
    if reason == "patience":
        return (
            f"{stopped}: the best return has not risen for train.patience_evaluations="
            f"{train.patience_evaluations} evaluations. To train on, raise that or set it to null."
        )
    if reason == TIME:
        return f"{stopped}, after train.max_seconds={train.max_seconds:g}. The same command trains on."
    return f"{stopped}, as a callback asked. The same command trains on."
