"""The contract of every memory. docs/guides/experience-memory.md is the guide.

A memory's batches reach the graph through a Stream, and name their rows in `index`. A WriteBackHook takes
tensors back to those rows within the same step. Its contents are saved as parts of tables, which checkpoints
share, and as a little plain data that names those parts and commits with the weights.
"""

import threading
from pathlib import Path
from typing import Any, Dict, Mapping

from rl_estimator.arrays import Arrays

INDEX, WEIGHT, PRIORITY = "index", "weight", "priority"


class Contents:
    """What a memory holds at one moment."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: Any) -> Arrays:
        raise NotImplementedError

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def save(self, folder: Path) -> Dict[str, Any]:
        """Adds the rows that have changed to `folder`, and returns what `load` needs."""
        raise NotImplementedError

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        """Fills contents that are new."""
        raise NotImplementedError


class Memory:
    """One object for a model's life, whose contents follow the weights from checkpoint to checkpoint."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __deepcopy__(self, copied: Any) -> "Memory":
        """The Estimator copies `params` for every call, and writes to a copy would be lost."""
        return self

    def __len__(self) -> int:
        return len(self._contents)

    def read(self, index: Any) -> Arrays:
        """Copies of these rows, by field."""
        with self._lock:
            return self._contents.read(index)

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        """Replaces some fields of these rows. If anything is refused, nothing is written."""
        with self._lock:
            self._contents.write(index, values)

    @property
    def _contents(self) -> Any:
        raise NotImplementedError
