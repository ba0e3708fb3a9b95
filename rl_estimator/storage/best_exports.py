"""What a run has published through `checkpoint.export_best_to`, and where.

The export folder cannot tell that: its owner may have deleted a version, to go back to an earlier one.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any, Dict, Optional

from rl_estimator.errors import UserError
from rl_estimator.storage.files import DamagedError, read_json, require_version, write_atomically, writing_to
from rl_estimator.storage.run_folder import BEST_EXPORTS, checked_path

FORMAT_VERSION = 1
_MOST_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class BestExports:
    """`setting` keeps the meaning that it first had, whichever directory a resume starts from."""

    def __init__(self, run: Path, setting: str, anew: bool = False) -> None:
        self._run, self._setting = run, setting
        self._path = run / BEST_EXPORTS
        self._stored = stored = None if anew else self._read()
        self.folder = checked_path(setting)
        self.newest: Optional[Dict[str, Any]] = None  # The `env_steps` and `return_mean` last published.
        if stored:
            places = [Path(stored["folder"]), (run / stored["from_run"]).resolve()]
            if stored["setting"] == setting and _is_relative(setting):
                self.folder = self._find(*places)
            if self.folder in places:
                self.newest = stored["newest"]

    @property
    def was_recorded(self) -> bool:
        return self._stored is not None

    def record(self, evaluation: Optional[Dict[str, Any]]) -> None:
        self.newest = evaluation and {key: evaluation[key] for key in ("env_steps", "return_mean")}
        stored = {
            "format_version": FORMAT_VERSION,
            "setting": self._setting,
            "folder": str(self.folder),
            "from_run": os.path.relpath(self.folder, self._run),
            "newest": self.newest,
        }
        if stored != self._stored:
            with writing_to(self._run):
                write_atomically(self._path, json.dumps(stored).encode())
            self._stored = stored

    def _find(self, recorded: Path, beside_run: Path) -> Path:
        """The two differ once the run has moved, with its exports or without."""
        if recorded == beside_run or beside_run.is_dir():
            return beside_run
        if recorded.is_dir():
            return recorded
        raise UserError(
            f"This run has moved, and {recorded}, where it exported its best, is gone. "
            "Give the folder's full path with --set=checkpoint.export_best_to=DIR."
        )

    def _read(self) -> Optional[Dict[str, Any]]:
        if not self._path.exists():
            return None
        try:
            stored = read_json(self._path, _MOST_BYTES)
            require_version(stored["format_version"], FORMAT_VERSION, str(self._path))
            newest = stored["newest"]
            numbers = [] if newest is None else [newest["env_steps"], newest["return_mean"]]
            texts = [stored[key] for key in ("setting", "folder", "from_run")]
            if all(isinstance(n, (int, float)) for n in numbers) and all(isinstance(t, str) for t in texts):
                return stored
        except (DamagedError, KeyError, TypeError):
            pass
        logger.warning("%s is damaged, and is written anew.", self._path)
        return None


def exported_to(manifest: Optional[Dict[str, Any]]) -> Optional[str]:
    """The setting under which a checkpoint's run has exported, if it has."""
    return manifest["config"]["checkpoint"].get("export_best_to") if manifest and manifest["best"] else None


def require_findable(setting: str, folder: Path) -> None:
    """For a run that has exported and has no record of where, such as those of release 0.1.0."""
    if _is_relative(setting) and not folder.is_dir():
        raise UserError(
            f"This run exported its best to {setting}, and from here that is {folder}, which does not exist. "
            "Give the folder's full path with --set=checkpoint.export_best_to=DIR."
        )


def _is_relative(setting: str) -> bool:
    return not os.path.isabs(os.path.expanduser(setting))
