"""Files that survive a kill or a power cut: whole, or not there."""

import json
import os
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, Dict

import numpy as np

from rl_estimator.errors import UserError

TEMPORARY = ".partial"

# What reading a cut, overwritten or missing file can raise.
READ_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    EOFError,
    RuntimeError,  # zipfile, where a changed bit reads as encryption or an unknown compression.
    SyntaxError,  # NumPy parses an array's header as Python.
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedError(UserError):
    """Stored data is missing, or is not what was written."""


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
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return json.loads(
                arrays["json"].tobytes(),
                object_hook=lambda value: arrays[value["__array__"]] if "__array__" in value else value,
            )
    except READ_ERRORS as error:
        raise DamagedError(f"{path} cannot be read ({error}).") from None
