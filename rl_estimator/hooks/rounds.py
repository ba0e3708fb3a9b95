"""The hooks that watch and count the Estimator's steps. One step is one round of updates."""

import math
import time
from typing import Any, Dict

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from rl_estimator.hooks.counters import Counters
from rl_estimator.private_api import fast_callable, prebuild_steps
from rl_estimator.process_setup import return_freed_memory

DIVERGED = (
    "Training has diverged. Lower agent.learning_rate or agent.reward_scale. Earlier checkpoints are intact."
)


class DivergenceHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """A chief hook, since only those run before the Estimator's NaN guard, which names no step or remedy."""

    def __init__(self, counters: Counters, tensors: Dict[str, Any]) -> None:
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


class RoundHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def __init__(
        self, counters: Counters, updates: int, tensors: Dict[str, Any], watch: DivergenceHook
    ) -> None:
        self._counters = counters
        self._updates = updates
        self._tensors = tensors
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
