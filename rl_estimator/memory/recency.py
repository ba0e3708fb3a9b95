"""Draws that favour recent steps, as far as the old ones would drown them."""

import numpy as np

from rl_estimator.algorithms.record import ramp
from rl_estimator.memory.store import Store

_ROWS_COMPARED = 1000
_HARMLESS, _DROWNING = 8, 24  # How many times as widely as the newest the oldest rewards spread.


def need_to_forget(store: Store) -> float:
    """From 0 to 1. Old steps show what to avoid, so they stay unless their errors would dwarf all others."""
    streams = np.arange(store.streams)[:, None]
    count = min(-(-_ROWS_COMPARED // store.streams), int((store.written - store.oldest).min()))
    old, new = (
        _spread(store, store.slots(streams, first[:, None] + np.arange(count)))
        for first in (store.oldest, store.written - count)
    )
    return ramp(old / new, _HARMLESS, _DROWNING) if new else 0.0


def made_recent(places: np.ndarray, first: np.ndarray, end: np.ndarray, power: float) -> np.ndarray:
    """Items with chances as their numbers to that power, from places that are uniform in [first, end)."""
    share, lowest = (places - first) / (end - first), (first / end) ** (power + 1)
    moved = end * (lowest + share * (1 - lowest)) ** (1 / (power + 1))
    return moved.astype(np.int64).clip(first, end - 1)


def _spread(store: Store, slots: np.ndarray) -> float:
    rewards = store.columns["reward"][slots][store.columns["age"][slots] > 0].astype(np.float64)
    return float(np.abs(rewards - rewards.mean()).mean()) if len(rewards) else 0.0
