"""What the steps in replay show of a task. Each finding is the same in any units of reward."""

from typing import Optional

import numpy as np

from rl_estimator.algorithms.record import Findings
from rl_estimator.memory.store import Store

_FEWEST_STEPS = 200  # Fewer say too little about what is absent.
_FEWEST_STEPS_AN_EPISODE = 20  # In shorter episodes, single random steps get everywhere.
_FAR_MORE = 5
_USUAL_SHARE_OF_SPREAD = 0.05  # Under it, the median step differs from the others by mere noise.
_NO_SIGNAL, _PLAIN_SIGNAL = 0.01, 0.05  # What actions leave unexplained, as shares of the rewards' deviation.
_MOST_KNOTS = 17


def findings(store: Store, time_limit: Optional[int]) -> Findings:
    slots = store.slots_since(np.zeros(store.streams, np.int64))
    ages, terminated = store.columns["age"][slots], store.columns["terminated"][slots]
    is_last = terminated | np.append((ages[1:] == 0) & (ages[:-1] > 0), False)
    is_last &= terminated | ~np.isin(slots, store.slots(np.arange(store.streams), store.written - 1))
    lengths = ages[is_last]
    # Many simulators keep their own clock, and end each episode after as many steps.
    all_alike = len(lengths) > 1 and (lengths == lengths[0]).all() and lengths[0] >= ages.max()
    episode_steps = int(lengths[0]) if all_alike else time_limit
    ends_early = bool((ages[terminated] < (episode_steps or np.inf)).any())

    is_step = ages > 0
    rewards, is_last = store.columns["reward"][slots[is_step]].astype(np.float64), is_last[is_step]
    if len(rewards) < _FEWEST_STEPS:
        return Findings(None, ends_early, False, False, 0.0)
    distances = np.abs(rewards - np.median(rewards))
    is_mixed = is_last.any() and not is_last.all()
    pays_at_the_end = is_mixed and distances[is_last].mean() > _FAR_MORE * distances[~is_last].mean()
    pays_often = np.median(distances) > _USUAL_SHARE_OF_SPREAD * distances.mean()
    shows_nothing = 0.0
    if not ends_early and ages.max() >= _FEWEST_STEPS_AN_EPISODE:
        unexplained = _share_unexplained(rewards, store.columns["action"][slots[is_step]])
        shows_nothing = np.interp(np.sqrt(unexplained), (_NO_SIGNAL, _PLAIN_SIGNAL), (1, 0))
    return Findings(episode_steps, ends_early, bool(pays_at_the_end), bool(pays_often), float(shows_nothing))


def _share_unexplained(rewards: np.ndarray, actions: np.ndarray) -> float:
    """Of the rewards' variance, by a cost of any shape for each dimension of the action."""
    if np.ptp(rewards) == 0:
        return 0.0
    terms = np.hstack([_curves(column) for column in actions.reshape(len(actions), -1).T])
    centred = rewards - rewards.mean()
    weights, _, rank, _ = np.linalg.lstsq(terms, centred, rcond=None)
    if 2 * rank > len(rewards):  # So many terms would fit anything.
        return 1.0
    return np.square(centred - terms @ weights).sum() / (len(rewards) - rank) / centred.var()


def _curves(values: np.ndarray) -> np.ndarray:
    """Columns whose sums are the piecewise linear functions of the values. Few values get any function."""
    knots = np.unique(values)
    if len(knots) > _MOST_KNOTS:
        knots = np.linspace(knots[0], knots[-1], _MOST_KNOTS)
    return np.stack([np.interp(values, knots, peak) for peak in np.eye(len(knots))], axis=1)
