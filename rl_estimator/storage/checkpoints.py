"""A run's checkpoints. Each is a folder, committed by one rename and never changed."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Set, TypeVar, Union

from rl_estimator.errors import UserError
from rl_estimator.storage.files import (
    TEMPORARY,
    DamagedError,
    checksum,
    require_version,
    sync,
    write_atomically,
)
from rl_estimator.storage.table import delete_parts

FORMAT_VERSION = 1
WEIGHTS = "model.ckpt"
OBSERVATIONS = "observations.npz"
_MANIFEST = "manifest.json"
_POINTER = "checkpoint"  # What tf.train.latest_checkpoint reads.
_NAME = re.compile(r"(\d+)-(\d+)")
_SKIPPED = ".skipped"

Which = Union[str, int]
Loaded = TypeVar("Loaded")

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    serial: int  # Counts commits: a run that stops and resumes can save twice at one step.
    env_steps: int
    path: Path

    @property
    def weights(self) -> str:
        return str(self.path / WEIGHTS)

    def manifest(self) -> Dict[str, Any]:
        try:
            signed = json.loads((self.path / _MANIFEST).read_bytes())
            require_version(signed["format_version"], FORMAT_VERSION, f"The checkpoint {self.path}")
            if signed["checksum"] != _content_checksum(signed["content"]):
                raise ValueError("wrong checksum")
        except UserError:
            raise  # A newer format is not damage, and must not be skipped.
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{self.path / _MANIFEST} cannot be read ({error}).") from None
        return signed["content"]

    def verify(self) -> None:
        for name, expected in self.manifest()["files"].items():
            try:
                if checksum(self.path / name) != expected:
                    raise DamagedError(f"{self.path / name} is damaged.")
            except OSError as error:
                raise DamagedError(f"{self.path / name} cannot be read ({error.strerror}).") from None


def _content_checksum(content: Dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._folder = run / "checkpoints"
        self.parts_folder = run / "replay"  # Parts of tables, which checkpoints share.

    def all(self) -> List[Checkpoint]:
        """Oldest first."""
        matches = map(_NAME.fullmatch, os.listdir(self._folder) if self._folder.is_dir() else [])
        return sorted(
            Checkpoint(int(match[2]), int(match[1]), self._folder / match[0]) for match in matches if match
        )

    def steps(self) -> List[int]:
        return sorted({checkpoint.env_steps for checkpoint in self.all()})

    def newest_manifest(self) -> Optional[Dict[str, Any]]:
        """The newest that can be read."""
        for checkpoint in reversed(self.all()):
            with contextlib.suppress(DamagedError):
                return checkpoint.manifest()
        return None

    def commit(self, env_steps: int, write: Callable[[Path], None], facts: Dict[str, Any], keep: int) -> None:
        """`write` fills the new folder. `facts` go into its manifest, and must give `best` and `parts`."""
        serial = max((checkpoint.serial for checkpoint in self.all()), default=0) + 1
        final = self._folder / f"{env_steps:010d}-{serial}"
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
                "checksum": _content_checksum(content),
                "content": content,
            }
            (partial / _MANIFEST).write_text(json.dumps(signed))
            for path in (*partial.iterdir(), partial, self._run):
                sync(path)
            partial.rename(final)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        sync(self._folder)
        self._prune(keep, facts["best"])

    def resume(self, load: Callable[[Checkpoint], Loaded], keep: int) -> Optional[Loaded]:
        """Loads the newest whole checkpoint and makes it the newest. The caller holds the run's lock."""
        found, pointer = self.all(), self._run / _POINTER
        named = _NAME.search(pointer.read_text(errors="replace")) if pointer.exists() else None
        if named and not (self._folder / named[0]).exists():
            logger.warning("The newest checkpoint, at step %s, is missing.", f"{int(named[1]):,}")
        for checkpoint in reversed(found):
            try:
                checkpoint.verify()
                loaded = load(checkpoint)
            except DamagedError as error:
                logger.warning("Skipping the checkpoint at step %s: %s", f"{checkpoint.env_steps:,}", error)
                continue
            for newer in found[found.index(checkpoint) + 1 :]:
                self._set_aside(newer)
            self._prune(keep, checkpoint.manifest()["best"])
            return loaded
        if found or pointer.exists():
            raise DamagedError(
                f"No checkpoint in {self._run} is whole, and nothing was changed. Restore the folder from a "
                "copy. If only replay files are damaged, --set=checkpoint.save_replay=false goes on without."
            )
        return None

    @contextlib.contextmanager
    def borrow(self, which: Which) -> Iterator[Checkpoint]:
        """A checked private copy, which a live run cannot prune."""
        damaged: Set[Checkpoint] = set()
        with tempfile.TemporaryDirectory(prefix="rl-estimator-") as scratch:
            while True:
                original = self._select(which, damaged)
                copy = original._replace(path=Path(scratch) / original.path.name)
                try:
                    shutil.copytree(original.path, copy.path)
                    copy.verify()
                    break
                except (OSError, DamagedError) as error:
                    if original.path.exists():  # Otherwise it was pruned a moment ago.
                        cause = str(error).replace(str(copy.path), str(original.path))
                        logger.warning(
                            "Skipping the checkpoint at step %s: %s", f"{original.env_steps:,}", cause
                        )
                    damaged.add(original)
            yield copy

    def _select(self, which: Which, damaged: Set[Checkpoint]) -> Checkpoint:
        found = [checkpoint for checkpoint in self.all() if checkpoint not in damaged]
        if not found:
            raise UserError(
                f"{self._run} has no whole checkpoint. Train there first, or wait for the first save."
            )
        by_step = {checkpoint.env_steps: checkpoint for checkpoint in found}
        word = str(which).strip().lower().replace("_", "").replace(",", "")
        if word == "latest":
            return found[-1]
        if word.isdigit() and int(word) in by_step:
            return by_step[int(word)]
        if word != "best":
            choices = ", ".join(map(str, sorted(by_step)))
            raise UserError(
                f"{self._run} has no checkpoint {which}. Choose best, latest, or one of: {choices}."
            )
        for checkpoint in reversed(found):
            with contextlib.suppress(DamagedError):
                best = checkpoint.manifest()["best"]
                if best is None or best["env_steps"] in by_step:
                    return by_step[best["env_steps"]] if best else found[-1]
        logger.warning("The best checkpoint is missing or damaged. Using the latest.")
        return found[-1]

    def _set_aside(self, checkpoint: Checkpoint) -> None:
        """Not deleted: where only replay was damaged, it holds the run's newest weights."""
        aside = checkpoint.path.with_name(checkpoint.path.name + _SKIPPED)
        shutil.rmtree(aside, ignore_errors=True)
        checkpoint.path.rename(aside)
        logger.warning("A skipped checkpoint is kept as %s, which you may delete.", aside)

    def _prune(self, keep: int, best: Optional[Dict[str, Any]]) -> None:
        found = self.all()
        by_step = {old.env_steps: old for old in found}
        recent = sorted(by_step.values())[-keep:]
        kept = sorted({*recent, by_step.get(best["env_steps"] if best else -1, recent[-1])})
        names = [f'"{self._folder.name}/{checkpoint.path.name}/{WEIGHTS}"' for checkpoint in kept]
        lines = [
            f"model_checkpoint_path: {names[-1]}",
            *(f"all_model_checkpoint_paths: {name}" for name in names),
        ]
        pointer, text = self._run / _POINTER, "\n".join([*lines, ""]).encode()
        if not pointer.exists() or pointer.read_bytes() != text:  # On a full disk, a resume can still sweep.
            write_atomically(pointer, text)
        for checkpoint in set(found) - set(kept):  # Renamed first, so that none is ever seen half deleted.
            checkpoint.path.rename(checkpoint.path.with_name(f"old-{checkpoint.path.name}{TEMPORARY}"))
        for path in self._folder.glob(f"*[0-9]-[0-9]*{TEMPORARY}"):
            shutil.rmtree(path, ignore_errors=True)  # What a network disk holds on to goes next time.
        # An old best keeps its weights but not its replay, which bounds the disk used.
        needed: Set[str] = set()
        for checkpoint in recent:
            with contextlib.suppress(DamagedError):
                needed.update(checkpoint.manifest()["parts"])
        delete_parts(self.parts_folder, needed)
