"""What the steps in replay show of a task. Each finding is the same in any units of reward."""

from typing import Optional

import numpy as np

from rl_estimator.algorithms.record import Findings
from rl_estimator.memory.store import Store

_FEWEST_STEPS = 200  # Fewer say too little about what is absent.
_FEWEST_STEPS_AN_EPISODE = 20  # In shorter episodes, single random steps get everywhere.
_FAR_MORE = 5
_UNEXPLAINED_SHARE = 1e-6  # Of the rewards' variance. Rounding leaves less.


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
        return Findings(None, ends_early, False, False, False)
    distances = np.abs(rewards - np.median(rewards))
    is_mixed = is_last.any() and not is_last.all()
    pays_at_the_end = is_mixed and distances[is_last].mean() > _FAR_MORE * distances[~is_last].mean()
    pays_often = np.unique(rewards, return_counts=True)[1].max() < len(rewards) / 2
    shows_nothing = (
        not ends_early
        and ages.max() >= _FEWEST_STEPS_AN_EPISODE
        and _follow_from_actions(rewards, store.columns["action"][slots[is_step]])
    )
    return Findings(episode_steps, ends_early, bool(pays_at_the_end), bool(pays_often), bool(shows_nothing))


def _follow_from_actions(rewards: np.ndarray, actions: np.ndarray) -> bool:
    """True for a constant, and for a mere cost of acting."""
    centred = rewards - rewards[0]
    if actions.ndim == 1:
        _, first, group = np.unique(actions, return_index=True, return_inverse=True)
        return bool(
            not centred.any() or (len(first) < len(actions) / 2 and (centred == centred[first][group]).all())
        )
    terms = np.hstack([np.ones((len(actions), 1)), actions, np.abs(actions), np.square(actions)])
    unexplained = centred - terms @ np.linalg.lstsq(terms, centred, rcond=None)[0]
    return bool(unexplained.var() <= _UNEXPLAINED_SHARE * centred.var())
