"""The error that users can act on, and how messages word numbers and suggestions."""

import difflib
import json
import math
import traceback
from typing import Any, Iterable, Sequence


class UserError(ValueError):
    """Bad input or a bad state. The message names the cause and the remedy; commands print it alone."""


class WriteError(UserError):
    """The disk is full, or refuses. No setting is to blame."""


def exit_as_error(stop: SystemExit, who: str) -> UserError:
    """Let through, a `sys.exit()` in the user's code would end unfinished work, and most often with 0."""
    frames = traceback.extract_tb(stop.__traceback__)
    caller = next(frame for frame in reversed(frames) if "_sitebuiltins" not in frame.filename)
    code = "" if stop.code is None else repr(stop.code)
    return UserError(
        f"{who} called sys.exit({code}) at {caller.filename}, line {caller.lineno}, so the work was not "
        "finished. Remove that call, or mend what led to it."
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all if they are few."""
    by_lower_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.6)
    if close:
        return f" Did you mean {by_lower_case[close[0]]}?"
    if 0 < len(by_lower_case) <= 30:
        return f" Choose from: {', '.join(sorted(by_lower_case.values()))}."
    return ""


def number(value: float) -> str:
    """17,210, -163.9 or 0.0005: at least four digits where it has them, and no exponent in between."""
    if not value or not math.isfinite(value) or not 1e-9 <= abs(value) < 1e15:
        return f"{value + 0:.4g}"  # The sum drops the sign of -0.
    text = f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def with_interval(value: float, interval: Sequence[float]) -> str:
    low, high = interval
    return f"{number(value)} (95% interval {number(low)} to {number(high)})"


def as_text(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
