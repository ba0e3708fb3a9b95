"""What a table's column holds: numbers, flags or categories. A cell that is none of these is named."""

import re
from typing import Any, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.data.cells import Cells
from rl_estimator.errors import UserError
from rl_estimator.specs.labels import FLAGS, plain

MAX_CATEGORIES = 4096
FILL_IN = "Fill it in, or remove its episode."
_NOT_A_NUMBER = (
    "It must be a finite number, with the same decimal mark as the others and no unit. "
    "If the column holds categories, name it in data.categories."
)
_LIKE_A_NUMBER = re.compile(
    r"[-+(\u2212=\"]*\s*([$€£¥]|usd|eur)?[-\s]*\d[\d\s.,'/:-]*\s*([%$€£¥)\"]|usd|eur)?"
)
_LARGEST = float(np.finfo(np.float32).max)


class Words(NamedTuple):
    codes: np.ndarray
    labels: Tuple[Any, ...]


class Columns:
    """Gives the rows of `order`, in that order. Where `needed` is False, a cell may hold anything."""

    def __init__(
        self, cells: Cells, categories: Sequence[str] = (), order: Optional[np.ndarray] = None
    ) -> None:
        self.cells = cells
        self._categories = set(map(plain, categories))
        self._order = order

    def is_text(self, name: str, needed: Any = True, flags_too: bool = False) -> bool:
        """True if most of its cells are words."""
        if plain(name) in self._categories:
            return True
        is_number = ~np.isnan(self._ordered(self.cells.numbers(name)))
        if (is_number | np.logical_not(needed)).all():
            return False
        codes, count = self.cells.words(name)
        codes, words = self._ordered(codes), self.cells.word_list(MAX_CATEGORIES)
        is_word = np.array([not _is_numeric(word, flags_too) for word in words] + [False])
        filled = (codes >= 0) & needed
        if count > MAX_CATEGORIES:
            return is_word.mean() > 0.5 > is_number.mean()
        return 2 * np.count_nonzero(is_word[codes] & filled & ~is_number) > np.count_nonzero(filled)

    def numbers(self, name: str, needed: Any = True, remedy: str = _NOT_A_NUMBER) -> np.ndarray:
        """Flags count as 0 and 1, in a column that holds nothing else."""
        values = self._ordered(self.cells.numbers(name))
        is_bad = ~is_within(values, _LARGEST) & needed
        if is_bad.any() and np.isin(values[np.isfinite(values) & needed], (0, 1)).all():
            codes, _ = self.cells.words(name)
            flags = [FLAGS.get(plain(word), np.nan) for word in self.cells.word_list(MAX_CATEGORIES)]
            codes = np.minimum(self._ordered(codes), len(flags))
            values = np.where(is_bad, np.array([*flags, np.nan])[codes], values)
            is_bad = np.isnan(values) & needed
        self.require(~is_bad, name, remedy)
        if needed is not True:
            values[~needed] = values[needed.argmax()]
        return values

    def flags(self, name: str) -> np.ndarray:
        remedy = "It must be true or false, yes or no, or 1 or 0."
        values = self.numbers(name, remedy=remedy)
        self.require((values == 0) | (values == 1), name, remedy)
        return values == 1

    def words(self, name: str, needed: Any = True, known: Sequence[str] = ()) -> Words:
        """With `known`, the codes count those."""
        codes, count = self.cells.words(name)
        if count > MAX_CATEGORIES:
            raise UserError(
                f"The column {name} has {count:,} different words, and the limit is {MAX_CATEGORIES:,} "
                "categories. Leave it out, or merge the rare ones."
            )
        codes, words = self._ordered(codes), self.cells.word_list(count)
        self.require((codes >= 0) | np.logical_not(needed), name, FILL_IN)
        if needed is not True:
            codes[~needed] = codes[needed.argmax()]
        labels = known or [words[code] for code in np.flatnonzero(np.bincount(codes))]
        by_word = {plain(label): code for code, label in enumerate(labels)}
        codes = np.array([by_word.get(plain(word), -1) for word in words], np.int32)[codes]
        self.require((codes >= 0) | np.logical_not(needed), name, unknown_value(labels))
        return Words(np.maximum(codes, 0), tuple(labels))

    def require(self, holds: np.ndarray, name: str, remedy: str) -> None:
        if not holds.all():
            rows = np.flatnonzero(~holds)
            row = int((rows if self._order is None else self._order[rows]).min())
            raise self.cells.fault(name, row, remedy if self.cells.cell(name, row) else FILL_IN)

    def _ordered(self, values: np.ndarray) -> np.ndarray:
        return values if self._order is None else values[self._order]


def is_within(values: np.ndarray, most: float) -> np.ndarray:
    """NaN is not."""
    with np.errstate(invalid="ignore"):
        return np.abs(values) <= most


def unknown_value(labels: Sequence[Any]) -> str:
    shown = ", ".join(map(str, labels[:30]))[:500] + ", ..." * (len(labels) > 30)
    return f"The run knows only these values: {shown}. Mend it, or remove its episode."


def _is_numeric(word: str, flags_too: bool) -> bool:
    """An amount such as $12 or 5% is a number that is badly written, and must not pass for a category."""
    return bool(_LIKE_A_NUMBER.fullmatch(plain(word))) or (not flags_too and plain(word) in FLAGS)
