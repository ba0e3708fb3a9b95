"""Experience memories for any `model_fn`. docs/experience-memory.md is the guide."""

import itertools
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, Optional, Tuple

import numpy as np

from rl_estimator import randomness
from rl_estimator.compat import Tensor, tf
from rl_estimator.errors import UserError, require_memory, suggest
from rl_estimator.estimator.memory_contents import (
    INDEX,
    NOT_STORED,
    PRIORITY,
    WEIGHT,
    IndexedContents,
    ReplayContents,
)
from rl_estimator.estimator.memory_examples import Examples, Source
from rl_estimator.estimator.memory_history import History
from rl_estimator.estimator.memory_hook import MemoryHook, hook_in_graph
from rl_estimator.specs import Arrays, row_count
from rl_estimator.storage.run_folder import PathLike, checked_path
from rl_estimator.storage.table import BOOKKEEPING_BYTES, Field

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_INDEX_FIELD = {INDEX: Field((), np.dtype(np.int64))}

Feed = Tuple[Callable[[], Iterator[Arrays]], Mapping[str, Field]]  # Batches, and one row of them.


class _Memory:
    _RESERVED: Tuple[str, ...] = (INDEX,)

    def __init__(self, fields: Mapping[str, Field], size: int, model_dir: PathLike, name: str) -> None:
        _require_count(size, "The memory's size")
        if not _NAME.fullmatch(str(name)):
            raise UserError(f"The memory's name is {name!r}. Use a letter, then letters, digits or _.")
        self._fields = _checked_fields(fields, self._RESERVED)
        self._writable = dict(self._fields)
        self._size = int(size)
        row_bytes = sum(field.nbytes for field in self._fields.values()) + BOOKKEEPING_BYTES
        require_memory(self._size * row_bytes, f"A memory of {size:,} rows", "Make it smaller.")
        self._history = History(checked_path(model_dir), name, self._make_empty)

    def __deepcopy__(self, copied: Any) -> "_Memory":
        """The Estimator copies `params` for every call, and writes to a copy would be lost."""
        return self

    def read(self, index: Any) -> Arrays:
        """Copies of these rows, by field."""
        with self._history.lock:
            return self._history.current.read(index)

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        """Replaces some fields of these rows. If anything is refused, nothing is written."""
        with self._history.lock:
            self._history.current.write(index, values)

    def attach(self, spec: Any, values: Optional[Mapping[str, Tensor]] = None) -> Any:
        """`spec` with the memory's hook, which after each step writes `values` to the batch's rows.

        Return it from the `model_fn` in every mode. Where the input is not this memory's, as in an export,
        `spec` comes back as it was.
        """
        if not isinstance(spec, tf.estimator.EstimatorSpec):
            raise UserError(f"attach takes an EstimatorSpec first, and got a {type(spec).__name__}.")
        tensors = {name: tf.convert_to_tensor(value) for name, value in (values or {}).items()}
        for name, tensor in tensors.items():
            if name not in self._writable:
                raise UserError(f"The memory has no field {name!r}.{suggest(str(name), self._writable)}")
            shape = tf.TensorShape([None, *self._writable[name].shape])
            if not tensor.shape.is_compatible_with(shape):
                raise UserError(f"{name} has shape {tensor.shape}. It must be {shape}: one row an example.")
        hook = hook_in_graph(self._history)
        if hook is None and spec.mode == tf.estimator.ModeKeys.TRAIN:
            raise UserError("Train with the memory's input_fn, or the checkpoints would lack the memory.")
        return spec if hook is None else hook.attach(spec, tensors)

    def _make_empty(self) -> Any:
        raise NotImplementedError

    def _input_fn(
        self, feed: Callable[[MemoryHook], Feed], labels: Optional[str], write: Optional[bool]
    ) -> Callable[..., Any]:
        def input_fn(mode: str, config: Any) -> Any:
            trains = mode == tf.estimator.ModeKeys.TRAIN
            if Path(config.model_dir).resolve() != self._history.model_dir:
                raise UserError(
                    f"The Estimator saves in {config.model_dir}, and the memory in "
                    f"{self._history.model_dir}. Give both the same model_dir."
                )
            if trains and (config.num_worker_replicas > 1 or config.train_distribute):
                raise UserError("A memory lives in one process. Train without a cluster or a strategy.")
            hook = MemoryHook(self._history, trains, trains if write is None else write, config)
            generate, row = feed(hook)
            if labels is not None and labels not in row and mode != tf.estimator.ModeKeys.PREDICT:
                raise UserError(
                    f"labels is {labels!r}, which is not among the features.{suggest(labels, row)}"
                )
            features = hook.features(generate, {n: Field((None, *f.shape), f.dtype) for n, f in row.items()})
            return features if labels is None else (features, features.pop(labels, None))

        return input_fn


class IndexedMemory(_Memory):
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

    def __len__(self) -> int:
        return self._size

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
        _require_count(batch_size, "batch_size")
        if epochs is not None:
            _require_count(epochs, "epochs")

        def feed(hook: MemoryHook) -> Feed:
            source = Examples(examples, batch_size, {**self._fields, **_INDEX_FIELD})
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
                        with self._history.lock:
                            stored = hook.contents.read(batch[INDEX]) if reads else {}
                            hook.contents.trained |= hook.trains
                        yield {**stored, **batch}

            return generate, {**self._fields, **_INDEX_FIELD, **source.fields}

        return self._input_fn(feed, labels, write)

    def _shuffled(self, source: Examples, hook: MemoryHook) -> Iterator[Arrays]:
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


class ReplayMemory(_Memory):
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

    def __len__(self) -> int:
        return min(self._history.current.added, self._size)

    def add(self, items: Mapping[str, Any]) -> np.ndarray:
        """Appends a batch of items and returns their ids. A later `write` to an evicted id is dropped."""
        with self._history.lock:
            return self._history.current.add(items)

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
        _require_count(batch_size, "batch_size")
        extras = {**_INDEX_FIELD, WEIGHT: Field()}

        def feed(hook: MemoryHook) -> Feed:
            if examples is None:
                batches = self._drawn if hook.trains else self._stored
                return lambda: batches(hook, batch_size), {**self._fields, **extras}
            if hook.trains or hook.writes:
                raise UserError("To train on examples or write to them, store them first with memory.add.")
            source = Examples(examples, batch_size, {**self._fields, **extras})
            return lambda: map(_with_defaults, source.batches()), {**source.fields, **extras}

        return self._input_fn(feed, labels, write)

    def _drawn(self, hook: MemoryHook, batch_size: int) -> Iterator[Arrays]:
        while True:
            with self._history.lock:
                contents = _filled(hook.contents)
                contents.trained = True
                batch = contents.sample(batch_size, self._importance_exponent)
            yield batch

    def _stored(self, hook: MemoryHook, batch_size: int) -> Iterator[Arrays]:
        start, end = 0, _filled(hook.contents).added
        while True:
            with self._history.lock:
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


def _require_count(value: Any, what: str) -> None:
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise UserError(f"{what} is {value!r}. It must be a whole number of at least 1.")


def _checked_fields(fields: Mapping[str, Field], reserved: Tuple[str, ...]) -> Dict[str, Field]:
    example = 'such as {"matrix": Field((10,), "float32")}'
    if not isinstance(fields, Mapping) or not fields:
        raise UserError(f"Declare at least one field, {example}.")
    checked = {}
    for name, field in fields.items():
        if name in reserved or not _NAME.fullmatch(str(name)):
            raise UserError(
                f"A field cannot be called {name!r}. Use a letter, then letters, digits or _, "
                f"and none of: {', '.join(reserved)}."
            )
        try:
            shape, dtype = tuple(field.shape), np.dtype(getattr(field.dtype, "as_numpy_dtype", field.dtype))
            valid = dtype.kind in "biuf" and all(isinstance(n, (int, np.integer)) and n > 0 for n in shape)
        except (AttributeError, TypeError):
            valid = False
        if not valid:
            raise UserError(f"{name} is {field!r}. It needs a fixed shape and a type of number, {example}.")
        checked[name] = Field(tuple(map(int, shape)), dtype)
    return checked
