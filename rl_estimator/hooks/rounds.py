"""The hooks that watch and count the Estimator's steps. One step is one round of updates."""

import math
import time
from typing import Any, Dict, List, Mapping

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.memory.base import INDEX, PRIORITY
from rl_estimator.memory.streams import WriteBackHook
from rl_estimator.model import named_tensors
from rl_estimator.model.sessions import start_xla
from rl_estimator.run_state import Counters, RunState
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.private_api import fast_callable, prebuild_steps
from rl_estimator.system.process_setup import return_freed_memory

DIVERGED = (
    "Training has diverged. Lower agent.learning_rate or agent.reward_scale. Earlier checkpoints are intact."
)


def _round_tensors() -> Dict[str, Any]:
    return named_tensors.lookup(tf.get_default_graph(), "round")


class DivergenceHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """A chief hook, since only those run before the Estimator's NaN guard, which names no step or remedy."""

    def __init__(self, counters: Counters) -> None:
        tensors = _round_tensors()
        self.metrics: Dict[str, float] = {}  # Of the round just done.
        self._counters = counters
        self._places = tensors["places"]
        self._arguments = tf.train.SessionRunArgs(tensors["metrics"])

    def before_run(self, run_context: Any) -> Any:
        return self._arguments

    def after_run(self, run_context: Any, run_values: Any) -> None:
        values = run_values.results.tolist()
        self.metrics = {name: values[place] for name, place in self._places.items()}
        for name, value in self.metrics.items():
            if not math.isfinite(value):
                raise UserError(f"At step {self._counters.env_steps:,}, {name} is {value}. {DIVERGED}")


class PriorityHook(WriteBackHook):
    """A round's errors, back to the items that it drew."""

    def __init__(self, state: RunState, index: Tensor, errors: Tensor) -> None:
        counters, replay = state.counters, state.replay

        def write(rows: np.ndarray, values: Mapping[str, Any]) -> None:
            started = time.perf_counter()
            replay.write(rows, values)
            seconds = time.perf_counter() - started
            counters.seconds["sampling"] += seconds
            counters.round_began += seconds  # Or learning would count them too.

        super().__init__(write, tf.reshape(index, [-1]), {PRIORITY: tf.reshape(errors, [-1])})

    @classmethod
    def if_needed(cls, config: Config, state: RunState, features: Tensors) -> List["PriorityHook"]:
        errors = _round_tensors().get("priorities")
        return (
            [cls(state, features[INDEX], errors)] if config.replay.prioritized and errors is not None else []
        )


class RoundHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def __init__(self, updates: int, counters: Counters, watch: DivergenceHook, run_config: Any) -> None:
        self._counters = counters
        self._updates = updates
        self._tensors = _round_tensors()
        if self._tensors["compiled"]:
            start_xla(run_config.session_config)
        self._watch = watch
        self._has_session = False
        self._set_global_step: Any = None
        self._begun = self._done = 0

    @property
    def was_compiling(self) -> bool:
        """True if training ended inside its first round, and that was to be compiled."""
        return self._begun == 1 and not self._done and bool(self._tensors["compiled"])

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._has_session:
            # After some errors the Estimator silently starts again from old weights, beside today's replay.
            raise RuntimeError("TensorFlow lost its session. Run the same command again to resume.")
        self._has_session = True
        if session.run(tf.train.get_global_step(session.graph)) != self._counters.updates:
            raise UserError(
                "The Estimator has not restored the run's newest checkpoint. Give it the same model_dir as "
                "the parts, with no ~ in it."
            )
        prebuild_steps(session)
        if self._updates > 1 and "set_global_step" in self._tensors:
            step, done = self._tensors["set_global_step"]
            self._set_global_step = fast_callable(session, [step], [done])

    def before_run(self, run_context: Any) -> None:
        """Stock hooks take a step for one update. They are on time if `global_step` has moved already."""
        self._begun += 1
        if self._set_global_step and self._counters.round_is_next:
            self._set_global_step([np.array(self._counters.updates + self._updates, np.int64)])

    def after_run(self, run_context: Any, run_values: Any) -> None:
        counters = self._counters
        self._done += 1
        if self._done == 1 and self._tensors["compiled"]:
            return_freed_memory()
        counters.updates += self._updates
        counters.seconds["learning"] += time.perf_counter() - counters.round_began
        for name, value in self._watch.metrics.items():
            counters.add(name, value)
