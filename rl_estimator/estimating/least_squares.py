"""Fitted Q evaluation by least squares, one horizon after the other (Duan and Wang, 2020).

The fit is exact, and its estimate is a weighted sum of logged rewards. The weights give the interval, and
show on how much of the log the estimate rests.
"""

from typing import Iterator, NamedTuple, Tuple

import numpy as np

from rl_estimator.data.log import Log
from rl_estimator.estimating.features import Pair

_RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # The first under which values do not run away is taken.
_LEAST_IMPORTANCE = 1e-4  # Rewards that are discounted further change no value.
_EARLY_STEPS = 20
_BANDS = 64  # For the interval, neighbouring horizons are taken together.
_ROWS_AT_ONCE = 4096


class Fit(NamedTuple):
    """For each row."""

    values: Pair  # Up to its episode's horizon, with the policy acting from the next step on.
    weights: np.ndarray  # Of its reward in the estimate, times the number of episodes.
    early_weights: np.ndarray  # For the first steps alone, where no ridge is needed that could hide a gap.
    influence: np.ndarray  # What its error adds to the estimate through the fit, likewise.
    is_exact: bool  # False if the values would have run away without a ridge that bends them.

    @property
    def effective_steps(self) -> float:
        """So many steps of equal weight would tell as much."""
        return float(min(w.sum() ** 2 / np.square(w).sum() for w in (self.weights, self.early_weights)))


def fit(log: Log, features: Pair, discount: float) -> Fit:
    farthest = int(min(log.horizons().max(), _steps_that_count(discount)))
    ages, is_step = log.ages(), log.is_step()
    left = np.minimum(log.steps_left(), farthest)
    importance, width = discount**ages * is_step, features.logged.shape[1]
    gram, onward, rewarded = np.zeros((width, width)), np.zeros((width, width)), np.zeros(width)
    departures = np.zeros((farthest + 1, width))  # Of the policy from the log, by the steps that are left.
    for rows, now, following in _blocks(log, features):
        gram += now.T @ now
        onward += discount * now.T @ following
        rewarded += now.T @ log.rewards[rows]
        _add_by(departures, left[rows], importance[rows, None] * (features.own[rows] - now))
    inverse, ridge = _stable_inverse(gram, onward, farthest)
    solutions, pulls = np.zeros((2, farthest + 2, width))
    for horizon in range(1, farthest + 1):
        solutions[horizon] = inverse @ (rewarded + onward @ solutions[horizon - 1])
    for horizon in range(farthest, 0, -1):
        pulls[horizon] = inverse @ (departures[horizon] + pulls[horizon + 1] @ onward)
    early_pull = _early_pull(gram, onward, features.own[log.bounds[:-1]], min(farthest, _EARLY_STEPS))
    bands = np.array_split(np.arange(1, farthest + 1), min(_BANDS, farthest))
    pull = np.column_stack([pulls[band].sum(axis=0) for band in bands])
    before, after = (np.column_stack([solutions[band - i].mean(axis=0) for band in bands]) for i in (0, 1))
    found = Fit(
        Pair(*np.zeros((2, len(ages)))),
        importance,
        np.zeros(len(ages)),
        np.zeros(len(ages)),
        ridge == _RIDGES[0],
    )
    for rows, now, following in _blocks(log, features):
        for values, each in zip(found.values, features):
            values[rows] = np.einsum("ij,ij->i", each[rows], solutions[left[rows]])
        errors, shares = log.rewards[rows, None] + discount * following @ after - now @ before, now @ pull
        found.weights[rows] += shares.sum(axis=1)
        found.early_weights[rows] = now @ early_pull
        found.influence[rows] = np.sum(shares * errors, axis=1)
    return found


def _steps_that_count(discount: float) -> float:
    if discount in (0, 1):
        return np.inf if discount else 1
    return np.ceil(np.log(_LEAST_IMPORTANCE) / np.log(discount))


def _blocks(log: Log, features: Pair) -> Iterator[Tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Steps, their features, and those of the policy in the next state, which are zero after an ending."""
    steps, terminal = np.flatnonzero(log.is_step()), log.bounds[1:][log.terminated] - 1
    goes_on = ~np.isin(steps, terminal)
    for start in range(0, len(steps), _ROWS_AT_ONCE):
        rows, going = steps[start : start + _ROWS_AT_ONCE], goes_on[start : start + _ROWS_AT_ONCE]
        yield rows, features.logged[rows].astype(np.float64), features.own[rows + going] * going[:, None]


def _add_by(sums: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    sums[distinct] += np.add.reduceat(values[order], starts)


def _inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    """The first feature is the constant 1, which is not shrunk."""
    return np.linalg.inv(gram + np.diag([0] + [ridge * gram[0, 0]] * (len(gram) - 1)))


def _stable_inverse(gram: np.ndarray, onward: np.ndarray, horizon: int) -> Tuple[np.ndarray, float]:
    for ridge in _RIDGES:
        inverse = _inverse(gram, ridge)
        if horizon == 1 or np.abs(np.linalg.eigvals(inverse @ onward)).max() < 1 + 1 / horizon:
            break
    return inverse, ridge


def _early_pull(gram: np.ndarray, onward: np.ndarray, firsts: np.ndarray, steps: int) -> np.ndarray:
    inverse = _inverse(gram, _RIDGES[0])
    pulls = [inverse @ firsts.sum(axis=0, dtype=np.float64)]
    for _ in range(steps - 1):
        pulls.append(inverse @ (pulls[-1] @ onward))
    return np.sum(pulls, axis=0)
