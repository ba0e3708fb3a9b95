"""Which episodes are set aside. It goes by their order alone, so every seed and every resume agrees."""

from typing import Tuple

import numpy as np

from rl_estimator.offline.log import Log

_GOLDEN = (5**0.5 - 1) / 2


def _places(episodes: int) -> np.ndarray:
    """Spread evenly between 0 and 1, and in step with no cycle that the log's order may have."""
    return np.arange(episodes) * _GOLDEN % 1


def folds_of_rows(log: Log, count: int) -> np.ndarray:
    """Whole episodes share a fold, unless there are too few of them."""
    if log.episodes < 2 * count:
        return np.arange(len(log.rewards)) * count // len(log.rewards)
    return np.repeat((count * _places(log.episodes)).astype(np.int64), np.diff(log.bounds))


def split(log: Log, share: float) -> Tuple[Log, Log]:
    """The episodes to train on, which always hold the first, and that share of held-out ones."""
    is_held_out = _places(log.episodes) > 1 - share
    return log.take(np.flatnonzero(~is_held_out)), log.take(np.flatnonzero(is_held_out))
