"""What the trainer asks of a source of experience."""

import contextlib
from typing import Any, Callable, Dict, Iterator

from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import RunState, State
from rl_estimator.system.compat import tf

# Collects under these settings. True once a round is due, and False if the run ends or stops before that.
Collect = Callable[[RunSpec], bool]


class Source:
    """It writes to replay, keeps the run's clock in `env_steps`, and says when a round is due."""

    def __init__(self, run: RunSpec, state: RunState, is_interrupted: Callable[[], bool]) -> None:
        self._run = run
        self._state = state
        self._is_interrupted = is_interrupted  # Asked before each step.
        self.first_steps = state.replay  # What shows the task before anything is learned.

    def warm_up(self, collect: Collect, say: Callable[[str], None]) -> RunSpec:
        """Whatever comes before the graph is built. Returns the run with its final settings."""
        return self._run

    def start(self, session: Any) -> None:
        """From now on, actions come from this session's weights."""

    def is_round_due(self) -> bool:
        raise NotImplementedError

    def collect(self, until: float) -> None:
        """Goes some way towards the next round, and stops at that count of steps if it comes first."""
        raise NotImplementedError

    def on_sampled(self) -> None:
        """The round has drawn its batches. This is called on the generator's thread."""

    def after_round(self) -> None:
        raise NotImplementedError

    def metrics(self) -> Dict[str, float]:
        return {}

    def state(self) -> State:
        """Plain data for a checkpoint. `is_settled` says whether warm-up has made its choices."""
        return {"is_settled": True}

    def close(self) -> None:
        pass


@contextlib.contextmanager
def failing_loudly() -> Iterator[None]:
    """The Estimator would take these errors for "done" or "retry"."""
    try:
        yield
    except (StopIteration, tf.errors.OpError) as error:
        raise RuntimeError(f"Collecting failed with {type(error).__name__}.") from error
