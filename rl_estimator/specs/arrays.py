"""Checked copies of what users and environments hand over."""

from typing import Any, Dict

import numpy as np

from rl_estimator.errors import UserError

Arrays = Dict[str, np.ndarray]


def to_array(value: Any, dtype: Any, name: str, takes_nan: bool = False) -> np.ndarray:
    """A copy in `dtype`. Any type will do for the value, so long as it survives the change."""
    dtype = np.dtype(dtype)
    try:
        given = np.asarray(value)
        if given.dtype.kind == "O":  # Such as a row of a pandas table with mixed columns.
            given = np.asarray(given.tolist())
    except ValueError:
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        raise UserError(f"{name} is {value!r:.80}, which is not an array of numbers.")
    if given.dtype == dtype and dtype.kind != "f":
        return given.copy()
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(dtype)
        kept = np.isfinite(array.astype(np.float32)) if dtype.kind == "f" else array == given
    if takes_nan:
        kept |= np.isnan(array)
    if not kept.all():
        position = tuple(int(index) for index in np.argwhere(~np.atleast_1d(kept))[0])
        place = f"{name}{list(position)}" if given.ndim else name
        bad = np.atleast_1d(given)[position]
        if dtype.kind == "f":
            raise UserError(f"{place} is {bad}. It must be finite, and within float32's range.")
        raise UserError(f"{place} is {bad}, which the declared type {dtype} cannot hold.")
    return array


def row_count(arrays: Arrays) -> int:
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) != 1 or not all(counts.values()):
        raise UserError(f"The arrays must have one length of at least 1, and have {counts}.")
    return max(counts.values())
