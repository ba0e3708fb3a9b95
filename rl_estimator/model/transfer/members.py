"""Rearranges the axis of a weight that has an entry for each category or choice."""

from typing import List, Sequence

import numpy as np

from rl_estimator.model.transfer.matching import NEW, Members


def _taken(x: np.ndarray, places: np.ndarray, axis: int, handicap: float) -> np.ndarray:
    """A new member gets the mean of those that stay, so as a choice it is never the best."""
    kept = places[places != NEW]
    mean = (np.take(x, kept, axis) if len(kept) else x).mean(axis, keepdims=True)
    return np.take(np.concatenate([x, mean - handicap], axis), places, axis)  # NEW is the last place.


def by_choice(
    x: np.ndarray, members: List[Members], sizes: Sequence[int], axis: int, handicap: float = 0
) -> np.ndarray:
    """For an axis that holds each dimension's members in turn."""
    blocks = np.split(x, np.cumsum(sizes)[:-1], axis)
    return np.concatenate(
        [_taken(blocks[own.dimension], own.places, axis, handicap) for own in members], axis
    )


def by_combination(
    x: np.ndarray, members: List[Members], sizes: Sequence[int], axis: int, handicap: float = 0
) -> np.ndarray:
    """For an axis that holds every combination of the dimensions' members."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    grid = x.reshape(*before, *sizes, *after)
    grid = np.moveaxis(grid, [axis + own.dimension for own in members], range(axis, axis + len(members)))
    for index, own in enumerate(members):
        grid = _taken(grid, own.places, axis + index, handicap)
    return grid.reshape(*before, -1, *after)
