"""A run's checkpoints. Each is a folder, committed by one rename and never changed."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Set, TypeVar, Union

from rl_estimator.config.schema import TrainConfig
from rl_estimator.errors import UserError
from rl_estimator.storage.files import (
    TEMPORARY,
    DamagedError,
    checksum,
    json_checksum,
    read_json,
    require_version,
    sync,
    write_atomically,
)
from rl_estimator.storage.table import delete_parts

FORMAT_VERSION = 3
WEIGHTS = "model.ckpt"
STATE = "state.npz"
OBSERVATIONS = "observations.npz"
_MANIFEST = "manifest.json"
_POINTER = "checkpoint"  # What tf.train.latest_checkpoint reads.
_WARMUP = "-warmup"  # Ends the name of a checkpoint that was made before there were weights.
_NAME = re.compile(rf"(\d+)-(\d+)({_WARMUP})?")
_SKIPPED = ".skipped"
_UNFINISHED = re.compile(r".*\d-\d.*" + re.escape(TEMPORARY))
_MOST_MANIFEST_BYTES = 64 << 20
_MOST_POINTER_LINE_BYTES = 4096

Which = Union[str, int]
Loaded = TypeVar("Loaded")

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    serial: int  # Counts commits: a run that stops and resumes can save twice at one step.
    env_steps: int
    path: Path

    @property
    def has_weights(self) -> bool:
        return not self.path.name.endswith(_WARMUP)

    @property
    def weights(self) -> str:
        return str(self.path / WEIGHTS)

    def manifest(self) -> Dict[str, Any]:
        path = self.path / _MANIFEST
        signed = read_json(path, _MOST_MANIFEST_BYTES)
        try:
            # A newer format is not damage, and must not be skipped.
            require_version(signed["format_version"], FORMAT_VERSION, f"The checkpoint {self.path}")
            if signed["checksum"] != json_checksum(signed["content"]):
                raise DamagedError(f"{path} cannot be read (wrong checksum).")
        except (KeyError, TypeError) as error:
            raise DamagedError(f"{path} cannot be read ({error!r}).") from None
        return signed["content"]

    def verify(self) -> None:
        for name, expected in self.manifest()["files"].items():
            try:
                if not (self.path / name).is_file() or checksum(self.path / name) != expected:
                    raise DamagedError(f"{self.path / name} is damaged or missing.")
            except OSError as error:
                raise DamagedError(f"{self.path / name} cannot be read ({error.strerror}).") from None


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._folder = run / "checkpoints"
        self.parts_folder = run / "replay"  # Parts of tables, which checkpoints share.
        # A checkpoint never changes, so a save need not look again at the hundreds that may be kept.
        self._by_name: Dict[str, Optional[Checkpoint]] = {}
        self._last_need: Dict[str, int] = {}  # For each part, the newest serial that lists it.
        self._needs_known_until = 0

    def all(self) -> List[Checkpoint]:
        """Oldest first."""
        known = self._by_name
        self._by_name = {name: known.get(name) or self._named(name) for name in self._names()}
        return sorted(filter(None, self._by_name.values()))

    def steps(self) -> List[int]:
        """Of those that have weights."""
        return sorted({checkpoint.env_steps for checkpoint in self.all() if checkpoint.has_weights})

    def newest_manifest(self) -> Optional[Dict[str, Any]]:
        """The newest that can be read."""
        for checkpoint in reversed(self.all()):
            with contextlib.suppress(DamagedError):
                return checkpoint.manifest()
        return None

    def whole_at(self, env_steps: int) -> Optional[Checkpoint]:
        """For the holder of the run's lock. Others `borrow`."""
        for checkpoint in reversed(self.all()):
            if checkpoint.env_steps == env_steps:
                try:
                    checkpoint.verify()
                    return checkpoint
                except DamagedError as error:
                    _warn_of_skipping(checkpoint, error)
        return None

    def commit(
        self,
        env_steps: int,
        write: Callable[[Path], None],
        facts: Dict[str, Any],
        keep: int,
        has_weights: bool,
    ) -> Checkpoint:
        """`write` fills the new folder. `facts` go into its manifest, and must give `best` and `parts`."""
        found = self.all()
        serial = found[-1].serial + 1 if found else 1
        final = self._folder / f"{env_steps:010d}-{serial}{'' if has_weights else _WARMUP}"
        partial = final.with_name(final.name + TEMPORARY)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            write(partial)
            content = {
                **facts,
                "env_steps": env_steps,
                "files": {f.name: checksum(f) for f in partial.iterdir()},
            }
            signed = {
                "format_version": FORMAT_VERSION,
                "checksum": json_checksum(content),
                "content": content,
            }
            (partial / _MANIFEST).write_text(json.dumps(signed))
            for path in (*partial.iterdir(), partial, self._run):
                sync(path)
            partial.rename(final)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        sync(self._folder)
        made = Checkpoint(serial, env_steps, final)
        self._prune([*found, made], keep, facts)
        return made

    def resume(self, load: Callable[[Checkpoint], Loaded], keep: int) -> Optional[Loaded]:
        """Loads the newest whole checkpoint and makes it the newest. The caller holds the run's lock."""
        found, pointer = self.all(), self._run / _POINTER
        named = _NAME.search(_start_of(pointer, _MOST_POINTER_LINE_BYTES).decode(errors="replace"))
        if named and not (self._folder / named[0]).exists():
            logger.warning("The newest checkpoint, at step %s, is missing.", f"{int(named[1]):,}")
        for checkpoint in reversed(found):
            try:
                checkpoint.verify()
                loaded = load(checkpoint)
            except DamagedError as error:
                _warn_of_skipping(checkpoint, error)
                continue
            for newer in found[found.index(checkpoint) + 1 :]:
                self._set_aside(newer)
            self._last_need, self._needs_known_until = {}, 0
            self._prune(self.all(), keep, checkpoint.manifest())
            return loaded
        if found or pointer.exists():
            raise DamagedError(
                f"No checkpoint in {self._run} is whole, and nothing was changed. Restore the folder from a "
                "copy. If only replay files are damaged, --set=checkpoint.save_replay=false goes on without."
            )
        return None

    @contextlib.contextmanager
    def borrow(self, which: Which, stand_in: bool = True) -> Iterator[Checkpoint]:
        """A checked private copy, which a live run cannot prune. With `stand_in`, a lost best gives way."""
        damaged: Set[Checkpoint] = set()
        try:
            scratch = tempfile.TemporaryDirectory(prefix="rl-estimator-")
        except OSError as error:
            raise _no_scratch_space(error) from None
        with scratch:
            while True:
                original = self._select(which, damaged, stand_in)
                copy = original._replace(path=Path(scratch.name) / original.path.name)
                if _copy_if_whole(original, copy):
                    break
                damaged.add(original)
            yield copy

    def _with_weights(self) -> List[Checkpoint]:
        return [checkpoint for checkpoint in self.all() if checkpoint.has_weights]

    def _names(self) -> List[str]:
        return os.listdir(self._folder) if self._folder.is_dir() else []

    def _named(self, name: str) -> Optional[Checkpoint]:
        match = _NAME.fullmatch(name)
        return Checkpoint(int(match[2]), int(match[1]), self._folder / name) if match else None

    def _select(self, which: Which, damaged: Set[Checkpoint], stand_in: bool) -> Checkpoint:
        listed = self._with_weights()
        found = [checkpoint for checkpoint in listed if checkpoint not in damaged]
        if not listed and self.all():
            raise UserError(f"{self._run} has not ended its warm-up, and has no policy yet. Train on first.")
        if not found:
            remedy = "Restore it from a copy" if listed else "Train there first, or wait for the first save"
            raise UserError(f"{self._run} has no whole checkpoint. {remedy}.")
        by_step = {checkpoint.env_steps: checkpoint for checkpoint in found}
        word = str(which).strip().lower().replace("_", "").replace(",", "")
        if word == "latest":
            return found[-1]
        if word.isdigit() and int(word) in by_step:
            return by_step[int(word)]
        choices = ", ".join(map(str, sorted(by_step)))
        if word != "best":
            raise UserError(
                f"{self._run} has no checkpoint {which}. Choose best, latest, or one of: {choices}."
            )
        lost, chosen = None, found[-1]
        for checkpoint in reversed(listed):
            try:
                manifest = checkpoint.manifest()
            except DamagedError:
                if checkpoint.path.exists():  # Only its own manifest could say that it was the best.
                    lost = lost or f"The checkpoint at step {checkpoint.env_steps:,} may be the best, and"
                continue
            best = manifest["best"]
            if best is None and manifest["config"]["train"].get("limits") and not lost:
                unmet = f"No checkpoint of {self._run} was shown to meet train.limits."
                if not stand_in:
                    raise UserError(f"{unmet} Train on, or take one all the same with --checkpoint=latest.")
                logger.warning("%s Using the latest, at step %s.", unmet, f"{chosen.env_steps:,}")
            if best is None or best["env_steps"] in by_step:
                chosen = by_step[best["env_steps"]] if best else chosen
                break
            lost = lost or f"The best checkpoint, at step {best['env_steps']:,},"
        if lost and self._with_weights() != listed:  # A live run has saved and pruned meanwhile.
            return self._select(which, damaged, stand_in)
        if lost and not stand_in:
            raise UserError(f"{lost} is damaged or missing. Choose another with --checkpoint: {choices}.")
        if lost:
            logger.warning("%s is damaged or missing. Using step %s.", lost, f"{chosen.env_steps:,}")
        return chosen

    def _set_aside(self, checkpoint: Checkpoint) -> None:
        """Not deleted: where only replay was damaged, it holds the run's newest weights."""
        aside = checkpoint.path.with_name(checkpoint.path.name + _SKIPPED)
        shutil.rmtree(aside, ignore_errors=True)
        checkpoint.path.rename(aside)
        logger.warning("A skipped checkpoint is kept as %s, which you may delete.", aside)

    def _prune(self, found: List[Checkpoint], keep: int, newest: Dict[str, Any]) -> None:
        """`newest` is the manifest that names the steps which are kept beside the recent ones."""
        by_step = {old.env_steps: old for old in found}
        recent = sorted(by_step.values())[-keep:]
        steps = [step for step, _ in newest.get("milestones", ())]
        steps += [newest["best"]["env_steps"]] if newest["best"] else []
        kept = sorted({*recent, *(by_step[step] for step in steps if step in by_step)})
        self._point_to([checkpoint for checkpoint in kept if checkpoint.has_weights])
        for checkpoint in set(found) - set(kept):  # Renamed first, so that none is ever seen half deleted.
            checkpoint.path.rename(checkpoint.path.with_name(f"old-{checkpoint.path.name}{TEMPORARY}"))
        for name in self._names():
            if name.endswith(TEMPORARY) and _UNFINISHED.fullmatch(name):
                # What a network disk holds on to goes next time.
                shutil.rmtree(self._folder / name, ignore_errors=True)
        delete_parts(self.parts_folder, self._parts_needed(recent))

    def _point_to(self, kept: List[Checkpoint]) -> None:
        pointer = self._run / _POINTER
        if not kept:
            with contextlib.suppress(FileNotFoundError):
                pointer.unlink()
            return
        names = [f'"{self._folder.name}/{checkpoint.path.name}/{WEIGHTS}"' for checkpoint in kept]
        lines = [f"model_checkpoint_path: {names[-1]}", *(f"all_model_checkpoint_paths: {x}" for x in names)]
        text = "\n".join([*lines, ""]).encode()
        if _start_of(pointer, len(text) + 1) != text:  # On a full disk, a resume can still sweep.
            write_atomically(pointer, text)

    def _parts_needed(self, recent: List[Checkpoint]) -> Set[str]:
        """An old best keeps its weights but not its replay, which bounds the disk used."""
        for checkpoint in recent:
            if checkpoint.serial > self._needs_known_until:
                with contextlib.suppress(DamagedError):
                    self._last_need.update(dict.fromkeys(checkpoint.manifest()["parts"], checkpoint.serial))
        self._needs_known_until, oldest = recent[-1].serial, recent[0].serial
        self._last_need = {part: serial for part, serial in self._last_need.items() if serial >= oldest}
        return set(self._last_need)


def early_end(train: TrainConfig, scores: Optional[Dict[str, Any]]) -> Optional[str]:
    """Why a run has ended before its total, if it has. `scores` may be a checkpoint's manifest."""
    if not scores or not scores["best"]:
        return None
    if train.stop_at_return is not None and scores["best"]["return_mean"] >= train.stop_at_return:
        return "return"
    patience = train.patience_evaluations
    return "patience" if patience and scores.get("evaluations_without_gain", 0) >= patience else None


def require_room_beside(copy: Checkpoint, size: int) -> None:
    """For a library that writes into a borrowed copy, and reports a full disk badly."""
    try:
        with tempfile.TemporaryFile(dir=copy.path) as trial:
            trial.write(bytes(size))
    except OSError as error:
        raise _no_scratch_space(error) from None


def _no_scratch_space(error: OSError) -> UserError:
    return UserError(
        f"Cannot write to the temporary folder {tempfile.tempdir or ''}: {error.strerror or error}. "
        "The run is intact. Free some space there, or set TMPDIR to another folder."
    )


def _copy_if_whole(original: Checkpoint, copy: Checkpoint) -> bool:
    try:
        original.verify()
        try:
            copy.path.mkdir()
            for name in (_MANIFEST, *original.manifest()["files"]):
                shutil.copyfile(original.path / name, copy.path / name)
        except OSError as error:
            original.verify()  # If it is still whole, the fault is at the other end.
            raise _no_scratch_space(error) from None
    except DamagedError as error:
        if original.path.exists():  # Otherwise it was pruned a moment ago.
            _warn_of_skipping(original, error)
        return False
    return True


def _warn_of_skipping(checkpoint: Checkpoint, error: DamagedError) -> None:
    logger.warning("Skipping the checkpoint at step %s: %s", f"{checkpoint.env_steps:,}", error)


def _start_of(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        return file.read(size)
