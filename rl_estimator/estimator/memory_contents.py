"""What an experience memory holds at one moment, and how that is written down. No TensorFlow."""

import json
from pathlib import Path
from typing import Any, Dict, Mapping, Optional

import numpy as np

from rl_estimator import randomness
from rl_estimator.errors import UserError, suggest
from rl_estimator.replay.priorities import Priorities
from rl_estimator.specs import Arrays, to_array
from rl_estimator.storage.files import DamagedError, require_version
from rl_estimator.storage.table import Field, Table

FORMAT_VERSION = 1
INDEX, WEIGHT, PRIORITY = "index", "weight", "priority"
NOT_STORED = -1  # The index of experience that the caller brought.


def checked_rows(values: Mapping[str, Any], fields: Mapping[str, Field], count: Optional[int]) -> Arrays:
    """Copies in the declared types, with `count` rows each, or as many as the first has."""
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
    index = to_array(index, np.int64, INDEX)
    if index.ndim != 1:
        raise UserError(f"index has shape {list(index.shape)}. It must be a list of whole numbers.")
    outside = index[(index < first) | (index >= end)]
    if len(outside):
        held = f"holds {first:,} to {end - 1:,}" if end > first else "is empty"
        raise UserError(f"index {outside[0]:,} is not in the memory, which {held}.")
    return index


class Contents:
    """A record is JSON that names the table's parts. A checkpoint holds one, so the two commit together."""

    def __init__(self, fields: Mapping[str, Field], size: int) -> None:
        self.fields = fields
        self.table = Table(size, fields)
        self.record: Optional[bytes] = None  # The one last saved or loaded.
        self.trained = False  # Training has gone on since then, so these belong to no checkpoint.
        self.edited = False  # Written since then.

    def save(self, folder: Path) -> bytes:
        if self.record is None or self.trained or self.edited:
            folder.mkdir(parents=True, exist_ok=True)
            record = {"format_version": FORMAT_VERSION, "layout": self._layout(), **self._state(folder)}
            self.record, self.trained, self.edited = json.dumps(record).encode(), False, False
        return self.record

    def load(self, folder: Path, record: bytes) -> None:
        state = json.loads(record)
        require_version(state.get("format_version"), FORMAT_VERSION, f"The memory in {folder}")
        if state["layout"] != self._layout():
            raise UserError(
                f"The checkpoint's memory is {state['layout']}, and this one is {self._layout()}. "
                "Declare it as before, or use a new model_dir."
            )
        try:
            self._restore(folder, state)
        except DamagedError as error:
            raise DamagedError(
                f"{error} This checkpoint's memory needs it. Restore the file, or use another checkpoint. "
                "A checkpoint from another folder needs a memory declared with that folder."
            ) from None
        self.record = record

    def _layout(self) -> str:
        fields = (f"{name} {field.dtype}{list(field.shape)}" for name, field in sorted(self.fields.items()))
        return f"{self.table.size} rows of {', '.join(fields)}"

    def _state(self, folder: Path) -> Dict[str, Any]:
        return {"parts": self.table.save(folder)}

    def _restore(self, folder: Path, state: Dict[str, Any]) -> None:
        self.table.load(folder, state["parts"])

    def _gather(self, rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in self.table.columns.items()}


class IndexedContents(Contents):
    def __init__(self, fields: Mapping[str, Field], size: int) -> None:
        super().__init__(fields, size)
        self.epoch = self.offset = 0  # Where training stands in its examples.

    def read(self, index: Any) -> Arrays:
        return self._gather(checked_index(index, 0, self.table.size))

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        index = checked_index(index, 0, self.table.size)
        self.table.write(index, checked_rows(values, self.fields, len(index)))
        self.edited = True

    def _layout(self) -> str:
        return f"indexed, {super()._layout()}"

    def _state(self, folder: Path) -> Dict[str, Any]:
        return {**super()._state(folder), "epoch": self.epoch, "offset": self.offset}

    def _restore(self, folder: Path, state: Dict[str, Any]) -> None:
        super()._restore(folder, state)
        self.epoch, self.offset = state["epoch"], state["offset"]


class ReplayContents(Contents):
    """A ring. An item's id counts the items added before it, so an evicted id never names another."""

    def __init__(self, fields: Mapping[str, Field], size: int, priority_exponent: float, seed: int) -> None:
        super().__init__(fields, size)
        self.added = 0
        self._priorities = Priorities(size, priority_exponent)
        self._random = randomness.generator(seed, "memory")

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.table.size)

    def add(self, items: Mapping[str, Any]) -> np.ndarray:
        arrays = checked_rows(items, self.fields, None)
        missing = [name for name in self.fields if name not in arrays]
        if missing:
            raise UserError(f"add needs every field, and lacks {', '.join(missing)}.")
        ids = self.added + np.arange(len(next(iter(arrays.values()))))
        newest = slice(-self.table.size, None)
        slots = ids[newest] % self.table.size
        self.table.write(slots, {name: array[newest] for name, array in arrays.items()})
        self._priorities.renew(slots)
        self.added += len(ids)
        self.edited = True
        return ids

    def read(self, index: Any) -> Arrays:
        return self._gather(checked_index(index, self.oldest, self.added) % self.table.size)

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        ids = checked_index(index, 0, self.added)
        kept = ids >= self.oldest
        slots = ids[kept] % self.table.size
        arrays = checked_rows(values, {**self.fields, PRIORITY: Field()}, len(ids))
        if PRIORITY in arrays:
            self._priorities.update(slots, arrays.pop(PRIORITY)[kept])
        if arrays:
            self.table.write(slots, {name: array[kept] for name, array in arrays.items()})
        self.edited = True

    def sample(self, count: int, importance_exponent: float) -> Arrays:
        slots, weights = self._priorities.draw((count,), importance_exponent, self._random)
        ids = self.oldest + (slots - self.oldest) % self.table.size
        return {**self._gather(slots), INDEX: ids, WEIGHT: weights}

    def _layout(self) -> str:
        return f"replay, {super()._layout()}"

    def _state(self, folder: Path) -> Dict[str, Any]:
        return {
            **super()._state(folder),
            "added": self.added,
            "priorities": self._priorities.save(folder),
            "random": self._random.bit_generator.state,
        }

    def _restore(self, folder: Path, state: Dict[str, Any]) -> None:
        super()._restore(folder, state)
        self.added = state["added"]
        self._priorities.load(folder, state["priorities"])
        self._random.bit_generator.state = state["random"]
