"""Features in which a policy's value is close to linear: the last layer of a small critic of that policy.

The critic's own values are not used. They are rough, and show nothing of how far off they are.
"""

from typing import Optional

import numpy as np

from rl_estimator.offline.choosing.networks import Features, Network, Recipe
from rl_estimator.offline.estimates.least_squares import Pair, importance_by_age
from rl_estimator.offline.log import Log

_RECIPE = Recipe((64, 64), 1e-6, 0.0, updates=2000, batch_size=128, learning_rate=0.005)
_STEPS_A_UNIT = 40  # A small log gets fewer units, and fewer passes, or they would fit its noise.
_MOST_PASSES, _FEWEST_UPDATES = 12, 300
_LONGEST_HORIZON = 30
_PENALTY = 0.17  # Over the root of the steps. Units that learned the log's luck would hide it.


def units_of(
    log: Log, states: np.ndarray, codes: Pair, discount: float, emphasis: Optional[np.ndarray], seed: int
) -> Pair:
    """For each row. Steps are learned from in proportion to their `emphasis`."""
    steps, count = np.flatnonzero(log.is_step()), len(states)
    inputs = np.vstack([np.hstack([states, code]) for code in codes])
    width = int(np.clip(len(steps) // _STEPS_A_UNIT, 2, _RECIPE.hidden[-1]))
    updates = int(np.clip(_MOST_PASSES * len(steps) // _RECIPE.batch_size, _FEWEST_UPDATES, _RECIPE.updates))
    penalty = _PENALTY / len(steps) ** 0.5
    recipe = _RECIPE._replace(hidden=(_RECIPE.hidden[0], width), updates=updates, network_penalty=penalty)
    # Three outputs: the reward, and values at a middling and a long horizon. Each is scaled to about 1.
    horizons = np.geomspace(1, min(importance_by_age(log, discount).sum(), _LONGEST_HORIZON), 3)
    discounts, scales = np.float32(1 - 1 / horizons), np.float32(horizons**-0.5)
    mean = log.rewards[steps].mean(dtype=np.float64)
    # Values are learned less the mean reward for ever, so an ending costs what is then lost.
    goes_on = np.ones((count, 1), np.float32)
    goes_on[log.bounds[1:] - 1] = 0
    paid = (log.rewards - mean)[:, None] - (1 - goes_on) * mean * (horizons - 1)
    paid = np.float32(scales * paid / (paid[steps].std(axis=0).max() or 1))
    lowest, highest = horizons * paid[steps].min(axis=0), horizons * paid[steps].max(axis=0)
    nothing = np.zeros((len(inputs), 1), np.float32)
    network = Network(Features(inputs, nothing[:, :0].astype(np.int64), 0), 3, recipe, False, nothing)

    shares = None if emphasis is None else emphasis[steps] / emphasis[steps].sum()
    drawn = np.random.default_rng(seed).choice(steps, updates * recipe.batch_size, p=shares)

    def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        following = network(count + np.minimum(rows + 1, count - 1)).clip(lowest, highest)
        return np.float32(
            outputs - paid.take(rows, axis=0) - goes_on.take(rows, axis=0) * discounts * following
        )

    units = network.fit(drawn, gradient, seed).last_layer(np.arange(len(inputs)))
    units /= np.maximum(units[steps].std(axis=0), 0.05 * units[steps].std() + 1e-9)
    return Pair(*np.split(units - units[steps].mean(axis=0), 2))
