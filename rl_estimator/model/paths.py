"""Whether a run acts and learns in compiled C. The paths round differently, so a run keeps its own."""

import logging
from typing import Any, Callable, Dict, Optional

from rl_estimator.config.schema import Config
from rl_estimator.native.piece import CannotCompile

Path = Dict[str, bool]  # For ACTING and LEARNING: whether it runs as C.
ACTING, LEARNING = "acting", "learning"

_UPDATES_THAT_REPAY_COMPILING = 3000
_STEPS_THAT_REPAY_COMPILING = 10_000

logger = logging.getLogger(__name__)


def repays_compiling(config: Config) -> bool:
    """Whether the round does, to C or by XLA."""
    train = config.train
    updates = (train.env_steps - train.warmup_steps) / train.collect_steps * train.updates
    return updates >= _UPDATES_THAT_REPAY_COMPILING and not config.learns_whole_episodes


class PathChoice:
    """Tries C where it is wanted. `recorded` is the path that a resumed run has taken so far.

    What the cache holds has no say, or the same command would not give the same run.
    """

    def __init__(self, config: Config, recorded: Optional[Path] = None) -> None:
        train, self._recorded = config.train, recorded
        self.taken = {ACTING: False, LEARNING: False}
        self._obstacles: Dict[str, str] = {}
        if train.native != "auto":
            self._wanted = dict.fromkeys(self.taken, train.native == "true")
        else:
            self._wanted = recorded or {
                ACTING: train.env_steps >= _STEPS_THAT_REPAY_COMPILING or repays_compiling(config),
                # Our C uses one core.
                LEARNING: repays_compiling(config) and (train.device, train.threads) == ("cpu", 1),
            }

    def attempt(self, part: str, compile: Callable[[], Any]) -> Any:
        """What `compile` gives, or None if C is not wanted or not possible."""
        try:
            compiled = compile() if self._wanted[part] else None
        except CannotCompile as error:
            self._obstacles[part], compiled = str(error), None
        self.taken[part] = compiled is not None
        return compiled

    def report(self) -> None:
        """At most one line."""
        sentences = []
        if self._obstacles:
            parts, cause = " and ".join(sorted(self._obstacles)), next(iter(self._obstacles.values()))
            sentences.append(f"TensorFlow does the {parts}, more slowly than C would, since {cause}.")
        changed = [part for part, was in (self._recorded or {}).items() if was != self.taken[part]]
        if changed:
            moved = " and ".join(f"its {part} {'to' if self.taken[part] else 'from'} C" for part in changed)
            sentences.append(f"The resume is not exact: the run moves {moved}, which changes the rounding.")
        if sentences:
            logger.warning("%s", " ".join(sentences))
