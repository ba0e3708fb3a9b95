"""A memory of a user's items, drawn by priority."""

from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, Optional

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.memory.base import INDEX, PRIORITY, WEIGHT, checked_index, checked_rows, require_count
from rl_estimator.memory.declared import INDEX_FIELD, NOT_STORED, DeclaredContents, DeclaredMemory, Feed
from rl_estimator.memory.examples import Examples, Source
from rl_estimator.memory.priorities import Priorities
from rl_estimator.memory.record import RecordHook
from rl_estimator.specs.arrays import Arrays, row_count
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.storage.table import Field
from rl_estimator.system import randomness


class ReplayContents(DeclaredContents):
    """A ring. An item's id counts the items added before it, so an evicted id never names another."""

    def __init__(self, fields: Mapping[str, Field], size: int, priority_exponent: float, seed: int) -> None:
        super().__init__(fields, size)
        self.added = 0
        self._priorities = Priorities(size, priority_exponent)
        self._random = randomness.generator(seed, "memory")

    def __len__(self) -> int:
        return min(self.added, self.table.size)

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

    def save(self, folder: Path) -> Dict[str, Any]:
        return {
            **super().save(folder),
            "added": self.added,
            "priorities": self._priorities.save(folder),
            "random": self._random.bit_generator.state,
        }

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        super().load(folder, state)
        self.added = state["added"]
        self._priorities.load(folder, state["priorities"])
        self._random.bit_generator.state = state["random"]


class ReplayMemory(DeclaredMemory):
    """The newest `capacity` items, drawn in proportion to |priority| ** priority_exponent.

    A new item gets the highest priority so far, so draws are uniform until priorities are written.
    """

    _RESERVED = (INDEX, WEIGHT, PRIORITY)

    def __init__(
        self,
        fields: Mapping[str, Field],
        capacity: int,
        model_dir: PathLike,
        *,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        name: str = "main",
        seed: int = 0,
    ) -> None:
        if not (0 <= priority_exponent <= 1 and 0 <= importance_exponent <= 1):
            raise UserError("priority_exponent and importance_exponent must lie between 0 and 1.")
        self._priority_exponent = priority_exponent
        self._importance_exponent = importance_exponent
        self._seed = seed
        super().__init__(fields, capacity, model_dir, name)
        self._writable[PRIORITY] = Field()

    def add(self, items: Mapping[str, Any]) -> np.ndarray:
        """Appends a batch of items and returns their ids. A later `write` to an evicted id is dropped."""
        with self._lock:
            return self._contents.add(items)

    def input_fn(
        self,
        examples: Optional[Source] = None,
        *,
        batch_size: int = 128,
        labels: Optional[str] = None,
        write: Optional[bool] = None,
    ) -> Callable[..., Any]:
        """Features: the fields, each item's id as `index`, and its importance `weight`.

        TRAIN draws without end and writes. EVAL and PREDICT go once through the stored items, oldest first,
        or through `examples` (as for IndexedMemory), and by default only read.
        """
        require_count(batch_size, "batch_size")
        extras = {**INDEX_FIELD, WEIGHT: Field()}

        def feed(hook: RecordHook) -> Feed:
            if examples is None:
                batches = self._drawn if hook.trains else self._stored
                return lambda: batches(hook, batch_size), {**self._fields, **extras}
            if hook.trains or hook.writes:
                raise UserError("To train on examples or write to them, store them first with memory.add.")
            source = Examples(examples, batch_size, {**self._fields, **extras})
            return lambda: map(_with_defaults, source.batches()), {**source.fields, **extras}

        return self._input_fn(feed, labels, write)

    def _drawn(self, hook: RecordHook, batch_size: int) -> Iterator[Arrays]:
        while True:
            with self._lock:
                contents = _filled(hook.contents)
                contents.trained = True
                batch = contents.sample(batch_size, self._importance_exponent)
            yield batch

    def _stored(self, hook: RecordHook, batch_size: int) -> Iterator[Arrays]:
        start, end = 0, _filled(hook.contents).added
        while True:
            with self._lock:
                start = max(start, hook.contents.oldest)  # Adding may go on meanwhile.
                if start >= end:
                    return
                ids = np.arange(start, min(start + batch_size, end))
                batch = {**hook.contents.read(ids), INDEX: ids}
            start += batch_size
            yield _with_defaults(batch)

    def _make_empty(self) -> ReplayContents:
        return ReplayContents(self._fields, self._size, self._priority_exponent, self._seed)


def _filled(contents: ReplayContents) -> ReplayContents:
    if not contents.added:
        raise UserError("The replay memory is empty. Call memory.add before the first step.")
    return contents


def _with_defaults(batch: Arrays) -> Arrays:
    count = row_count(batch)
    return {INDEX: np.full(count, NOT_STORED), WEIGHT: np.ones(count, np.float32), **batch}
