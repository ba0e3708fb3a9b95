"""Reads the checkpoints of a run that may be training, and pruning, meanwhile."""

import logging
import time
from typing import Callable, Iterator, Optional, Set, TypeVar

from rl_estimator.errors import UserError
from rl_estimator.storage.checkpoints import Checkpoints, early_end
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.system.interrupts import waits_for

_POLL_SECONDS = 0.5
_SECONDS_TO_WAIT_FOR_A_RUN = 15  # A trainer started at the same moment needs a few to make its folder.

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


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
    """As `each_checkpoint`, and waits for more until the run is over."""
    folder = RunFolder(model_dir)
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_RUN
    if not folder.has_config():
        logger.info("Waiting for a run to appear in %s.", folder.path)
    while not folder.has_config() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    seen: Set[int] = set()
    while True:
        yield from each_checkpoint(model_dir, use, seen)
        if seen and _is_over(folder, max(seen)):
            return
        _wait_for_checkpoint()


def _is_over(folder: RunFolder, env_steps: int) -> bool:
    train, manifest = folder.config().train, Checkpoints(folder.path).newest_manifest()
    if manifest and env_steps >= manifest["env_steps"] and early_end(train, manifest):
        return True
    return env_steps >= train.env_steps


@waits_for("the run's next checkpoint")
def _wait_for_checkpoint() -> None:
    time.sleep(_POLL_SECONDS)
