"""A run's folder: its identity, its lock and its settings. docs/reference/run-folder.md gives the format."""

import contextlib
import errno
import fcntl
import functools
import json
import logging
import os
import socket
import unicodedata
from pathlib import Path
from typing import Any, ContextManager, Dict, Iterator, Set, Union

from rl_estimator.algorithms.record import Settings
from rl_estimator.config import migrations, yaml_text
from rl_estimator.config.loading import checked_settings, make_config, read_settings
from rl_estimator.config.resolving import resume_with
from rl_estimator.config.schema import Config, without_open_shapes
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import (
    TEMPORARY,
    DamagedError,
    json_checksum,
    read_json,
    require_version,
    write_atomically,
)

FORMAT_VERSION = 3
SEEDS_MARKER = "seeds.json"
STUDY_MARKER = "study.json"
BEST_EXPORTS = "export_best_to.json"
_MARKER = "run.json"
_MOST_MARKER_BYTES = 16 << 20
_GLOB_CHARACTERS = "[]*?\\"
_CONTROL_OR_UNDECODABLE = ("Cc", "Cs")

PathLike = Union[str, "os.PathLike[str]"]

logger = logging.getLogger(__name__)
_warn_once = functools.lru_cache(maxsize=None)(logger.warning)  # A command opens its run several times.


LOCK = ".lock"
_MOST_HOLDER_BYTES = 300
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_held: Set[int] = set()


def checked_path(path: PathLike) -> Path:
    """The absolute path, unless TensorFlow would misread it."""
    if "://" in str(path) or not str(path):
        raise UserError(f"{str(path)!r} is not a local folder. Give one, and copy it elsewhere afterwards.")
    resolved = Path(path).expanduser().resolve()
    if any(
        character in _GLOB_CHARACTERS or unicodedata.category(character) in _CONTROL_OR_UNDECODABLE
        for character in str(resolved)
    ):
        raise UserError(
            f"TensorFlow would misread the path {str(resolved)!r}. "
            f"Choose one without {' '.join(_GLOB_CHARACTERS)} or control characters."
        )
    return resolved


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = checked_path(path)

    def exists(self) -> bool:
        return (self.path / _MARKER).is_file() or Checkpoints(self.path).newest_manifest() is not None

    def holds_runs(self) -> bool:
        """One, or several seeds."""
        return self.exists() or (self.path / SEEDS_MARKER).exists()

    def has_config(self) -> bool:
        return self.exists() and (self.path / "config.yaml").is_file()

    def identity(self) -> Dict[str, Any]:
        """`spaces`, and whether the run needs `env_fn` and `torso_fn`."""
        if (self.path / SEEDS_MARKER).exists():
            example = min(self.path.glob("seed_*"), default=self.path / "seed_N")
            raise UserError(f"{self.path} holds several seeds. Choose one, such as {example}.")
        self._refuse_a_study()
        if not self.exists():
            raise UserError(f"{self.path} holds no run. Check the path, or train there first.")
        try:
            return self._read_marker()
        except DamagedError as error:
            manifest = Checkpoints(self.path).newest_manifest() or {}
            if "identity" not in manifest:
                raise DamagedError(
                    f"{error} The folder was left alone. Copy {_MARKER} from a run with the same "
                    "environment, however short, or give a new or empty folder as --model_dir."
                ) from None
            _warn_once(f"{error} Using its copy in the checkpoint at step {manifest['env_steps']:,}.")
            return manifest["identity"]

    def _read_marker(self) -> Dict[str, Any]:
        marker = self.path / _MARKER
        identity = read_json(marker, _MOST_MARKER_BYTES)
        damaged = DamagedError(f"{marker} is damaged, or is not rl_estimator's.")
        if not isinstance(identity, dict):
            raise damaged
        stated = identity.pop("checksum", None)  # Release 0.1.0 wrote none.
        fits = stated is None or stated == json_checksum(identity)
        try:
            require_version(identity.get("format_version"), FORMAT_VERSION, f"The run in {self.path}")
        except DamagedError:
            raise damaged from None
        except UserError as error:
            doubt = "" if fits else f" If no newer release wrote it, {marker} is damaged: delete it."
            raise UserError(f"{error}{doubt}") from None
        try:
            EnvSpec.from_json(identity["spaces"])
            fits &= {"env_fn", "torso_fn"} <= set(identity["needs"]) and (identity["time_limit"] or 1) > 0
        except (KeyError, TypeError, ValueError, AttributeError):
            fits = False
        if not fits:
            raise damaged
        return identity

    def config(self) -> Config:
        return make_config(self.settings())

    def has_first_defaults(self) -> bool:
        """Whether it began on the defaults of release 0.1.0. Formats 1 and 2 say so in their settings."""
        identity, manifest = self.identity(), Checkpoints(self.path).newest_manifest()
        if "has_first_defaults" in identity:
            return identity["has_first_defaults"]
        saved = manifest["config"] if manifest else yaml_text.read_file(self.path / "config.yaml")[0]
        return migrations.had_first_defaults(saved)

    def settings(self) -> Settings:
        """config.yaml may have been edited or lost, so it is laid over the newest checkpoint's settings."""
        self.identity()
        path, manifest = self.path / "config.yaml", Checkpoints(self.path).newest_manifest()
        if manifest is None:
            return migrations.completed(read_settings(path))
        saved = migrations.completed(checked_settings(manifest["config"]))
        if not self.has_config():
            _warn_once(f"{path} is missing. Using the newest checkpoint's settings.")
            return saved
        try:
            written = read_settings(path)
            if saved["network.history"] == "auto":  # Warm-up has perhaps chosen since that checkpoint.
                saved["network.history"] = written.get("network.history", "auto")
            return resume_with(saved, without_open_shapes(written))
        except UserError as error:
            raise UserError(
                f"{error}\nThe fault is in the run's own config.yaml. Delete that file to go on with the "
                "checkpoint's settings."
            ) from None

    def write(self, config: Config, identity: Dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        content = {**identity, "format_version": FORMAT_VERSION}
        text = json.dumps({**content, "checksum": json_checksum(json.loads(json.dumps(content)))})
        write_atomically(self.path / _MARKER, text.encode())
        write_atomically(self.path / "config.yaml", yaml_text.dump(config.model_dump()).encode())

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give a folder as --model_dir.")
        self._refuse_a_study()
        if self.path.is_dir() and not self.exists():
            # A log that the shell opened for this very run is no reason to refuse, nor is a hook's.
            names = [name for name in os.listdir(self.path) if not name.endswith((TEMPORARY, ".log"))]
            names = [name for name in names if not name.startswith((".", "events.out.tfevents."))]
            names = sorted(set(names) - {"lost+found", BEST_EXPORTS})
            if names:
                raise UserError(
                    f"{self.path} holds files that are not a run's ({', '.join(names[:3])}). They were left "
                    "alone. Give a new or empty folder as --model_dir."
                )

    def _refuse_a_study(self) -> None:
        if (self.path / STUDY_MARKER).exists() and not self.exists():
            raise UserError(
                f"{self.path} holds a study, not a run. To use what it found, train with "
                f"--config={self.path / 'best.yaml'} in a new --model_dir."
            )

    def locked(self) -> ContextManager[None]:
        return locked(self.path)


def _drop_inherited_locks() -> None:
    """A process that an environment forked may outlive a killed trainer, and must not keep the run locked."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks a file and not the folder, as only that reaches other machines over NFS."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder / LOCK) as file:
        if not _take(file, folder / LOCK):
            holder = os.pread(file, _MOST_HOLDER_BYTES, 0).decode(errors="replace").strip()
            raise UserError(
                f"Another trainer is running in {folder} ({holder or 'it is just starting'}). "
                "Stop it, or choose another folder."
            )
        with contextlib.suppress(OSError):  # On a full disk, a resume can still sweep.
            os.ftruncate(file, 0)
            os.write(file, f"process {os.getpid()} on {socket.gethostname()}\n".encode())
            os.fsync(file)
        try:
            yield
        finally:
            if file in _held:  # Not deleted: a rival that has it open would lock a file without a name.
                with contextlib.suppress(OSError):
                    os.ftruncate(file, 0)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    _held.add(descriptor)
    try:
        yield descriptor
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def _take(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        logger.warning("%s cannot be locked (%s). Start no second trainer there.", path, error.strerror)
    return True
