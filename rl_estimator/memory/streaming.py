"""A Python generator as an `input_fn`, without losing the generator's exceptions."""

from typing import Any, Callable, Iterable, Iterator, Mapping, Optional

from rl_estimator.arrays import Arrays
from rl_estimator.compat import Tensors, plain_dataset_options, tf
from rl_estimator.storage.table import Field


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
