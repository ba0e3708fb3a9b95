"""A round's errors, back to the items that it drew."""

import time
from typing import Any, Mapping

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.hooks.counters import Counters
from rl_estimator.memory.base import PRIORITY, Memory
from rl_estimator.memory.write_back import WriteBackHook


class PriorityHook(WriteBackHook):
    def __init__(self, memory: Memory, counters: Counters, index: Tensor, errors: Tensor) -> None:
        def write(rows: np.ndarray, values: Mapping[str, Any]) -> None:
            started = time.perf_counter()
            memory.write(rows, values)
            seconds = time.perf_counter() - started
            counters.seconds["sampling"] += seconds
            counters.round_began += seconds  # Or learning would count them too.

        super().__init__(write, tf.reshape(index, [-1]), {PRIORITY: tf.reshape(errors, [-1])})
