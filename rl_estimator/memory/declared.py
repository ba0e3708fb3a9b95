"""What the memories share whose fields a user declares, for a `model_fn` of their own."""

import json
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Mapping, Optional, Tuple

import numpy as np

from rl_estimator.errors import UserError, suggest
from rl_estimator.memory.base import INDEX, Contents, Memory, require_count
from rl_estimator.memory.record import History, RecordHook, hook_in_graph
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.files import DamagedError, require_version
from rl_estimator.storage.run_folder import PathLike, checked_path
from rl_estimator.storage.table import BOOKKEEPING_BYTES, Field, Table
from rl_estimator.system.compat import Tensor, tf
from rl_estimator.system.ram import require_ram

FORMAT_VERSION = 2
NOT_STORED = -1  # The index of experience that the caller brought.
INDEX_FIELD = {INDEX: Field((), np.dtype(np.int64))}
_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)

Feed = Tuple[Callable[[], Iterator[Arrays]], Mapping[str, Field]]  # Batches, and one row of them.


class DeclaredContents(Contents):
    """A record is JSON that names the table's parts. A checkpoint holds one, so the two commit together."""

    def __init__(self, fields: Mapping[str, Field], size: int) -> None:
        self.fields = fields
        self.table = Table(size, fields)
        self.record: Optional[bytes] = None  # The one last saved or loaded.
        self.trained = False  # Training has gone on since then, so these belong to no checkpoint.
        self.edited = False  # Written since then.

    def to_record(self, folder: Path) -> bytes:
        if self.record is None or self.trained or self.edited:
            folder.mkdir(parents=True, exist_ok=True)
            record = {"format_version": FORMAT_VERSION, "layout": self._layout(), **self.save(folder)}
            self.record, self.trained, self.edited = json.dumps(record).encode(), False, False
        return self.record

    def from_record(self, folder: Path, record: bytes) -> None:
        state = json.loads(record)
        require_version(state.get("format_version"), FORMAT_VERSION, f"The memory in {folder}")
        if state["layout"] != self._layout():
            raise UserError(
                f"The checkpoint's memory is {state['layout']}, and this one is {self._layout()}. "
                "Declare it as before, or use a new model_dir."
            )
        try:
            self.load(folder, state)
        except DamagedError as error:
            raise DamagedError(
                f"{error} This checkpoint's memory needs it. Restore the file, or use another checkpoint. "
                "A checkpoint from another folder needs a memory declared with that folder."
            ) from None
        self.record = record

    def _layout(self) -> str:
        fields = (f"{name} {field.dtype}{list(field.shape)}" for name, field in sorted(self.fields.items()))
        return f"{self.table.size} rows of {', '.join(fields)}"

    def save(self, folder: Path) -> Dict[str, Any]:
        return {"parts": self.table.save(folder)}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self.table.load(folder, state["parts"])

    def _gather(self, rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in self.table.columns.items()}


class DeclaredMemory(Memory):
    _RESERVED: Tuple[str, ...] = (INDEX,)

    def __init__(self, fields: Mapping[str, Field], size: int, model_dir: PathLike, name: str) -> None:
        super().__init__()
        require_count(size, "The memory's size")
        if not _NAME.fullmatch(str(name)):
            raise UserError(f"The memory's name is {name!r}. Use a letter, then letters, digits or _.")
        self._fields = _checked_fields(fields, self._RESERVED)
        self._writable = dict(self._fields)
        self._size = int(size)
        row_bytes = sum(field.nbytes for field in self._fields.values()) + BOOKKEEPING_BYTES
        require_ram(self._size * row_bytes, f"A memory of {size:,} rows", "Make it smaller.")
        self._history = History(checked_path(model_dir), name, self._make_empty, self._lock)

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

    @property
    def _contents(self) -> Any:
        return self._history.current

    def _make_empty(self) -> Any:
        raise NotImplementedError

    def _input_fn(
        self, feed: Callable[[RecordHook], Feed], labels: Optional[str], write: Optional[bool]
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
            hook = RecordHook(self._history, trains, trains if write is None else write, config)
            generate, row = feed(hook)
            if labels is not None and labels not in row and mode != tf.estimator.ModeKeys.PREDICT:
                raise UserError(
                    f"labels is {labels!r}, which is not among the features.{suggest(labels, row)}"
                )
            features = hook.features(generate, {n: Field((None, *f.shape), f.dtype) for n, f in row.items()})
            return features if labels is None else (features, features.pop(labels, None))

        return input_fn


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
