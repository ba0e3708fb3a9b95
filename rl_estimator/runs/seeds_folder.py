"""The parent folder of several seeds: `seeds.json`, and a run in each `seed_N`."""

import json
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from rl_estimator.config import migrations
from rl_estimator.storage.files import DamagedError, read_json, require_version, write_atomically
from rl_estimator.storage.run_folder import SEEDS_MARKER, PathLike, RunFolder, checked_path

FORMAT_VERSION = 3
_MOST_BYTES = 16 << 20


class Shared(NamedTuple):
    """What the seeds of a folder have in common."""

    seeds: List[int] = []  # Begun or not.
    settings: Dict[str, Any] = {}  # What the user chose.
    preset: Optional[Dict[str, Any]] = None
    # Versions 1 and 2 have neither.
    sources: Dict[str, int] = {}  # From `source_checksums`.
    changed: List[str] = []  # The keys that changed how the seeds learn, after they had begun.


class SeedsFolder:
    def __init__(self, path: PathLike) -> None:
        self.path: Path = checked_path(path)
        self._marker = self.path / SEEDS_MARKER

    def exists(self) -> bool:
        return self._marker.is_file()

    def read(self) -> Shared:
        remedy = "Restore it from a copy. Each seed_N folder is a whole run, which opens without it."
        try:
            stored = read_json(self._marker, _MOST_BYTES)
            require_version(stored["format_version"], FORMAT_VERSION, str(self._marker))
            numbers = [isinstance(seed, int) and seed >= 0 for seed in stored["seeds"]]
            sources, changed = stored.get("sources", {}), [*map(str, stored.get("changed", []))]
            kinds = {type(stored["settings"]), type(sources)}
            if not numbers or not all(numbers) or kinds != {dict}:
                raise TypeError
        except DamagedError as error:
            raise DamagedError(f"{error} {remedy}") from None
        except (KeyError, TypeError):
            raise DamagedError(f"{self._marker} is damaged. {remedy}") from None
        settings, _ = migrations.without_version(stored["settings"])  # Each seed has its own values.
        return Shared(stored["seeds"], settings, stored.get("preset"), sources, changed)

    def write(self, shared: Shared) -> None:
        stored = {"format_version": FORMAT_VERSION, **shared._asdict()}
        write_atomically(self._marker, json.dumps(stored, indent=2).encode())

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.path / f"seed_{seed}")

    def runs(self) -> Dict[int, RunFolder]:
        return {seed: self.run(seed) for seed in self.read().seeds}
