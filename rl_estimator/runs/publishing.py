"""`checkpoint.export_best_to`: only the run that owns a folder publishes there, and never a worse checkpoint.

One record is kept in two places. The run's copy says where it publishes. The export folder's says who owns
it. The versions cannot tell what was published: the user may have deleted one, to go back to an earlier one.
"""

import contextlib
import glob
import json
import logging
import os
import uuid
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

import pydantic

from rl_estimator.errors import UserError, number
from rl_estimator.policies.description import USED_NUMBERS, read_description, versions
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import DamagedError, read_json, require_version, write_atomically, writing_to
from rl_estimator.storage.run_folder import BEST_EXPORTS, checked_path

FORMAT_VERSION = 2
OWNER = f"{USED_NUMBERS}/owner.json"
_MOST_BYTES = 1 << 20
_DEEPEST_SEARCH = 3

Evaluation = Dict[str, Any]

logger = logging.getLogger(__name__)


class _Published(pydantic.BaseModel):
    env_steps: int
    return_mean: float


class _Record(pydantic.BaseModel):
    setting: str
    folder: str
    from_run: str  # The folder again, relative to the run.
    newest: Optional[_Published]
    # Version 1 has none of these.
    run_id: Optional[str] = None  # A copy of the run has the same.
    run: str = ""
    inode: int = 0  # Of the run's folder. Renaming keeps it, and copying does not.


class ExportFolder:
    """Claims the folder for a run, or for a parent of seeds, whose lock the caller holds.

    `is_named` says that the user gave `setting` in this very command, and not through a file.
    """

    def __init__(self, run: Path, setting: str, is_named: bool) -> None:
        self._run, self._setting = run, setting
        self.path = checked_path(setting)
        stored, is_started = _record_of(run, self.path), bool(_manifests(run))
        self._run_id = (stored and stored.run_id) or uuid.uuid4().hex
        if stored and is_started and stored.setting == setting and _is_relative(setting):
            self.path = _find(run, stored)  # It keeps its meaning, whichever directory a resume starts from.
        own = stored if stored and self.path in _places(run, stored) else None
        owner = _read(self.path / OWNER)
        if owner and self._is_owner(owner, stored, is_started):
            own = owner  # A run that was restored from a backup may be behind.
        else:
            self._take_over(owner, own, is_named)
        self.newest = own.newest if own and is_started else None
        self.record(self.newest.model_dump() if self.newest else None)

    def is_still_ours(self) -> bool:
        owner = _read(self.path / OWNER)
        return owner is None or (owner.run_id, owner.run) == (self._run_id, str(self._run))

    def record(self, evaluation: Optional[Evaluation]) -> None:
        self.newest = _Published.model_validate(evaluation) if evaluation else None
        record = _Record(
            setting=self._setting,
            folder=str(self.path),
            from_run=os.path.relpath(self.path, self._run),
            newest=self.newest,
            run_id=self._run_id,
            run=str(self._run),
            inode=self._run.stat().st_ino,
        )
        text = json.dumps({"format_version": FORMAT_VERSION, **record.model_dump()})
        for path in (self._run / BEST_EXPORTS, self.path / OWNER):
            if _read(path) != record:
                with writing_to(path.parent):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, text.encode())

    def _is_owner(self, owner: _Record, stored: Optional[_Record], is_started: bool) -> bool:
        home = self._home_of(owner)
        if stored is None or stored.run_id is None:
            # The run has lost its record, or it was deleted before it had published and starts again.
            return home == self._run and (is_started or not _has_versions(self.path))
        if stored.run_id != owner.run_id:
            return False
        if home == self._run:
            return True
        if _is_copy(home, stored):
            return False
        # The owner has moved. If there are copies of it too, the inode tells which one it is.
        return self._run.stat().st_ino == owner.inode or not self._copies(stored, home)

    def _take_over(self, owner: Optional[_Record], own: Optional[_Record], is_named: bool) -> None:
        """Raises, unless the user has said so or the folder can be nobody else's."""
        remedy = f"give --set=checkpoint.export_best_to={self.path}"
        if owner and own:  # The command that started the original, repeated on a copy, says nothing new.
            raise self._refusal(
                f"belongs to the run in {self._home_of(owner)}", f"delete {self.path / OWNER} and {remedy}"
            )
        if owner and not is_named:
            raise self._refusal(f"belongs to the run in {self._home_of(owner)}", remedy)
        if not is_named and own is None and _has_versions(self.path):
            raise self._refusal("holds exports that this run did not publish", remedy)
        if not is_named and own:
            for other in self._copies(own, Path(own.run) if own.run else self._run):
                raise self._refusal(f"may belong to {other}, which is a copy or the original", remedy)
        if owner:
            logger.warning("This run takes over %s from the one in %s.", self.path, self._home_of(owner))
        with writing_to(self.path):
            for seeds_owner in self.path.glob(f"seed_*/{OWNER}"):
                seeds_owner.unlink()

    def _home_of(self, owner: _Record) -> Path:
        """A run and its export folder may have been moved or copied together."""
        return (self.path / os.path.relpath(owner.run or os.curdir, owner.folder)).resolve()

    def _copies(self, own: _Record, home: Path) -> List[Path]:
        """Those of this run that lie beside it, or beside its earlier `home`."""
        beside = {*self._run.parent.glob("*"), *home.parent.glob("*")}
        depth = Path(own.from_run).parts.count(os.pardir)
        if own.run_id is None and depth <= _DEEPEST_SEARCH:  # Version 1 tells only how deep its home lay.
            above = Path(own.folder, *[os.pardir] * (len(Path(own.from_run).parts) - depth)).resolve()
            records = glob.glob(os.path.join(glob.escape(str(above)), *["*"] * depth, BEST_EXPORTS))
            beside.update(Path(record).parent for record in records)
        return sorted(other for other in beside if other.resolve() != self._run and _is_copy(other, own))

    def _refusal(self, problem: str, remedy: str) -> UserError:
        return UserError(
            f"checkpoint.export_best_to leads to {self.path}, which {problem}. Give another folder with "
            "--set=checkpoint.export_best_to=DIR, or null for none. "
            f"To publish there from this run, {remedy}."
        )


class BestPublisher:
    """Without a `setting` it does nothing. The caller holds the run's lock."""

    def __init__(
        self, run: Path, setting: Optional[str], export: Callable[[Path, int], Any], is_named: bool = False
    ) -> None:
        self._checkpoints = Checkpoints(run)
        self._export = export
        self._folder = None if setting is None else ExportFolder(run, setting, is_named)

    def catch_up(self) -> None:
        """A run can be killed between a save and its export."""
        manifest = self._checkpoints.newest_manifest()
        best = manifest and manifest["best"]
        if self._folder and best and self._checkpoints.whole_at(best["env_steps"]):
            self.offer(best)

    def offer(self, best: Evaluation) -> None:
        """`best` is the evaluation of a committed checkpoint."""
        folder = self._owned_folder()
        if folder is None:
            return
        newest = folder.newest
        if newest and newest.env_steps == best["env_steps"]:
            return
        if newest and not _succeeds(best, newest):
            logger.warning(
                "Step %s (return %s) is not exported, as %s has had step %s (return %s). "
                "The export command publishes it all the same.",
                f"{best['env_steps']:,}",
                number(best["return_mean"]),
                folder.path,
                f"{newest.env_steps:,}",
                number(newest.return_mean),
            )
            return
        if not _is_newest_version(folder.path, best):  # Killed between an export and its record.
            self._export(folder.path, best["env_steps"])
        if self._owned_folder():  # An export takes seconds, in which it may have changed hands.
            folder.record(best)

    def rescored(self, best: Evaluation) -> None:
        """Later checkpoints are held against what the published one scores today."""
        folder = self._owned_folder()
        if folder and folder.newest and folder.newest.env_steps == best["env_steps"]:
            folder.record(best)

    def _owned_folder(self) -> Optional[ExportFolder]:
        if self._folder and not self._folder.is_still_ours():
            logger.warning("Another run has taken over %s. This one publishes no more.", self._folder.path)
            self._folder = None
        return self._folder


def served_network(setting: Optional[str]) -> Optional[Dict[str, Any]]:
    """The `network` section that callers of the newest export count on, if that folder holds one."""
    if setting is None:
        return None
    folder = checked_path(setting)
    for own in (own for own in (folder, *sorted(folder.glob("seed_*"))) if versions(own)):
        with contextlib.suppress(UserError):
            return read_description(own / str(versions(own)[-1])).get("config", {}).get("network", {})
        return {}
    return None


def _succeeds(best: Evaluation, published: _Published) -> bool:
    """A later best may score lower, if it was held against a score as high as the published one."""
    if best["env_steps"] < published.env_steps:
        return best["return_mean"] > published.return_mean
    return best.get("highest_return", best["return_mean"]) >= published.return_mean


def _read(path: Path) -> Optional[_Record]:
    if not path.exists():
        return None
    try:
        stored = read_json(path, _MOST_BYTES)
        require_version(stored["format_version"], FORMAT_VERSION, str(path))
        return _Record.model_validate(stored)
    except (DamagedError, KeyError, TypeError, pydantic.ValidationError):
        logger.warning("%s is damaged, and is not used.", path)
        return None


def _record_of(run: Path, wanted: Optional[Path] = None) -> Optional[_Record]:
    """Release 0.1.0 kept none. Its checkpoints name the folder, by a path that `wanted` may complete."""
    record = _read(run / BEST_EXPORTS)
    if record:
        return record
    for path, manifest in _manifests(run).items():
        setting = manifest["config"]["checkpoint"].get("export_best_to")
        if setting and manifest["best"]:
            setting = setting if path == run else str(Path(setting).parent)  # Each seed has a subfolder.
            is_completed = wanted and _is_relative(setting) and wanted.name == Path(setting).name
            folder = wanted if wanted and is_completed else checked_path(setting)
            newest = manifest["best"] if path == run and versions(folder) else None
            return _Record(
                setting=setting, folder=str(folder), from_run=os.path.relpath(folder, run), newest=newest
            )
    return None


def _manifests(run: Path) -> Dict[Path, Dict[str, Any]]:
    """The newest of the run, or of each of its seeds."""
    found = {path: Checkpoints(path).newest_manifest() for path in (run, *sorted(run.glob("seed_*")))}
    return {path: manifest for path, manifest in found.items() if manifest}


def _is_copy(other: Path, own: _Record) -> bool:
    """Runs without an id are told by their folder."""
    with contextlib.suppress(OSError, UserError):  # It can be anybody's.
        theirs = _record_of(other)
        if theirs:
            return theirs.run_id == own.run_id and (own.run_id is not None or theirs.folder == own.folder)
    return False


def _places(run: Path, record: _Record) -> List[Path]:
    """They differ once the run has moved, with its exports or without."""
    return [(run / record.from_run).resolve(), Path(record.folder)]


def _find(run: Path, record: _Record) -> Path:
    places = _places(run, record)
    for place in places:
        if place.is_dir():
            return place
    if places[0] == places[1] and (run / BEST_EXPORTS).exists():
        return places[0]
    raise UserError(
        f"This run exported its best to {record.setting}, and {record.folder} does not exist. "
        "Give the folder's full path with --set=checkpoint.export_best_to=DIR."
    )


def _is_relative(setting: str) -> bool:
    return not os.path.isabs(os.path.expanduser(setting))


def _has_versions(folder: Path) -> bool:
    return any(versions(path) for path in (folder, *folder.glob("seed_*")))


def _is_newest_version(folder: Path, evaluation: Evaluation) -> bool:
    with contextlib.suppress(IndexError, DamagedError):
        return read_description(folder / str(versions(folder)[-1])).get("evaluation") == evaluation
    return False
