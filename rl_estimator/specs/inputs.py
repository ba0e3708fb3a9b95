"""The arrays of an observation, and their names."""

import collections
import re
from dataclasses import dataclass, field
from typing import Any, Dict, List, Sequence, Tuple, Union

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs.arrays import to_array
from rl_estimator.specs.labels import codes_of, usual_spellings, with_nan

ACTION_MASK = "action_mask"
MOST_ONE_HOT = 100  # A table's category with more labels is embedded.

Path = Tuple[Union[str, int], ...]  # The keys that lead to a part inside a Dict or Tuple.


@dataclass(frozen=True)
class Input:
    """One array of an observation: an input of the export, and a column of replay."""

    name: str
    kind: str  # box, image, categorical, binary, unscaled or mask
    shape: Tuple[int, ...]
    dtype: str
    path: Path = ()
    sizes: Tuple[int, ...] = ()  # Categorical: how many values each element takes.
    start: Tuple[int, ...] = ()  # Categorical: the lowest of them.
    scale: float = 1.0  # Image: its brightest value.
    labels: Tuple[str, ...] = ()  # A table's category: the word for each code. `convert` takes the words.
    other: bool = False  # It has one more code, the last, for every word that is rare or new.
    # What a log taught about the unknown. The spaces are the same without it, so it is not compared.
    # A vector: the value that stands in for each element that is NaN. A category whose log had too few rows
    # of "other" to learn from: each label's share, in which mixture "other" is encoded.
    fill: Tuple[float, ...] = field(default=(), compare=False)
    gaps: Tuple[int, ...] = field(default=(), compare=False)  # The elements that get a flag when missing.
    log_units: Tuple[float, ...] = field(default=(), compare=False)  # For `on_log_scale`, or 0 for none.

    @property
    def takes_missing(self) -> bool:
        return bool(self.fill) and not self.sizes

    @property
    def is_embedded(self) -> bool:
        return self.other and self.sizes[0] - 1 > MOST_ONE_HOT

    @property
    def spellings(self) -> Dict[str, int]:
        """The code of each text that a SavedModel and the server take for a label."""
        if self.other and not self.is_embedded:
            return usual_spellings(self.labels)
        return dict(zip(self.labels, range(len(self.labels))))

    def filled(self, batch: np.ndarray) -> np.ndarray:
        """As the encoder has it before it standardises: no NaN, and after the elements the flags."""
        if not self.takes_missing:
            return batch
        is_missing = np.isnan(batch)
        values = np.where(is_missing, np.array(self.fill, batch.dtype), batch)
        for index in np.flatnonzero(self.log_units):
            values[..., index] = on_log_scale(values[..., index].astype(np.float64), self.log_units[index])
        return np.concatenate([values, is_missing[..., list(self.gaps)]], axis=-1)

    def convert(self, value: Any, batched: bool = False) -> np.ndarray:
        """A checked copy of one value, or of a batch of them."""
        if self.labels:
            value = codes_of(value, self.labels, self.name, self.other)
        elif self.takes_missing:
            value = with_nan(value)
        if self.kind == "box" and not batched and type(value) is np.ndarray and value.dtype == self.dtype:
            if value.shape == self.shape and float(np.vdot(value, value)) < 1e30:
                return value.copy()
        elif (
            self.kind == "categorical"
            and not (batched or self.shape)
            and type(value) in (int, bool, np.int64)
        ):
            if 0 <= value - self.start[0] < self.sizes[0]:
                return np.array(value, self.dtype)
        array = to_array(value, self.dtype, self.name, self.takes_missing)
        shape = (array.shape[:1] or (1,)) + self.shape if batched else self.shape
        if array.shape != shape:
            # A bare number for shape (1,), or a column for a row, holds the same values in the same order.
            if batched or [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
                wanted = ["batch", *self.shape] if batched else list(self.shape)
                raise UserError(f"{self.name} has shape {list(array.shape)}. It must be {wanted}.")
            array = array.reshape(shape)
        if self.sizes:
            offsets = array.reshape(-1, len(self.sizes)) - self.start
            outside = (offsets < 0) | (offsets >= self.sizes)
            if outside.any():
                row, column = np.argwhere(outside)[0]
                low, size = self.start[column], self.sizes[column]
                raise UserError(
                    f"{self.name} holds {offsets[row, column] + low}, "
                    f"outside its range {low} to {low + size - 1}."
                )
        elif self.kind == "binary" and ((array != 0) & (array != 1)).any():
            raise UserError(f"{self.name} holds {array[(array != 0) & (array != 1)][0]}. It must be 0 or 1.")
        return array

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            try:
                observation = observation[key]
            except (KeyError, IndexError, TypeError):
                raise UserError(
                    f"The observation has no part {key!r} in its {type(observation).__name__}, and "
                    f"{self.name} needs that. Give it the structure of the observation space."
                ) from None
        return observation


def on_log_scale(values: np.ndarray, unit: float) -> np.ndarray:
    """Linear within a unit of 0, and logarithmic beyond it on either side."""
    return np.sign(values) * np.log1p(np.abs(values) / unit)


def dotted(path: Path) -> str:
    """How a setting names a part, or an observation that has none."""
    return ".".join(map(str, path)) or "observation"


def part_names(prefix: str, paths: Sequence[Path]) -> List[str]:
    """Names that tensors may have. Other characters become `_`, or their code where that would be unclear."""

    def name(path: Path, replacement: Any) -> str:
        return re.sub(r"[^A-Za-z0-9_]", replacement, "_".join([prefix, *map(str, path)]))

    counts = collections.Counter(name(path, "_") for path in paths)
    names = [
        name(path, "_" if counts[name(path, "_")] == 1 else lambda found: f"u{ord(found[0]):04x}")
        for path in paths
    ]
    for shared, count in collections.Counter(names).items():
        if count > 1:
            keys = " and ".join(str(list(path)) for path, own in zip(paths, names) if own == shared)
            raise UserError(f"The {prefix}'s parts {keys} would share the name {shared}. Rename one.")
    return names
