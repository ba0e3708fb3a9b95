"""A memory with one row for each of a user's examples."""

import itertools
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, Optional

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.memory.base import INDEX, checked_index, checked_rows, require_count
from rl_estimator.memory.declared import INDEX_FIELD, NOT_STORED, DeclaredContents, DeclaredMemory, Feed
from rl_estimator.memory.examples import Examples, Source
from rl_estimator.memory.record import RecordHook
from rl_estimator.specs.arrays import Arrays, row_count
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.storage.table import Field
from rl_estimator.system import randomness


class IndexedContents(DeclaredContents):
    def __init__(self, fields: Mapping[str, Field], size: int) -> None:
        super().__init__(fields, size)
        self.epoch = self.offset = 0  # Where training stands in its examples.

    def __len__(self) -> int:
        return self.table.size

    def read(self, index: Any) -> Arrays:
        return self._gather(checked_index(index, 0, self.table.size))

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        index = checked_index(index, 0, self.table.size)
        self.table.write(index, checked_rows(values, self.fields, len(index)))
        self.edited = True

    def _layout(self) -> str:
        return f"indexed, {super()._layout()}"

    def save(self, folder: Path) -> Dict[str, Any]:
        return {**super().save(folder), "epoch": self.epoch, "offset": self.offset}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        super().load(folder, state)
        self.epoch, self.offset = state["epoch"], state["offset"]


class IndexedMemory(DeclaredMemory):
    """`size` rows, at first zeros. Each example gets the row at its `index`, and the model replaces it."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        size: int,
        model_dir: PathLike,
        *,
        name: str = "main",
        seed: int = 0,
    ) -> None:
        self._seed = seed
        super().__init__(fields, size, model_dir, name)

    def input_fn(
        self,
        examples: Source,
        *,
        batch_size: int = 128,
        epochs: Optional[int] = None,
        labels: Optional[str] = None,
        write: Optional[bool] = None,
    ) -> Callable[..., Any]:
        """Features: the examples, `index`, and each field that the examples do not bring themselves.

        `examples` is a dict of arrays, or a function that yields batches. By default TRAIN repeats them
        without end and writes; EVAL and PREDICT make one pass and only read. `labels` names one feature.
        """
        require_count(batch_size, "batch_size")
        if epochs is not None:
            require_count(epochs, "epochs")

        def feed(hook: RecordHook) -> Feed:
            source = Examples(examples, batch_size, {**self._fields, **INDEX_FIELD})
            if INDEX not in source.fields and source.count == self._size:
                source.number_rows(INDEX)
            reads = not self._fields.keys() <= source.fields.keys()
            if INDEX not in source.fields and (reads or hook.writes):
                raise UserError(
                    f"The examples need an 'index' that says which of the {self._size:,} rows each one has."
                )

            def generate() -> Iterator[Arrays]:
                endless = hook.trains and epochs is None
                for _ in itertools.count() if endless else range(epochs or 1):
                    shuffles = hook.trains and source.count is not None
                    for batch in self._shuffled(source, hook) if shuffles else source.batches():
                        batch.setdefault(INDEX, np.full(row_count(batch), NOT_STORED))
                        with self._lock:
                            stored = hook.contents.read(batch[INDEX]) if reads else {}
                            hook.contents.trained |= hook.trains
                        yield {**stored, **batch}

            return generate, {**self._fields, **INDEX_FIELD, **source.fields}

        return self._input_fn(feed, labels, write)

    def _shuffled(self, source: Examples, hook: RecordHook) -> Iterator[Arrays]:
        """The rest of the pass in which training stopped. The position is saved with the memory."""
        contents = hook.contents
        order = randomness.generator(self._seed, "memory", contents.epoch).permutation(source.count)
        if contents.offset >= len(order):  # These are fewer examples than last time.
            contents.offset = 0
        for batch in source.batches(order[contents.offset :]):
            contents.offset += row_count(batch)
            if contents.offset == len(order):
                contents.epoch, contents.offset = contents.epoch + 1, 0
            yield batch

    def _make_empty(self) -> IndexedContents:
        return IndexedContents(self._fields, self._size)
