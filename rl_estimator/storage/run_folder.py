"""A run's folder: its identity, its lock and its settings. docs/resuming.md gives the format."""

import contextlib
import fcntl
import json
import os
import unicodedata
from pathlib import Path
from typing import Any, Dict, Iterator, Set, Union

from rl_estimator.config import Config, load_config, reading
from rl_estimator.errors import UserError
from rl_estimator.storage.files import TEMPORARY, DamagedError, require_version, write_atomically

FORMAT_VERSION = 1
SEEDS_MARKER = "seeds.json"
_MARKER = "run.json"
_GLOB_CHARACTERS = "[]*?\\"
_CONTROL_OR_UNDECODABLE = ("Cc", "Cs")

PathLike = Union[str, "os.PathLike[str]"]

_held_locks: Set[int] = set()


def _drop_inherited_locks() -> None:
    """A process that an environment forked may outlive a killed trainer, and must not keep the run locked."""
    while _held_locks:
        os.close(_held_locks.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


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
        return (self.path / _MARKER).is_file()

    def has_config(self) -> bool:
        return self.exists() and (self.path / "config.yaml").is_file()

    def identity(self) -> Dict[str, Any]:
        """`spaces`, and whether the run needs `env_fn` and `torso_fn`."""
        marker = self.path / _MARKER
        if (self.path / SEEDS_MARKER).exists():
            example = min(self.path.glob("seed_*"), default=self.path / "seed_N")
            raise UserError(f"{self.path} holds several seeds. Choose one, such as {example}.")
        if not self.exists():
            raise UserError(f"{self.path} holds no run. Check the path, or train there first.")
        try:
            identity = json.loads(marker.read_bytes())
            version = identity["format_version"]
        except OSError as error:
            raise UserError(f"{marker} cannot be read: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            identity = {}
        else:
            require_version(version, FORMAT_VERSION, f"The run in {self.path}")
        if not {"spaces", "time_limit", "needs"} <= set(identity):
            raise DamagedError(
                f"{marker} is damaged, or is not rl_estimator's, and was left alone. Copy it from a run with "
                "the same environment, or give a new or empty folder as --model_dir."
            )
        return identity

    def config(self) -> Config:
        self.identity()
        return load_config(self.path / "config.yaml")

    def write(self, config: Config, identity: Dict[str, Any]) -> None:
        text = json.dumps({**identity, "format_version": FORMAT_VERSION})
        write_atomically(self.path / _MARKER, text.encode())
        write_atomically(self.path / "config.yaml", reading.dump(config.model_dump()).encode())

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give a folder as --model_dir.")
        if self.path.is_dir() and not self.exists():
            # A log that the shell opened for this very run is no reason to refuse.
            names = [name for name in os.listdir(self.path) if not name.endswith((TEMPORARY, ".log"))]
            names = sorted(name for name in names if not name.startswith(".") and name != "lost+found")
            if names:
                raise UserError(
                    f"{self.path} holds files that are not a run's ({', '.join(names[:3])}). They were left "
                    "alone. Give a new or empty folder as --model_dir."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        _held_locks.add(descriptor)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another trainer is running in {self.path}. Stop it, or choose another folder."
                ) from None
            yield
        finally:
            if descriptor in _held_locks:
                _held_locks.remove(descriptor)
                os.close(descriptor)
