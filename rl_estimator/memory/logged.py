"""The replay of a run on logs: the whole log, which never changes."""

from pathlib import Path
from typing import Any, Dict

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.data.log import Log
from rl_estimator.errors import UserError
from rl_estimator.memory.episodic import EpisodicContents

_ROWS_AT_ONCE = 1 << 18
_ROWS_FOR_STATISTICS = 200_000


class LoggedContents(EpisodicContents):
    """A checkpoint holds none of the rows, which a resume reads again. A core's stored states are zeros."""

    def __init__(self, config: Config, log: Log, state_size: int) -> None:
        self._allocate(config, log.spec, state_size, log.steps + log.episodes, 1)
        for piece in log.pieces(np.arange(log.episodes), _ROWS_AT_ONCE):
            self.store.write(0, piece.store_rows())
        if not self.is_ready():
            raise UserError(
                f"The log's {log.steps:,} steps are too few for one sequence. Lower replay.sequence_length, "
                "or leave out network.core."
            )
        rewards = log.rewards[log.is_step()]
        self._extreme_rewards = np.array([rewards.min(), rewards.max()])

    def recent_rewards(self, steps: int) -> np.ndarray:
        return self._extreme_rewards

    def save(self, folder: Path) -> Dict[str, Any]:
        return {"sampler": self._sampler.save(folder), "counted": self._counted}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self._sampler.load(folder, state["sampler"])
        self._counted = state["counted"]

    def _uncounted_slots(self) -> np.ndarray:
        count = int(self.store.written[0] - self._counted[0])
        if count <= _ROWS_FOR_STATISTICS:
            return np.arange(count)
        # Not every nth row, which might always be an episode's first.
        return np.random.default_rng(0).integers(count, size=_ROWS_FOR_STATISTICS)
