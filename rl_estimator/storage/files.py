"""Files that survive a kill or a power cut: whole, or not there."""

import contextlib
import json
import math
import os
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, Dict, Iterator, Tuple, Type

import numpy as np

from rl_estimator.errors import UserError, WriteError
from rl_estimator.system.ram import require_ram

TEMPORARY = ".partial"

# What reading a cut, overwritten or missing file can raise.
READ_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    EOFError,
    OverflowError,
    RuntimeError,  # zipfile, where a changed bit reads as encryption or an unknown compression.
    SyntaxError,  # NumPy parses an array's header as Python.
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedError(UserError):
    """Stored data is missing, or is not what was written."""


@contextlib.contextmanager
def writing_to(path: Path, also: Tuple[Type[Exception], ...] = ()) -> Iterator[None]:
    """Turns an OSError, or one of TensorFlow's errors in `also`, into a message."""
    failures: Tuple[Type[Exception], ...] = (OSError, *also)
    try:
        yield
    except failures as error:
        # TensorFlow gives the cause on the line before the op's name, which is in double brackets.
        text = str(getattr(error, "message", error)).partition("[[")[0]
        cause = getattr(error, "strerror", None) or text.strip().rpartition("\n")[2]
        raise WriteError(
            f"Cannot write to {path}: {cause}. Earlier checkpoints are intact. "
            "Free some space or fix the permissions, then run the same command again."
        ) from None


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(path.name + TEMPORARY)
    try:
        temporary.write_bytes(data)
        sync(temporary)
        os.replace(temporary, path)
    finally:
        if temporary.exists():
            temporary.unlink()
    sync(path.parent)


def checksum(path: Path) -> int:
    value = 0
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            value = zlib.crc32(block, value)
    return value


def json_checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def parse_json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_json(path: Path, most_bytes: int) -> Any:
    try:
        if not path.is_file():  # A pipe or a device might never end.
            raise ValueError("it is not a file" if path.exists() else "it is missing")
        if path.stat().st_size > most_bytes:
            raise ValueError(f"it is larger than the limit of {most_bytes:,} bytes")
        return parse_json(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DamagedError(f"{path} cannot be read ({getattr(error, 'strerror', None) or error}).") from None


@contextlib.contextmanager
def reading_record(path: Path, version: int, most_bytes: int, remedy: str) -> Iterator[Dict[str, Any]]:
    """A JSON file of ours. What the block finds missing from it, or of a wrong type, counts as damage."""
    try:
        stored = read_json(path, most_bytes)
        require_version(stored["format_version"], version, str(path))
        yield stored
    except DamagedError as error:
        raise DamagedError(f"{error} {remedy}") from None
    except UserError:  # A newer format.
        raise
    except (KeyError, TypeError, ValueError):
        raise DamagedError(f"{path} is damaged. {remedy}") from None


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[zipfile.ZipFile]:
    """An .npz file of ours. They are never compressed, so what they hold is no larger than they are."""
    if not path.is_file():
        raise ValueError("it is not a file" if path.exists() else "it is missing")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed")
        if sum(max(member.file_size, member.compress_size) for member in members) > path.stat().st_size:
            raise ValueError("it claims more data than it holds")
        yield archive


def read_array(archive: zipfile.ZipFile, name: str, most_bytes: float = math.inf) -> np.ndarray:
    """NumPy allocates whatever a header asks for, so that is held against the member's size first."""
    size = archive.getinfo(f"{name}.npy").file_size
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        needed = dtype.itemsize
        for length in shape:
            needed *= length
        if needed != size - member.tell() or needed > most_bytes:
            raise ValueError(f"{name} cannot have the shape {list(shape)}")
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def require_version(found: Any, supported: int, what: str) -> None:
    if not isinstance(found, int) or found < 1:
        raise DamagedError(f"{what} has no valid format version.")
    if found > supported:
        raise UserError(
            f"{what} has format version {found}, and this rl_estimator reads up to {supported}. "
            "Upgrade rl_estimator to open it."
        )


def save_state(path: Path, state: Any) -> None:
    """Writes nested dicts and lists of numbers, text and arrays as one .npz file, without pickle."""
    arrays: Dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{type(value)} is not plain data")
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"__array__": name}

    text = json.dumps(state, default=encode)
    with open(path, "wb") as file:
        np.savez(file, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_state(path: Path) -> Any:
    if path.is_file():
        require_ram(path.stat().st_size, f"Reading {path}", "Open it on a larger machine.")
    try:
        with open_arrays(path) as archive:
            names = [name[: -len(".npy")] for name in archive.namelist()]
            arrays = {name: read_array(archive, name) for name in names}
        return json.loads(
            arrays["json"].tobytes(),
            object_hook=lambda value: arrays[value["__array__"]] if "__array__" in value else value,
        )
    except READ_ERRORS as error:
        raise DamagedError(f"{path} cannot be read ({error}).") from None
