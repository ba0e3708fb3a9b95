"""Imports that can fail, each with its remedy: extras, the user's `module:callable`, and NumPy."""

import importlib
import importlib.util
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from rl_estimator.errors import UserError, suggest


def install_hint(extra: str) -> str:
    if (Path(__file__).parents[2] / "setup.py").exists():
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


def drop_gym_notices() -> None:
    """Empties the lists of news that gym and gymnasium print when they are imported."""
    for package in filter(importlib.util.find_spec, ("gym_notices", "gymnasium_notices")):
        importlib.import_module(f"{package}.notices").notices.clear()


def import_callable(path: str, setting: str) -> Any:
    """Resolves `module:name`, with the current directory on the path."""
    module_name, _, name = path.partition(":")
    if not module_name or not name or module_name.startswith(".") or "/" in module_name:
        raise UserError(f"{setting} is {path!r}. Write module:callable, such as my_module:make.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    drop_gym_notices()  # The user's module may be the first to import gym.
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


def require_numpy_1() -> None:
    """Catches a NumPy that TensorFlow was not built for, before TensorFlow fails on it at length."""
    import numpy as np

    if not np.__version__.startswith("1."):
        raise UserError(
            f"NumPy {np.__version__} is installed, and this TensorFlow needs NumPy 1. Another package has "
            "probably upgraded it. Add its name to this command, so that pip finds a release that fits. "
            f'Go back with: {shlex.quote(sys.executable)} -m pip install "numpy<2"'
        )
