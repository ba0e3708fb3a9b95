"""Named arrays with one row an item, whose saves write only the rows that changed."""

import contextlib
import os
import re
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any, Dict, Iterator, List, Mapping, NamedTuple, Set, Tuple

import numpy as np

from rl_estimator.storage.files import READ_ERRORS, DamagedError, open_arrays, read_array, sync

BOOKKEEPING_BYTES = 50  # For each row: what was saved where, and at most a priority and its tree.
_ROWS = "__rows__"
_BLOCK_BYTES = 4 << 20
_NEVER_SAVED = -1


class Field(NamedTuple):
    """The shape and type of one item's value."""

    shape: Tuple[Any, ...] = ()
    dtype: Any = np.float32

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64)) * np.dtype(self.dtype).itemsize


class Table:
    """Rows start as zeros, and take memory only once they are written.

    On disk a table is a list of parts: .npz files of row numbers and their values, applied in order. A part
    is never changed, so checkpoints share them. It leaves the list when later parts cover all of its rows.
    """

    def __init__(self, size: int, fields: Mapping[str, Field]) -> None:
        self.size = size
        self.columns = {name: np.zeros((size, *field.shape), field.dtype) for name, field in fields.items()}
        self._changed = np.zeros(size, bool)
        self._part_of_row = np.full(size, _NEVER_SAVED, np.int32)
        self._parts: Dict[int, _Part] = {}

    def write(self, rows: Any, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.columns[name][rows] = value
        self._changed[rows] = True

    def save(self, folder: Path) -> List[str]:
        """Adds a part to `folder` if rows changed. Returns the names that `load` needs, already on disk."""
        self._retire_sparse_parts()
        rows = np.flatnonzero(self._changed)
        if len(rows):
            name = f"{uuid.uuid4().hex}.npz"
            folder.mkdir(exist_ok=True)
            try:
                self._write_part(folder / name, rows)
            except BaseException:
                with contextlib.suppress(OSError):  # Gives a full disk its space back.
                    (folder / name).unlink()
                raise
            sync(folder)
            self._adopt(name, rows)
            self._changed[rows] = False
        return [part.name for part in self._parts.values()]

    def load(self, folder: Path, names: List[str]) -> None:
        """Fills a new table. Raises DamagedError, after which the table must be thrown away."""
        for name in names:
            try:
                self._adopt(name, self._read_part(folder / name))
            except (*READ_ERRORS, IndexError) as error:
                raise DamagedError(f"{folder / name} cannot be read ({error}).") from None

    def _adopt(self, name: str, rows: np.ndarray) -> None:
        number = max(self._parts, default=-1) + 1
        for older, count in zip(*np.unique(self._part_of_row[rows], return_counts=True)):
            if older != _NEVER_SAVED:
                self._parts[older].live -= count
                if not self._parts[older].live:
                    del self._parts[older]
        self._part_of_row[rows] = number
        self._parts[number] = _Part(name, len(rows))

    def _retire_sparse_parts(self) -> None:
        """Scattered writes leave old parts mostly dead. Saving their last rows again bounds the disk used."""
        sparse = [number for number, part in self._parts.items() if 4 * part.live < part.stored]
        if sparse:
            self._changed |= np.isin(self._part_of_row, sparse)

    def _write_part(self, path: Path, rows: np.ndarray) -> None:
        with open(path, "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                with archive.open(f"{_ROWS}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, rows)
                for name, column in self.columns.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array_header_1_0(member, _header(column, rows))
                        for block in _blocks(column, rows):
                            member.write(column[block].tobytes())
            file.flush()
            os.fsync(file.fileno())

    def _read_part(self, path: Path) -> np.ndarray:
        with open_arrays(path) as archive:
            rows = read_array(archive, _ROWS, self.size * np.dtype(np.int64).itemsize)
            for name, column in self.columns.items():
                with archive.open(f"{name}.npy") as member:
                    _read_column(member, column, rows)
        return rows


class _Part:
    def __init__(self, name: str, rows: int) -> None:
        self.name = name
        self.stored = rows
        self.live = rows


def _header(column: np.ndarray, rows: np.ndarray) -> Dict[str, Any]:
    return {"descr": column.dtype.str, "fortran_order": False, "shape": (len(rows), *column.shape[1:])}


def _blocks(column: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """A few megabytes at a time, so that neither saving nor loading holds a second copy."""
    length = max(1, _BLOCK_BYTES // max(1, column[:1].nbytes))
    return (rows[start : start + length] for start in range(0, len(rows), length))


def _read_column(member: IO[bytes], column: np.ndarray, rows: np.ndarray) -> None:
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if shape != (len(rows), *column.shape[1:]) or dtype != column.dtype:
        raise ValueError(f"it holds {dtype}{list(shape[1:])}, not {column.dtype}{list(column.shape[1:])}")
    for block in _blocks(column, rows):
        data = member.read(len(block) * column[:1].nbytes)
        column[block] = np.frombuffer(data, dtype).reshape((len(block), *column.shape[1:]))
    if member.read(1):  # The archive checks its CRC only when the last byte is read.
        raise ValueError("it is longer than its header says")


def delete_parts(folder: Path, needed: Set[str]) -> None:
    """Deletes every other part in the folder, and nothing that is not a part."""
    for name in set(os.listdir(folder) if folder.is_dir() else []) - needed:
        if re.fullmatch(r"[0-9a-f]{32}\.npz", name):
            (folder / name).unlink()


def parts_in(state: Any) -> List[str]:
    """Every part that a saved state names, under keys called `parts`."""
    if not isinstance(state, dict):
        return []
    return [*state.get("parts", []), *(name for value in state.values() for name in parts_in(value))]
