"""Decides when `checkpoint.export_best_to` gets a new version: only for a better checkpoint, and once."""

import contextlib
import logging
from pathlib import Path
from typing import Any, Callable, Dict, Optional

from rl_estimator.exporting.description import read_description, versions
from rl_estimator.storage.best_exports import BestExports, exported_to, require_findable
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import DamagedError
from rl_estimator.wording import number

Evaluation = Dict[str, Any]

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
