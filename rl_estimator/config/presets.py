"""The presets that come with the package."""

import os
from pathlib import Path
from typing import Dict, Optional, Union

from rl_estimator.errors import UserError, suggest

_PACKAGE = Path(__file__).resolve().parent.parent


def presets() -> Dict[str, Path]:
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def find_config(source: Union[str, Path]) -> Path:
    """A file, or else the preset of that name."""
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) and not path.is_dir():  # A pipe will do.
        return path
    known = presets()
    if str(source) in known:
        return known[str(source)]
    raise UserError(f"{source} is neither a config file nor a preset.{suggest(path.stem, known)}")


def preset_name(path: Path) -> Optional[str]:
    """None for a file of the user's own."""
    return path.stem if path.resolve().parent == _folder() else None


def _folder() -> Path:
    installed = _PACKAGE / "presets"
    return installed if installed.is_dir() else _PACKAGE.parent / "configs"
