"""The parent folder of several seeds: `seeds.json`, and a run in each `seed_N`."""

import json
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from rl_estimator.config import migrations
from rl_estimator.storage.files import reading_record, write_atomically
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
        with reading_record(self._marker, FORMAT_VERSION, _MOST_BYTES, remedy) as stored:
            seeds, sources = stored["seeds"], stored.get("sources", {})
            changed = [str(key) for key in stored.get("changed", [])]
            has_seeds = seeds and all(isinstance(seed, int) and seed >= 0 for seed in seeds)
            if not (has_seeds and isinstance(stored["settings"], dict) and isinstance(sources, dict)):
                raise TypeError
        settings, _ = migrations.without_version(stored["settings"])  # Each seed has its own values.
        return Shared(seeds, settings, stored.get("preset"), sources, changed)

    def write(self, shared: Shared) -> None:
        stored = {"format_version": FORMAT_VERSION, **shared._asdict()}
        write_atomically(self._marker, json.dumps(stored, indent=2).encode())

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.path / f"seed_{seed}")

    def runs(self) -> Dict[int, RunFolder]:
        return {seed: self.run(seed) for seed in self.read().seeds}
