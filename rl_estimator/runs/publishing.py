"""Decides when `checkpoint.export_best_to` gets a new version: only for a better checkpoint, and once."""

import contextlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Callable, Dict, Optional

from rl_estimator.errors import UserError
from rl_estimator.exporting.description import read_description, versions
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import DamagedError, read_json, require_version, write_atomically, writing_to
from rl_estimator.storage.run_folder import BEST_EXPORTS, checked_path
from rl_estimator.wording import number

Evaluation = Dict[str, Any]
FORMAT_VERSION = 1
_MOST_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class BestPublisher:
    """Without a `setting` it does nothing. The caller holds the run's lock."""

    def __init__(self, run: Path, setting: Optional[str], export: Callable[[Path, int], Any]) -> None:
        self._checkpoints = Checkpoints(run)
        self._export = export
        self._exports: Optional[BestExports] = None
        if setting is None:
            return
        manifest = self._checkpoints.newest_manifest()
        self._exports = exports = BestExports(run, setting, anew=not self._checkpoints.all())
        newest = exports.newest
        if manifest and not exports.was_recorded and _has_versions(manifest, setting, exports.folder):
            newest = manifest["best"]
        exports.record(newest)

    def catch_up(self) -> None:
        """A run can be killed between a save and its export."""
        manifest = self._checkpoints.newest_manifest()
        best = manifest and manifest["best"]
        if self._exports and best and self._checkpoints.whole_at(best["env_steps"]):
            self.offer(best)

    def offer(self, best: Evaluation) -> None:
        """`best` is the evaluation of a committed checkpoint."""
        if self._exports is None:
            return
        folder, newest = self._exports.folder, self._exports.newest
        if newest and newest["env_steps"] == best["env_steps"]:
            return
        if newest and (best["return_mean"], best["env_steps"]) < (newest["return_mean"], newest["env_steps"]):
            logger.warning(
                "Step %s (return %s) is not exported, as %s has had step %s (return %s). "
                "The export command publishes it all the same.",
                f"{best['env_steps']:,}",
                number(best["return_mean"]),
                folder,
                f"{newest['env_steps']:,}",
                number(newest["return_mean"]),
            )
            return
        if not _is_newest_version(folder, best):  # Killed between an export and its record.
            self._export(folder, best["env_steps"])
        self._exports.record(best)

    def rescored(self, best: Evaluation) -> None:
        """Later checkpoints are held against what the published one scores today."""
        if self._exports and self._exports.newest and self._exports.newest["env_steps"] == best["env_steps"]:
            self._exports.record(best)


def _has_versions(manifest: Dict[str, Any], setting: str, folder: Path) -> bool:
    """Whether a run without a record has published there. A seed's parent gives it the full path."""
    earlier = exported_to(manifest)
    if earlier == setting:
        require_findable(setting, folder)
    return earlier is not None and folder.name == Path(earlier).name and bool(versions(folder))


def _is_newest_version(folder: Path, evaluation: Evaluation) -> bool:
    with contextlib.suppress(IndexError, DamagedError):
        return read_description(folder / str(versions(folder)[-1])).get("evaluation") == evaluation
    return False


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
