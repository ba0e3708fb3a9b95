"""A logged state and an action as one wide vector, in which a policy's value is close to linear."""

from typing import NamedTuple

import numpy as np

from rl_estimator.data.log import Log
from rl_estimator.estimating.coverage import Comparison, Points

_MOST_RANDOM, _STEPS_EACH = 500, 40


class Pair(NamedTuple):
    """For each row: of the logged action, and of the policy's."""

    logged: np.ndarray
    own: np.ndarray


def features_of(log: Log, states: Points, actions: Comparison, critic: Pair, seed: int) -> Pair:
    """A constant, the critic's values, the state, the action, and random ramps through logged points."""
    random, is_step = np.random.default_rng(seed), log.is_step()
    codes = Pair(*actions.codes(random))
    count = min(_MOST_RANDOM, log.steps // _STEPS_EACH)
    # The action counts as much as a third of the state, however many numbers each has.
    weight = np.sqrt(states.ranks.var(axis=0).sum() / 3 / max(codes.logged[is_step].var(axis=0).sum(), 1e-3))
    points = [np.hstack([states.ranks, np.float32(weight or 1) * code]) for code in codes]
    slopes = random.standard_normal((points[0].shape[1], count), np.float32)
    slopes /= np.maximum((points[0][is_step] @ slopes).std(axis=0), 1e-3)
    corners = np.sum(points[0][random.choice(np.flatnonzero(is_step), count)] * slopes.T, axis=1)
    scale = np.maximum(critic.logged[is_step].std(axis=0), 1e-3)
    values = [(each - critic.logged[is_step].mean(axis=0)) / scale for each in critic]
    ones = np.ones((len(is_step), 1), np.float32)
    return Pair(
        *(
            np.hstack([ones, value, states.values, code, np.maximum(point @ slopes - corners, 0)])
            for value, code, point in zip(values, codes, points)
        )
    )
