"""The error that users can act on, and helpers that word it."""

import difflib
import traceback
from typing import Iterable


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
