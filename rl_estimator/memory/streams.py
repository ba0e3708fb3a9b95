"""Between a memory and the graph: batches in through a generator, and a step's tensors back."""

from typing import Any, Callable, Iterable, Iterator, Mapping, Optional

import numpy as np

from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field
from rl_estimator.system.compat import Tensor, Tensors, plain_dataset_options, tf


class Stream(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Feeds one yielded dict to each step. A `None` in a field's shape is an axis of any length.

    Nothing is prefetched, so the generator sees all that hooks wrote after the step before. As a hook, it
    raises what the generator raised; it must come before any hook that saves.
    """

    def __init__(self, generate: Callable[[], Iterable[Arrays]], fields: Mapping[str, Field]) -> None:
        self._generate = generate
        self._fields = fields
        self._error: Optional[BaseException] = None
        # Given shapes too, the dataset would check each array in Python at every step. Ours fit by design.
        self.types = tuple(tf.as_dtype(field.dtype) for field in fields.values())

    def input_fn(self) -> Tensors:
        return self.features(tf.data.Dataset.from_generator(self.tuples, self.types))

    def tuples(self) -> Iterator[Any]:
        try:
            for arrays in self._generate():
                yield tuple(arrays[name] for name in self._fields)
        except GeneratorExit:
            raise
        except BaseException as error:
            # TensorFlow would turn it into text. Ending the data instead lets it be raised whole.
            self._error = error

    def features(self, dataset: Any) -> Tensors:
        """The next of its tuples, by name."""
        iterator = tf.data.make_one_shot_iterator(dataset.with_options(plain_dataset_options()))
        features = dict(zip(self._fields, iterator.get_next()))
        for name, tensor in features.items():
            tensor.set_shape(self._fields[name].shape)
        return features

    def end(self, session: Any) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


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
