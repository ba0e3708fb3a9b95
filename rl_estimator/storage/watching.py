"""Reads the checkpoints and metrics of a run that may be training, and pruning, meanwhile."""

import json
import logging
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, TypeVar

from rl_estimator.errors import UserError
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import require_version
from rl_estimator.storage.run_folder import PathLike, RunFolder

METRICS = "metrics.jsonl"
METRICS_VERSION = 1
_POLL_SECONDS = 0.5
_SECONDS_TO_WAIT_FOR_A_RUN = 15  # A trainer started at the same moment needs a few to make its folder.

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class MetricsReader:
    def __init__(self, run: Path) -> None:
        self._path = run / METRICS
        self._offset = 0

    def read_new(self) -> List[Dict[str, Any]]:
        """The whole lines since the last call; all of them again if a resumed run has cut the log back."""
        try:
            with open(self._path, "rb") as file:
                if file.seek(0, 2) < self._offset:
                    self._offset = 0
                file.seek(self._offset)
                text = file.read()
        except (FileNotFoundError, NotADirectoryError):
            return []
        text = text[: text.rfind(b"\n") + 1]
        self._offset += len(text)
        records = []
        for line in text.splitlines():
            try:
                record = json.loads(line)
                version = record["format_version"]
            except (ValueError, KeyError, TypeError):
                continue  # One edited line is no reason to lose the rest.
            require_version(version, METRICS_VERSION, str(self._path))
            if {"kind", "env_steps", "wall_seconds"} <= set(record):
                records.append(record)
        return records


def each_checkpoint(
    model_dir: PathLike, use: Callable[[int], Result], seen: Optional[Set[int]] = None
) -> Iterator[Result]:
    """Calls `use` with each step count, oldest first, leaving out and adding to `seen`."""
    folder = RunFolder(model_dir)
    folder.identity()
    checkpoints = Checkpoints(folder.path)
    if seen is None and not checkpoints.steps():
        raise UserError(f"{folder.path} has no checkpoint. Train there first, or wait for the first save.")
    seen = set() if seen is None else seen
    for step in sorted(set(checkpoints.steps()) - seen):
        seen.add(step)
        try:
            yield use(step)
        except UserError:
            if step in checkpoints.steps():
                raise
            logger.info("The checkpoint at step %s was pruned before its turn.", f"{step:,}")


def follow(model_dir: PathLike, use: Callable[[int], Result]) -> Iterator[Result]:
    """As `each_checkpoint`, and waits for more until the run has reached its total."""
    folder = RunFolder(model_dir)
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_RUN
    if not folder.has_config():
        logger.info("Waiting for a run to appear in %s.", folder.path)
    while not folder.has_config() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    seen: Set[int] = set()
    while True:
        yield from each_checkpoint(model_dir, use, seen)
        if seen and max(seen) >= folder.config().train.env_steps:
            return
        time.sleep(_POLL_SECONDS)
