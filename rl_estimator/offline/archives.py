"""Reads an .npz archive that may be damaged or far larger than it looks."""

import contextlib
import functools
import io
import operator
import warnings
import zipfile
from pathlib import Path
from typing import IO, Iterator, NamedTuple, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.storage.files import READ_ERRORS

MAX_HEADER_BYTES = 4096
_BLOCK_BYTES = 1 << 20
_BEST_DEFLATE_RATIO = 1032
# By version of the .npy format: the bytes that give the header's length, and its parser.
_HEADER_FORMS = {
    (1, 0): (2, np.lib.format.read_array_header_1_0),
    (2, 0): (4, np.lib.format.read_array_header_2_0),
    (3, 0): (4, np.lib.format.read_array_header_2_0),  # The same, but for the names of a record's fields.
}


class Header(NamedTuple):
    shape: Tuple[int, ...]
    by_column: bool
    dtype: np.dtype

    @property
    def size(self) -> int:
        return functools.reduce(operator.mul, self.shape, 1)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Archive:
    """An .npz archive whose arrays state their shape and type before any of their data is read."""

    def __init__(self, path: Path) -> None:
        with _reading("It is missing, cut short or damaged"):
            self._bytes = path.stat().st_size
            if not path.is_file():  # Opening a pipe would wait for a writer.
                raise UserError("It is not a regular file.")
            self._zip = zipfile.ZipFile(path)
        self._members = {
            member.filename[:-4] if member.filename.endswith(".npy") else member.filename: member
            for member in self._zip.infolist()
        }
        self.names = sorted(self._members)

    def close(self) -> None:
        self._zip.close()

    def header(self, name: str) -> Header:
        with self._open(name) as (header, _):
            return header

    def read(self, name: str) -> np.ndarray:
        with self._open(name) as (header, file):
            values = np.frombuffer(file.read(header.nbytes), header.dtype)
            return values.reshape(header.shape, order="F" if header.by_column else "C")

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        """The rows of an array that has values, a few at a time. One stored by column is read whole."""
        with self._open(name) as (header, file):
            rows, row_bytes = header.shape[0], header.nbytes // header.shape[0]
            step = max(1, _BLOCK_BYTES // row_bytes)
            whole = self.read(name) if header.by_column else None
            for start in range(0, rows, step):
                count = min(step, rows - start)
                if whole is None:
                    values = np.frombuffer(file.read(count * row_bytes), header.dtype)
                    yield values.reshape(count, *header.shape[1:])
                else:
                    yield whole[start : start + count]

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[Tuple[Header, IO[bytes]]]:
        member = self._members[name]
        with _reading(f"{name} cannot be read"):
            # zipfile expands the other kinds without a bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is compressed in a way that np.savez_compressed does not use")
            if member.file_size > _BEST_DEFLATE_RATIO * min(member.compress_size, self._bytes):
                raise ValueError("the archive gives it more bytes than the file can hold")
            with self._zip.open(member) as file:
                header = _read_header(file)
                stored = member.file_size - file.tell()
                if header.nbytes != stored or min(header.shape, default=0) < 0:
                    raise ValueError(
                        f"{stored:,} bytes are stored, which do not make shape {list(header.shape)!s:.80} "
                        f"of {header.dtype!s:.80}"
                    )
                yield header, file


def _read_header(file: IO[bytes]) -> Header:
    version = np.lib.format.read_magic(file)
    if version not in _HEADER_FORMS:
        raise ValueError(f"its .npy version, {version}, is unknown")
    width, parse = _HEADER_FORMS[version]
    prefix = file.read(width)
    length = int.from_bytes(prefix, "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header is longer than the limit of {MAX_HEADER_BYTES:,} bytes")
    text = io.BytesIO(prefix + file.read(length))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape, by_column, dtype = parse(text)
    except Exception:  # NumPy evaluates it as a Python literal, and lets through whatever that raises.
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    return Header(tuple(map(int, shape)), by_column, dtype)


@contextlib.contextmanager
def _reading(problem: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (*READ_ERRORS, OverflowError) as error:  # The last from an offset that no file can have.
        raise UserError(f"{problem}: {error!s:.300}.") from None
