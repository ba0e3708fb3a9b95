"""Finds the library, gym or gymnasium, in whose registry an id means what the user meant."""

import difflib
import importlib
import importlib.util
import inspect
import sys
import warnings
from typing import Any, List, Tuple

from rl_estimator.errors import UserError
from rl_estimator.system.importing import drop_gym_notices

LIBRARIES = ("gym", "gymnasium")


def import_gym(name: str = "gym") -> Any:
    """Imports gym or gymnasium without its notices."""
    drop_gym_notices()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module(name)


def libraries_with(name: str, module: str = "") -> List[Any]:
    """Those that know the id, the likeliest first. `module` has been imported, and may have registered it."""
    package = _package(module)
    if package in LIBRARIES:
        names = [package]
    elif module or name in import_gym().envs.registry:  # Nothing is registered with a library never imported.
        names = [library for library in LIBRARIES if library in sys.modules]
    else:
        names = list(filter(importlib.util.find_spec, LIBRARIES))
    found = [library for library in map(import_gym, names) if name in library.envs.registry]
    return sorted(found, key=lambda library: _signs(library, name, package), reverse=True)


def library_of(name: str, module: str = "") -> Any:
    for library in libraries_with(name, module):
        return library
    names = [module] if module in LIBRARIES else [library for library in LIBRARIES if library in sys.modules]
    known = {known.lower(): known for library in map(import_gym, names) for known in library.envs.registry}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.75)
    hint = f" Did you mean {known[close[0]]}?" if close else ""
    if module:
        raise UserError(f"Importing {module} did not register {name}.{hint}")
    raise UserError(
        f"{name} is not a registered environment.{hint} If a package registers it, write --env=PACKAGE:ID, "
        "such as highway_env:parking-v0. For your own, use --env=module:callable."
    )


def _package(module: Any) -> str:
    return str(module).partition(":")[0].partition(".")[0]


def _home(value: Any) -> str:
    if inspect.ismodule(value):
        return _package(value.__name__)
    return _package(value.__module__) if inspect.isclass(value) or inspect.isfunction(value) else ""


def _signs(library: Any, name: str, package: str) -> Tuple[bool, ...]:
    """That this entry is the package's own, the strongest first."""
    entry = library.envs.registry[name].entry_point
    home = _package(entry) if isinstance(entry, str) else _home(entry)
    modules = [module for path, module in list(sys.modules.items()) if module and _package(path) == package]
    is_used = any(
        _home(value) == library.__name__ for module in modules for value in list(vars(module).values())
    )
    return bool(package) and home == package, home != library.__name__, is_used
