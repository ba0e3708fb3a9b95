"""A table's own words and columns, in place of the codes and vectors that networks take."""

import functools
import re
import unicodedata
from typing import Any, Collection, Dict, Mapping, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError, suggest

NUMBERS = (0,)  # The path of the vector of numbers, in an observation that also has words.
FLAGS = {
    **dict.fromkeys(("true", "yes", "t", "y", "on"), 1.0),
    **dict.fromkeys(("false", "no", "f", "n", "off"), 0.0),
}
OTHER = b"\xff"  # Stands for a rare or new category. It is no UTF-8, so it is no label.
_LONGEST_SYMBOL = 4  # Such as MBps. McDonald is a word.


def plain(word: str) -> str:
    """Names and words that differ only in this way are the same."""
    return unicodedata.normalize("NFC", " ".join(word.split()).lower())


def case_may_matter(spellings: Collection[str]) -> bool:
    """For spellings of one label. Leeds, leeds and LEEDS are one word, but mW may not be MW, nor u1A u1a."""
    if len({" ".join(text.split()) for text in spellings}) < 2:
        return False
    pieces = (piece for text in spellings for piece in (text, *re.findall(r"[^\W_]+", text)))
    codes = (piece for piece in pieces if len(piece) <= _LONGEST_SYMBOL or re.fullmatch(r"\w*\d\w*", piece))
    return any(map(_is_oddly_cased, codes)) or sum(map(_is_oddly_cased, set(spellings))) > 1


def _is_oddly_cased(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.capitalize(), text.title())


def codes_of(values: Any, labels: Sequence[Any], name: str, has_other: bool = False) -> np.ndarray:
    """The place of each value among `labels`, in the shape of `values`. "Other" comes after the last."""
    given, by_word = np.asarray(values, object), _codes_by_key(tuple(labels))
    unknown = len(labels) if has_other else -1

    def code_of(value: Any) -> int:
        code = by_word.get("" if has_other and is_missing(value) else label_key(value))
        if code is None or value is OTHER:
            return unknown
        return unknown if isinstance(value, str) and case_may_matter((value, str(labels[code]))) else code

    codes = np.array([code_of(value) for value in given.flat], np.int64)
    if (codes < 0).any():
        value = given.flat[codes.argmin()]
        hint = suggest(label_key(value)[:80], map(str, labels))
        raise UserError(f"{name} holds {value!r:.80}, which the log did not have.{hint}")
    return codes.reshape(given.shape)


@functools.lru_cache(maxsize=256)
def _codes_by_key(labels: Tuple[Any, ...]) -> Dict[str, int]:
    return {label_key(label): code for code, label in enumerate(labels)}


@functools.lru_cache(maxsize=256)
def usual_spellings(labels: Tuple[str, ...]) -> Dict[str, int]:
    """The code of each text that a graph, which compares bytes, takes for a label."""
    codes = {label: code for code, label in enumerate(labels)}
    for code, label in enumerate(labels):
        for text in (label.lower(), label.upper(), label.capitalize(), label.title()):
            if label_key(text) == label_key(label) and not case_may_matter((text, label)):
                codes.setdefault(text, code)
    return codes


def is_missing(value: Any) -> bool:
    """None, NaN, an empty text, or pandas' NA or NaT."""
    if isinstance(value, (float, np.floating)):
        return bool(np.isnan(value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def with_nan(values: Any) -> Any:
    """In place of each missing value."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values
    return _nan_if_missing(np.asarray(values, object))


_nan_if_missing = np.frompyfunc(lambda x: np.nan if is_missing(x) else x, 1, 1)


def key_of(name: str, row: Any) -> Any:
    """A row's own spelling of a column's name, or None unless it has just one."""
    if name in row:
        return name
    found = [key for key in row.keys() if plain(str(key)) == plain(name)]
    return found[0] if len(found) == 1 else None


def by_column(observation: Any, columns: Sequence[str]) -> Dict[str, Any]:
    """From a mapping, a row in the order of `columns`, or a batch of such rows."""
    if hasattr(observation, "keys"):
        keys = {name: key_of(name, observation) for name in columns}
        for name in (name for name in columns if keys[name] is None):
            raise UserError(f"The observation lacks {name}. Give these columns: {', '.join(columns)}.")
        return {name: observation[key] for name, key in keys.items()}
    rows = np.asarray(observation, object)
    if rows.ndim not in (1, 2) or rows.shape[-1] != len(columns):
        raise UserError(f"Give the observation as a mapping or a row of these columns: {', '.join(columns)}.")
    return {name: rows[..., index].tolist() for index, name in enumerate(columns)}


def vector(values: Mapping[str, Any]) -> np.ndarray:
    """Columns side by side. Flags may be words, as in the table."""
    columns = [np.asarray(value, object) for value in values.values()]
    if len({column.shape for column in columns}) > 1:
        raise UserError(f"The columns {', '.join(values)} must have one length.")
    numbers = [
        np.frompyfunc(functools.partial(_as_number, name), 1, 1)(x) for name, x in zip(values, columns)
    ]
    return np.stack([np.asarray(column, object) for column in numbers], axis=-1)


def _as_number(column: str, value: Any) -> Any:
    if not isinstance(value, str) or is_missing(value):
        return value
    if plain(value) not in FLAGS:
        raise UserError(
            f"{column} holds the text {value!r:.80}. Give a number, or use predict, which reads a table as "
            "training does."
        )
    return FLAGS[plain(value)]


def label_key(value: Any) -> str:
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        value = int(value)
    text = plain(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)  # A table may spell the category 1 as 1.0.
