"""The replay of a run on logs: the whole log, which never changes."""

from pathlib import Path
from typing import Any, Dict, Optional

import numpy as np

from rl_estimator.algorithms import algorithm_named
from rl_estimator.algorithms.record import Findings
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.memory.findings import findings
from rl_estimator.memory.samplers import make_sampler
from rl_estimator.memory.store import Store
from rl_estimator.memory.windows import Transitions
from rl_estimator.offline.choosing.values import inverse_probabilities
from rl_estimator.offline.log import Log
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system import randomness

_ROWS_AT_ONCE = 1 << 18
_ROWS_FOR_STATISTICS = 200_000
_ROWS_EXAMINED = 20_000


class _Weighted(Transitions):
    """With the inverse of the probability that each step's action had."""

    def __init__(self, config: Config, log: Log, store: Store) -> None:
        super().__init__(config, log.spec, store)
        # The store has one more row than the log after each terminated episode.
        self._weights = np.insert(inverse_probabilities(log), log.bounds[1:][log.terminated], 0)

    def gather(self, streams: np.ndarray, items: np.ndarray, may_relabel: bool = False) -> Arrays:
        return {**super().gather(streams, items), "importance": self._weights[items[:, None]]}


class LoggedContents(EpisodicContents):
    """A checkpoint holds none of the rows, which a resume reads again. A core's stored states are zeros."""

    def __init__(self, config: Config, log: Log, state_size: int) -> None:
        self._allocate(config, log.spec, state_size, log.steps + log.episodes, 1)
        if algorithm_named(config.agent.algo or "").is_cross_validated and log.probabilities is not None:
            self._windows = _Weighted(config, log, self.store)
            self._sampler = make_sampler(self._windows, config, randomness.generator(config.seed, "sampling"))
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


def findings_in_log(log: Log, time_limit: Optional[int]) -> Findings:
    """The log stands in for warm-up."""
    rows = log.spread_sample(_ROWS_EXAMINED).store_rows()
    store = Store(log.spec, len(rows["age"]), 1)
    store.write(0, rows)
    longest = None if log.terminated.all() else int(log.lengths()[~log.terminated].max())
    return findings(store, time_limit or longest)._replace(mean_episode_steps=float(log.lengths().mean()))
