"""The error that users can act on, and helpers that word it."""

import difflib
import importlib
import os
import sys
import traceback
from pathlib import Path
from typing import Any, Iterable


class UserError(ValueError):
    """Bad input or a bad state. The message names the cause and the remedy; commands print it alone."""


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


def install_hint(extra: str) -> str:
    if (Path(__file__).parent.parent / "setup.py").exists():
        return f'Install it from your clone of rl_estimator with: pip install ".[{extra}]"'
    # pip keeps the installed package, and adds the extra's requirements.
    return f'Install it into this environment with: pip install "rl_estimator[{extra}]"'


def import_extra(module: str, extra: str) -> Any:
    """Imports an optional dependency, or says which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module}, which did not import ({error}). {install_hint(extra)}"
        ) from None


def import_callable(path: str, setting: str) -> Any:
    """Resolves `module:name`, with the current directory on the path."""
    module_name, _, name = path.partition(":")
    if not module_name or not name or module_name.startswith(".") or "/" in module_name:
        raise UserError(f"{setting} is {path!r}. Write module:callable, such as my_module:make.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there and one of its own imports failed: its traceback says which.
        raise UserError(
            f"{setting}: there is no module {module_name!r}. Run from the folder that holds it, "
            "or put that folder on PYTHONPATH, and leave out '.py'."
        ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            public = [option for option in dir(found) if not option.startswith("_")]
            raise UserError(f"{setting}: {module_name} has no {name!r}.{suggest(part, public)}")
        found = getattr(found, part)
    if not callable(found):
        raise UserError(f"{setting}: {path} is a {type(found).__name__}. Name a function that makes one.")
    return found


def require_memory(needed_bytes: float, what: str, remedy: str) -> None:
    """Refuses an allocation that this machine, or its container, could not hold."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            with open(path) as limit:
                available = min(available, int(limit.read()))
        except (OSError, ValueError):
            continue
    if needed_bytes > 0.9 * available:
        raise UserError(
            f"{what} would need about {needed_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )
