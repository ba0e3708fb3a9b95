"""`predict`: a table in, and the same table with a policy's decisions out."""

import collections
import itertools
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, Optional, Sequence, Union

import numpy as np

from rl_estimator.config.loading import checked_settings, load_config
from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError, suggest
from rl_estimator.offline.cells import Cells, open_tables
from rl_estimator.offline.log_files import files_of, is_table
from rl_estimator.offline.table_writers import checked_output, require_room, write_table
from rl_estimator.policies.policy import Policy
from rl_estimator.policies.table_decisions import Decider
from rl_estimator.runs.policy_loader import load_policy
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.labels import plain
from rl_estimator.storage.run_folder import PathLike

MOST_ROWS_A_WINDOW = 1 << 17
_CELLS_A_WINDOW = 1 << 21
_SQL_TYPES = {"U": "VARCHAR", "f": "DOUBLE", "b": "BOOLEAN", "i": "BIGINT", "u": "BIGINT"}


def predict(
    policy: Union[Policy, PathLike],
    data: Any,
    out: PathLike,
    overrides: Optional[Mapping[str, Any]] = None,
    outputs: Sequence[str] = (),
) -> Dict[str, Any]:
    """Writes each row of a table to the file `out`, with the policy's decision, in the same order.

    `policy` is a Policy, or what `load_policy` takes. `data` is a path, a pandas DataFrame or an Arrow table.
    `overrides`, such as `{"data.episode": "customer"}`, say how to read it, if not as in training.
    `outputs` name more of the policy's outputs to write. It returns `rows`, the new `columns`, and counts:
    of the `decisions` that are choices, and by column of the cells that were `other` or `missing`.
    """
    files = files_of(data, DataConfig())
    if not all(map(is_table, files)):
        raise UserError(f"{data} is not a table. Give CSV, .xlsx or Parquet.")
    path = checked_output(out, files)
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    reading, names = _reading(policy, overrides or {}), _output_names(policy, outputs)
    with open_tables(files, reading.observation, reading) as cells, tempfile.TemporaryDirectory() as scratch:
        _require_same_columns(cells)
        decider, count = Decider(policy, cells, names), cells.starts[-1]
        require_room(path, count)
        columns = _NewColumns(policy, reading, names, cells.files[0].names)
        size = max(
            1, min(MOST_ROWS_A_WINDOW, _CELLS_A_WINDOW // (len(reading.observation) + len(columns.types)))
        )
        shelf = _Shelf(Path(scratch), size)
        for window in cells.windows(size, decider.episode, bool(policy.state_size and reading.time)):
            shelf.put(window.places, columns.of(decider.decide(window)))
        write_table(path, cells, columns.types, _side_by_side(cells, shelf.rows(count)))
    return {
        "rows": count,
        "columns": list(columns.types),
        "decisions": {name: dict(counts.most_common()) for name, counts in columns.counts.items()},
        "other": {name: n for name, n in decider.other.items() if n},
        "missing": {name: n for name, n in decider.missing.items() if n},
    }


class _NewColumns:
    """A column for each element of each output. None has the name of one of the table's own."""

    def __init__(
        self, policy: Policy, data: DataConfig, outputs: Sequence[str], taken: Sequence[str]
    ) -> None:
        actions = policy.spec.actions
        spaces = {part.name: part.space for part in actions.parts}
        sizes = {name: len(space.sizes or space.low) for name, space in spaces.items()}
        own = [
            f"{name}_{i}"[len("action_") :] if size > 1 else name[len("action_") :]
            for name, size in sizes.items()
            for i in range(size)
        ]
        own = data.action if len(data.action) == len(own) else own
        names = [f"decision_{name}" for name in own] if len(own) > 1 else ["decision"]
        kinds = [
            np.dtype(str if x.dtype == "string" else x.dtype).kind
            for name, x in spaces.items()
            for _ in range(sizes[name])
        ]
        is_choice = [bool(space.sizes) for name, space in spaces.items() for _ in range(sizes[name])]
        for name in (name for name in outputs if name not in spaces):
            shape = policy.description["outputs"][name]["shape"][1:]
            if -1 in shape:
                raise UserError(f"{name} has an entry for each item, and cannot be written. Leave it out.")
            size = int(np.prod(shape))
            is_by_choice = (
                name in ("q_values", "probabilities") and len(own) == 1 and size == len(actions.choices)
            )
            names += (
                [f"{name}_{x}" for x in (actions.choices if is_by_choice else range(size))]
                if shape
                else [name]
            )
        used = set(map(plain, taken))
        endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        ending = next(end for end in endings if used.isdisjoint(plain(name + end) for name in names))
        kinds += ["f"] * (len(names) - len(kinds))
        self.types = {name + ending: _SQL_TYPES[kind] for name, kind in zip(names, kinds)}
        self.counts: Dict[str, Any] = {
            name: collections.Counter() for name in itertools.compress(self.types, is_choice)
        }

    def of(self, outputs: Arrays) -> List[np.ndarray]:
        columns = [column for x in outputs.values() for column in x.reshape(len(x), -1).T]
        for name, column in zip(self.types, columns):
            if name in self.counts:
                self.counts[name].update(_values(column))
        return columns


class _Shelf:
    """Keeps decisions on disk, a file for each block of rows, to give them back in the table's order."""

    def __init__(self, folder: Path, block_rows: int) -> None:
        self._folder, self._block_rows = folder, block_rows
        self._dtype: Any = None

    def put(self, places: np.ndarray, columns: List[np.ndarray]) -> None:
        records = np.rec.fromarrays([places, *columns], dtype=self._dtype)[np.argsort(places, kind="stable")]
        self._dtype, blocks = records.dtype, records["f0"] // self._block_rows
        for piece in np.split(records, np.flatnonzero(np.diff(blocks)) + 1):
            with (self._folder / str(piece["f0"][0] // self._block_rows)).open("ab") as file:
                file.write(piece.tobytes())

    def rows(self, count: int) -> Iterator[Sequence[Any]]:
        for block in range(-(-count // self._block_rows)):
            records = np.fromfile(str(self._folder / str(block)), self._dtype)
            records = records[np.argsort(records["f0"], kind="stable")]
            yield from zip(*(_values(records[name]) for name in self._dtype.names[1:]))


def _values(column: np.ndarray) -> List[Any]:
    """A float32's 9.99 stays 9.99."""
    if column.dtype != np.float32:
        return column.tolist()
    distinct, places = np.unique(column, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[places].tolist()


def _side_by_side(cells: Cells, decisions: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    rows = itertools.chain.from_iterable(file.rows() for file in cells.files)
    for row, own in itertools.zip_longest(rows, decisions):
        if row is None or own is None:
            raise UserError(f"{cells.reading} changed while it was read. Run the command again.")
        yield (*row, *own)


def _reading(policy: Policy, overrides: Mapping[str, Any]) -> DataConfig:
    for key in checked_settings(overrides):
        if not key.startswith("data."):
            raise UserError(
                f"{key} cannot be set here. Only the data keys can, which say how to read the table."
            )
    stored = policy.description.get("config", {}).get("data", {})
    stored = {
        **stored,
        "files": [],
        "sheet": None,
        "observation": stored.get("observation") or policy.spec.columns,
    }
    data = load_config({"data": stored}, overrides).data
    if not data.observation:
        sizes = (f"{int(np.prod(field.shape))} for {field.name}" for field in policy.spec.inputs)
        raise UserError(
            "This policy did not learn from a table. Name the columns that hold its observation, with "
            f"--set='data.observation=[NAME, ...]'. It needs, in this order: {', '.join(sizes):.500}."
        )
    return data


def _output_names(policy: Policy, more: Sequence[str]) -> List[str]:
    known = [name for name in policy.output_names if name != "next_state"]
    more = [more] if isinstance(more, str) else more
    for name in more:
        if name not in known:
            hint = suggest(name, known) or f" It has: {', '.join(known):.300}."
            raise UserError(f"{name} is not an output of this policy that can be written.{hint}")
    return list(dict.fromkeys([*(part.name for part in policy.spec.actions.parts), *more]))


def _require_same_columns(cells: Cells) -> None:
    first = cells.files[0]
    for file in cells.files:
        if file.names != first.names:
            raise UserError(f"{file.path} has other columns than {first.path}. Score each file by itself.")
