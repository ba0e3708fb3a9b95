"""SQL for the number in a cell's text, which may have a decimal comma, grouped thousands and a currency."""

from typing import Optional

SPACE = "' ' || chr(9) || chr(13) || chr(160) || chr(8239)"

# Not every code: PHP 7 and TRY 2 may be names.
_CURRENCY = (
    r"(?:[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|AUD|CAD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|kr\.?|zł|Kč)"
)
_GAP = r"[\s\x{a0}\x{202f}]*"
_SIGN = r"[-+\x{2212}]?"
_DIGITS = r"[.,]?\d[\d.,''\x{2019} \x{a0}\x{202f}]*"
_AMOUNT = "|".join(
    [
        rf"{_SIGN}{_GAP}{_CURRENCY}{_GAP}{_DIGITS}|{_CURRENCY}{_GAP}{_SIGN}{_DIGITS}|{_SIGN}{_DIGITS}{_CURRENCY}",
        # Accountants put a loss in brackets, and a dash for nothing.
        rf"\({_CURRENCY}{_GAP}{_DIGITS}\)|{_CURRENCY}{_GAP}\({_DIGITS}\)|\({_DIGITS}{_CURRENCY}?\)",
        rf"{_CURRENCY}{_GAP}-|-{_GAP}{_CURRENCY}",
    ]
)


def currency(text: str) -> str:
    """Empty if it has none."""
    return f"regexp_extract({text}, '{_CURRENCY}')"


def without_currency(cell: str) -> str:
    """The text as it is, unless it is an amount of money."""
    bare = rf"regexp_replace({cell}, '{_GAP}{_CURRENCY}{_GAP}|\)', '', 'g')"
    return f"""CASE WHEN NOT regexp_full_match({cell}, '{_GAP}(?:{_AMOUNT}){_GAP}') THEN {cell}
        ELSE regexp_replace(replace(trim({bare}, {SPACE}), '(', '-'), '^-$', '0') END"""


def number(cell: str, mark: Optional[str]) -> str:
    """Thousands may be set apart by spaces, apostrophes or the other mark."""
    tidy = f"replace(trim({cell}, {SPACE}), chr(8722), '-')"
    decimal, other = (",", ".") if mark == "comma" else (".", "," if mark else "")
    apart = rf"[{other} ''\x{{2019}}\x{{a0}}\x{{202f}}]"
    is_grouped = rf"regexp_full_match({tidy}, '[-+]?[1-9]\d{{0,2}}({apart}\d{{3}})+([{decimal}]\d+)?')"
    digits = f"CASE WHEN {is_grouped} THEN regexp_replace({tidy}, '{apart}', '', 'g') ELSE {tidy} END"

    def cast(text: str) -> str:
        # A point that is left in a number with decimal commas must not parse, and nor must 1_2.
        swapped = f"replace(replace({text}, '.', '?'), ',', '.')" if mark == "comma" else text
        return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({swapped} AS DOUBLE) END"

    return f"coalesce({cast(cell)}, {cast(digits)})"
