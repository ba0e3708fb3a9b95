"""From a step's tensors to the rows of its batch."""

from typing import Any, Callable, Mapping, Optional

import numpy as np

from rl_estimator.compat import Tensor, Tensors, tf


class WriteBackHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Writes inside the step, so every hook's `after_run` sees the result, in whatever order they run."""

    def __init__(
        self, write: Callable[[np.ndarray, Mapping[str, Any]], None], index: Tensor, values: Tensors
    ) -> None:
        self.error: Optional[Exception] = None

        def write_rows(rows: np.ndarray, *arrays: np.ndarray) -> None:
            try:
                write(rows, dict(zip(values, arrays)))
            except Exception as error:  # TensorFlow would turn it into text.
                self.error = error

        self._arguments = tf.train.SessionRunArgs([tf.py_func(write_rows, [index, *values.values()], [])])

    def before_run(self, run_context: Any) -> Any:
        return self._arguments

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self.error is not None:
            raise self.error
