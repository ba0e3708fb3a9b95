"""The contract of every memory. docs/guides/experience-memory.md is the guide.

A memory's batches reach the graph through a Stream, and name their rows in `index`. A WriteBackHook takes
tensors back to those rows within the same step. Its contents are saved as parts of tables, which checkpoints
share, and as a little plain data that names those parts and commits with the weights.
"""

import threading
from pathlib import Path
from typing import Any, Dict, Mapping, Optional

import numpy as np

from rl_estimator.errors import UserError, suggest
from rl_estimator.specs.arrays import Arrays, to_array
from rl_estimator.storage.table import Field

INDEX, WEIGHT, PRIORITY = "index", "weight", "priority"


class Contents:
    """What a memory holds at one moment."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: Any) -> Arrays:
        raise NotImplementedError

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def save(self, folder: Path) -> Dict[str, Any]:
        """Adds the rows that have changed to `folder`, and returns what `load` needs."""
        raise NotImplementedError

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        """Fills contents that are new."""
        raise NotImplementedError


class Memory:
    """One object for a model's life, whose contents follow the weights from checkpoint to checkpoint."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __deepcopy__(self, copied: Any) -> "Memory":
        """The Estimator copies `params` for every call, and writes to a copy would be lost."""
        return self

    def __len__(self) -> int:
        return len(self._contents)

    def read(self, index: Any) -> Arrays:
        """Copies of these rows, by field."""
        with self._lock:
            return self._contents.read(index)

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        """Replaces some fields of these rows. If anything is refused, nothing is written."""
        with self._lock:
            self._contents.write(index, values)

    @property
    def _contents(self) -> Any:
        raise NotImplementedError


def checked_rows(values: Mapping[str, Any], fields: Mapping[str, Field], count: Optional[int]) -> Arrays:
    """Copies in the declared types, with `count` rows each, or as many as the first has."""
    if not isinstance(values, Mapping):
        example = next(iter(fields), "name")
        raise UserError(
            f"A memory takes one dict with an array for each field, as in {{{example!r}: rows}}, and got a "
            f"{type(values).__name__}. Stack the rows of each field first."
        )
    arrays = {}
    for name, value in values.items():
        if name not in fields:
            raise UserError(f"The memory has no field {name!r}.{suggest(str(name), fields)}")
        arrays[name] = array = to_array(value, fields[name].dtype, name)
        if count is None and array.ndim == 1 + len(fields[name].shape):
            count = len(array)
        if array.shape != (count, *fields[name].shape):
            wanted = ", ".join(map(str, ["rows" if count is None else count, *fields[name].shape]))
            raise UserError(f"{name} has shape {list(array.shape)}. It must be [{wanted}].")
    return arrays


def checked_index(index: Any, first: int, end: int) -> np.ndarray:
    if _holds_booleans(index):
        raise UserError(
            "index holds True and False. Give the rows' numbers, as numpy.flatnonzero(mask) does."
        )
    index = to_array(index, np.int64, "index")
    if index.ndim != 1:
        raise UserError(f"index has shape {list(index.shape)}. It must be a list of whole numbers.")
    outside = index[(index < first) | (index >= end)]
    if len(outside):
        held = f"holds {first:,} to {end - 1:,}" if end > first else "is empty"
        raise UserError(f"index {outside[0]:,} is not in the memory, which {held}.")
    return index


def _holds_booleans(index: Any) -> bool:
    if isinstance(index, (list, tuple)):  # Among numbers, NumPy would take them for 0 and 1.
        return any(isinstance(item, (bool, np.bool_)) for item in index)
    return np.asarray(index).dtype == bool


def require_count(value: Any, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or value < 1:
        raise UserError(f"{what} is {value!r}. It must be a whole number of at least 1.")
