"""A caller's examples, as batches for an experience memory's `input_fn`."""

import itertools
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping, Optional, Union

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.memory.base import checked_rows
from rl_estimator.specs.arrays import Arrays, row_count, to_array
from rl_estimator.storage.table import Field

Source = Union[Mapping[str, Any], Callable[[], Iterable[Mapping[str, Any]]]]

_FORMS = "examples must be a dict of arrays, or a function that yields such dicts, one a batch."


class Examples:
    """Columns that the memory declares are held to their declaration, and the others to the first batch."""

    def __init__(self, source: Source, batch_size: int, declared: Mapping[str, Field]) -> None:
        self._batch_size = batch_size
        self._declared = declared
        self._begun: Optional[Iterator[Any]] = None
        self.count: Optional[int] = None  # Known only for arrays.
        if callable(source):
            self._generate = source
            batches = iter(source())
            peeked = list(itertools.islice(batches, 1))
            if not peeked:
                raise UserError("The examples' generator yielded nothing.")
            self._begun = itertools.chain(peeked, batches)
            first = _as_arrays(peeked[0])
        else:
            first = self._arrays = _as_arrays(source)
            self.count = row_count(first)
        self.fields: Dict[str, Field] = {
            name: declared.get(name, Field(array.shape[1:], array.dtype)) for name, array in first.items()
        }

    def number_rows(self, name: str) -> None:
        """Adds each row's position as a column. Only for arrays."""
        self._arrays[name] = np.arange(self.count)
        self.fields[name] = self._declared[name]

    def batches(self, order: Optional[np.ndarray] = None) -> Iterator[Arrays]:
        """One pass, whose last batch may be short. `order` picks rows of arrays."""
        if self.count is None:
            batches, self._begun = self._begun or self._generate(), None
            count = 0
            for batch in batches:
                count += 1
                yield self._checked(_as_arrays(batch))
            if not count:
                raise UserError("The examples' generator yielded nothing. It is called again for each pass.")
            return
        order = np.arange(self.count) if order is None else order
        for start in range(0, len(order), self._batch_size):
            rows = order[start : start + self._batch_size]
            yield self._checked({name: array[rows] for name, array in self._arrays.items()})

    def _checked(self, batch: Arrays) -> Arrays:
        """Fresh arrays: TensorFlow may keep a yielded buffer, and casts to the declared type silently."""
        if set(batch) != set(self.fields):
            raise UserError(f"A batch has {sorted(batch)}, and the first had {sorted(self.fields)}.")
        declared = {name: array for name, array in batch.items() if name in self._declared}
        checked = checked_rows(declared, self._declared, row_count(batch))
        for name in batch.keys() - declared.keys():
            array, field = batch[name], self.fields[name]
            if array.shape[1:] != field.shape:
                raise UserError(
                    f"{name} has rows of shape {array.shape[1:]}, and at first had {field.shape}."
                )
            converts = array.dtype != field.dtype and field.dtype.kind in "biuf"
            checked[name] = to_array(array, field.dtype, name) if converts else array.copy()
        return checked


def _as_arrays(batch: Any) -> Arrays:
    if not isinstance(batch, Mapping):
        raise UserError(f"{_FORMS} Got a {type(batch).__name__}.")
    return {name: np.asarray(value) for name, value in batch.items()}
