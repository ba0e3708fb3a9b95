"""What a table's column holds: numbers, flags or categories. A cell that is none of these is named."""

import re
import unicodedata
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.offline.cells import MISSING, Cells
from rl_estimator.offline.questions import ask
from rl_estimator.specs.labels import FLAGS, case_may_matter, label_key, plain

MAX_CATEGORIES = 4096
MAX_LEVELS = 50_000  # Of an observation's category. The rest are "other".
FILL_IN = "Fill it in, or remove its episode."
_NOT_A_NUMBER = (
    "It must be a finite number, with the same decimal mark as the others and no unit. "
    "Give a date as a number, such as its month, or the days since it. "
    "If the column holds categories, name it in data.categories."
)
_CURRENCY = (
    r"[a-z]{0,3}[$¢-¥\u20a0-\u20bf]|usd|eur|gbp|chf|jpy|cny|rmb|inr|aud|cad|nzd|sek|nok|dkk|pln|czk|huf|brl"
    r"|mxn|zar|krw|sgd|hkd|rub|try|aed|sar|ils|thb|idr|myr|php|ngn|(kr|fr|rs|rp|zł)\.?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_QUANTITY = re.compile(
    "|".join(
        [
            # With a sign, a currency or a unit. 4G and 2nd are names.
            rf"(?!\d[a-z]+$)[-+(\u2212=\"'<>~\s]*({_CURRENCY})?[-\s]*\.?\d[\d\s.,'/:-]*(\D{{1,12}}[23]?)?",
            r"\D{1,4} -?[\d.,']*\d[.,]\d\d",  # Cents, in any currency.
            rf"([a-z]+,? )?(\d+\w*[-/. ]*{_MONTH}|{_MONTH}[-/. ]+\d)[-\w\s/.,:+]*",  # A date.
            r".*\d:\d\d.*",  # A time.
        ]
    )
)
_SYMBOL = re.compile(r"[\W\d]*[^\W\d]{1,2}")  # Too short to be plainly one word: Mb and MB, or 5m and 5M.
_FEW_NUMBERS = 10  # So many different ones may be categories, beside labels.
_LARGEST = float(np.finfo(np.float32).max)
_SAMPLE_ROWS = 10_000
_FEWEST_ROWS, _LEAST_SHARE = 5, 0.01  # What has fewer rows, and a smaller share of them, is rare.


class Categories(NamedTuple):
    codes: np.ndarray
    labels: Tuple[Any, ...]


class Columns:
    """Gives the rows of `order`, in that order. Where `needed` is False, a cell may hold anything."""

    def __init__(self, cells: Cells, order: Optional[np.ndarray] = None) -> None:
        self.cells = cells
        self._order = order

    def is_named_categorical(self, name: str) -> bool:
        return plain(name) in map(plain, self.cells.data.categories)

    def is_categorical(self, name: str, needed: Any = True, flags_too: bool = False) -> bool:
        """True if it is mostly labels. 12%, 42 kg and NULL are numbers that are badly written, or missing."""
        if self.is_named_categorical(name):
            return True
        is_number = ~np.isnan(self.ordered(self.cells.numbers(name)))
        if (is_number | np.logical_not(needed)).all():
            return False
        codes, _ = self.cells.codes(name)
        codes, texts = self.ordered(codes), list(map(plain, self.cells.texts(MAX_CATEGORIES)))
        is_counted = (codes >= 0) & (codes < len(texts)) & needed
        counts = np.bincount(codes[is_counted], minlength=len(texts))
        counts[np.isin(texts, MISSING)] = 0
        is_quantity = np.array(
            [bool(_QUANTITY.fullmatch(text)) or (text in FLAGS and not flags_too) for text in texts], bool
        )
        is_quantity[codes[is_counted & is_number]] = True
        labels, quantities = counts[~is_quantity], counts[is_quantity]
        most_quantities = max(_FEW_NUMBERS, np.count_nonzero(labels))
        return labels.sum() > quantities.sum() and np.count_nonzero(quantities) <= most_quantities

    def numbers(
        self, name: str, needed: Any = True, remedy: str = _NOT_A_NUMBER, may_lack: bool = False
    ) -> np.ndarray:
        """Flags count as 0 and 1, in a column that holds nothing else. With `may_lack`, a gap is NaN."""
        values = self.ordered(self.cells.numbers(name))
        is_bad = ~is_within(values, _LARGEST) & needed
        if may_lack and is_bad.any():
            is_bad &= ~self.ordered(self.cells.is_missing(name))
        if is_bad.any() and np.isin(values[np.isfinite(values) & needed], (0, 1)).all():
            codes, _ = self.cells.codes(name)
            flags = [FLAGS.get(plain(text), np.nan) for text in self.cells.texts(MAX_CATEGORIES)]
            codes = np.minimum(self.ordered(codes), len(flags))
            values = np.where(is_bad, np.array([*flags, np.nan])[codes], values)
            is_bad &= np.isnan(values)
        self.require(~is_bad, name, remedy)
        currencies = self.cells.currencies(name)
        if len(currencies) > 1:
            (first, _), (_, row) = currencies
            remedy = f"Earlier rows are in {first}. Give all amounts in one currency, written alike."
            ask(self.cells.data, self.cells.fault(name, row, remedy))
        if needed is not True:
            values[~needed] = values[needed.argmax()]
        return values

    def flags(self, name: str, needed: Any = True) -> np.ndarray:
        remedy = "It must be true or false, yes or no, or 1 or 0."
        values = self.numbers(name, needed, remedy)
        self.require((values == 0) | (values == 1), name, remedy)
        return values == 1

    def categories(self, name: str, needed: Any = True, known: Sequence[str] = ()) -> Categories:
        """With `known`, the codes count those."""
        codes, count = self.cells.codes(name)
        if count > MAX_CATEGORIES:
            raise UserError(
                f"The column {name} has {count:,} different values, and the limit is {MAX_CATEGORIES:,} "
                "categories. Leave it out, or merge the rare ones."
            )
        codes, texts = self.ordered(codes), self._usual_texts(name, count)
        self.require((codes >= 0) | np.logical_not(needed), name, FILL_IN)
        if needed is not True:
            codes[~needed] = codes[needed.argmax()]
        self._ask_about_spellings(name, codes, texts, needed, known)
        seen = (texts[code] for code in np.flatnonzero(np.bincount(codes)))
        labels = known or list({label_key(text): text for text in seen}.values())
        by_key = {label_key(label): code for code, label in enumerate(labels)}
        codes = np.array([by_key.get(label_key(text), -1) for text in texts], np.int32)[codes]
        self.require((codes >= 0) | np.logical_not(needed), name, unknown_value(labels))
        return Categories(np.maximum(codes, 0), tuple(labels))

    def categories_or_other(self, name: str, known: Sequence[str] = ()) -> Categories:
        """The code after the last label's is for the rare, or for all but the `known`. Empty is a label."""
        codes, count = self.cells.codes(name)
        codes, texts = self.ordered(codes), [*self._usual_texts(name, count), ""]
        codes[codes < 0] = count
        keys = list(map(label_key, texts))
        labels = known or _common_labels(texts, keys, np.bincount(codes, minlength=len(texts)))
        by_key = {label_key(label): code for code, label in enumerate(labels)}
        places = np.array([by_key.get(key, len(labels)) for key in keys], np.int32)[codes]
        # Among many rare ones, some are always nearly alike.
        is_in_doubt = (codes < count) & ((places < len(labels)) | (count <= MAX_CATEGORIES and not known))
        self._ask_about_spellings(name, codes, texts, is_in_doubt, known)
        return Categories(places, tuple(labels))

    def _usual_texts(self, name: str, count: int) -> List[str]:
        merged = self.cells.spellings(name)
        return [merged.get(code, [text])[0] for code, text in enumerate(self.cells.texts(count))]

    def _ask_about_spellings(
        self, name: str, codes: np.ndarray, texts: List[str], needed: Any, known: Sequence[str]
    ) -> None:
        """`sun.` beside `sun` may be a slip, and `mW` beside `MW` may be none."""
        merged, labels = self.cells.spellings(name), {label_key(label): label for label in known}
        doubts = []
        firsts: Dict[str, str] = {}
        for code in np.flatnonzero(np.bincount(codes if needed is True else codes[needed])):
            text = texts[code]
            first = firsts.setdefault(plain(unicodedata.normalize("NFKC", text)).rstrip("."), text)
            if not known and label_key(first) != label_key(text):
                doubts.append(
                    (code, f"Other rows hold {first!r:.80}. Spell them alike, or more differently.")
                )
            spellings = sorted({text, *merged.get(code, ()), labels.get(label_key(text), text)})
            is_symbol = code in merged and _SYMBOL.fullmatch(text) and plain(text) not in (*FLAGS, "ok")
            if is_symbol or case_may_matter(spellings):
                remedy = (
                    f"Only letter case tells {spellings!r:.160} apart. Rename one if they differ. If they "
                    "are the same, spell them alike or set data.guess=true."
                )
                doubts.append((code, remedy))
        for code, remedy in doubts[:1]:
            ask(self.cells.data, self.cells.fault(name, self.first_row((codes == code) & needed), remedy))

    def ask_about_outliers(
        self, name: str, values: np.ndarray, share: float, widths: float, needed: Any = True
    ) -> None:
        """About up to `share` of the values, if a gap of so many `widths` of the rest sets them apart."""
        present = values[~np.isnan(values)]
        for sign in (1, -1):
            signed = sign * present
            low, high = np.quantile(signed[:: len(signed) // _SAMPLE_ROWS + 1], [share, 0.5])
            if signed.max() - high <= widths * (high - low):
                continue
            distinct, counts = np.unique(signed[signed >= low], return_counts=True)
            is_gap = np.diff(distinct) > widths * (distinct[:-1] - low)
            is_gap &= counts.sum() - counts.cumsum()[:-1] <= max(1, share * len(present))
            is_gap[:_FEW_NUMBERS] = False
            if is_gap.any():
                remedy = (
                    "That is far from all the usual values, and would squeeze them together. Mend it, or "
                    "remove its episode. If it is right, set data.guess=true."
                )
                with np.errstate(invalid="ignore"):
                    is_outlier = (sign * values > distinct[is_gap.argmax()]) & needed
                ask(self.cells.data, self.cells.fault(name, self.first_row(is_outlier), remedy))

    def require(self, holds: np.ndarray, name: str, remedy: str) -> None:
        if not holds.all():
            row = self.first_row(~holds)
            raise self.cells.fault(name, row, remedy if self.cells.cell(name, row) else FILL_IN)

    def first_row(self, chosen: np.ndarray) -> int:
        """In the files' own order."""
        rows = np.flatnonzero(chosen)
        return int((rows if self._order is None else self._order[rows]).min())

    def ordered(self, values: np.ndarray) -> np.ndarray:
        return values if self._order is None else values[self._order]


def is_rare(count: Any, rows: int) -> Any:
    """Too seldom in the log to learn anything of."""
    return count < min(_FEWEST_ROWS, _LEAST_SHARE * rows)


def _common_labels(texts: List[str], keys: List[str], counts: np.ndarray) -> List[str]:
    """In the order of `texts`. The commonest is one, however rare."""
    last_of = {key: code for code, key in enumerate(keys)}
    totals = np.bincount([last_of[key] for key in keys], counts)
    commonest = np.argsort(-totals, kind="stable")[:MAX_LEVELS]
    kept = commonest[: max(1, np.count_nonzero(~is_rare(totals, counts.sum())))]
    return [texts[code] for code in np.sort(kept)]


def is_within(values: np.ndarray, most: float) -> np.ndarray:
    """NaN is not."""
    with np.errstate(invalid="ignore"):
        return (values >= -most) & (values <= most)


def unknown_value(labels: Sequence[Any]) -> str:
    shown = ", ".join(map(str, labels[:30]))[:500] + (", ..." if len(labels) > 30 else "")
    return f"The run knows only these values: {shown}. Mend it, or remove its episode."
