"""Fitted Q evaluation by least squares, one horizon after the other (Duan and Wang, 2020).

The fit is exact, and its estimate is a weighted sum of logged rewards. The weights give the interval, and
show on how much of the log the estimate rests.
"""

from typing import Iterator, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.offline.estimates.coverage import Comparison, Points
from rl_estimator.offline.log import Log

_RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # The first under which values do not run away is taken.
_LEAST_IMPORTANCE = 1e-4  # Rewards that are discounted further change no value.
_EARLY_STEPS = 20
_REFITS, _LEAST_EMPHASIS = 2, 0.05
_BANDS = 64  # For the interval, neighbouring horizons are taken together.
_ROWS_AT_ONCE = 4096
_MOST_RANDOM, _STEPS_EACH = 500, 40


class Pair(NamedTuple):
    """For each row: of the logged action, and of the policy's."""

    logged: np.ndarray
    own: np.ndarray


def features_of(log: Log, states: Points, actions: Comparison, critic: Pair, seed: int) -> Pair:
    """A state and an action as one wide vector, in which a policy's value is close to linear.

    It holds a constant, the critic's values, the state, the action, and random ramps through logged points.
    """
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


class Fit(NamedTuple):
    """The arrays have an entry for each row. Weights are times the number of episodes."""

    values: Pair  # Up to its episode's horizon, with the policy acting from the next step on.
    direct: np.ndarray  # The weight with which its error is to be added to the first step's value.
    influence: np.ndarray  # What its error adds to the estimate through the fit.
    weights: np.ndarray  # Of its reward in the estimate.
    need: np.ndarray  # The same, but shared evenly among rows that are alike.
    effective_steps: float  # So many steps of equal weight would tell as much.
    is_exact: bool  # False if the values would have run away without a ridge that bends them.


def fit(log: Log, features: Pair, discount: float) -> Fit:
    """A plain fit is best where the log is dense. For a policy that lives elsewhere, it is made again."""
    is_step = log.is_step()
    fits = [_weighted_fit(log, features, discount, None)]
    plain = fits[0]
    is_like_the_log = _effective_count(plain.weights) > _effective_count(plain.direct) / 2
    while plain.is_exact and not is_like_the_log and len(fits) <= _REFITS:
        needs = [np.maximum(each.need, 0) for each in fits]
        emphasis = np.mean([need / need[is_step].mean() for need in needs], axis=0) + _LEAST_EMPHASIS
        refit = _weighted_fit(log, features, discount, emphasis)
        if not refit.is_exact:
            break
        fits.append(refit)
    # The plain fit spreads its weight the widest, so it shows how much of the log could be of use at all.
    return fits[-1]._replace(weights=plain.weights, effective_steps=plain.effective_steps)


def _weighted_fit(log: Log, features: Pair, discount: float, emphasis: Optional[np.ndarray]) -> Fit:
    """Without an `emphasis` for each row, it only fits how the policy's return differs from the logged."""
    farthest = int(min(log.horizons().max(), _steps_that_count(discount)))
    ages, firsts, width = log.ages(), log.bounds[:-1], features.logged.shape[1]
    left = np.minimum(log.steps_left(), farthest)
    (gram, onward), (rewarded, visited) = np.zeros((2, width, width)), np.zeros((2, width))
    asked = np.zeros((farthest + 1, width))  # The features to be valued, by the steps that are left.
    if emphasis is None:
        emphasis, direct = np.ones(len(ages)), discount**ages * log.is_step()
    else:
        direct = np.zeros(len(ages))
        _add_by(asked, left[firsts], features.own[firsts].astype(np.float64))
    for rows, now, following in _blocks(log, features):
        weighted = (emphasis[rows, None] * now).T
        gram += weighted @ now
        onward += discount * weighted @ following
        rewarded += weighted @ log.rewards[rows]
        visited += direct[rows] @ now
        _add_by(asked, left[rows], direct[rows, None] * (features.own[rows] - now))
    inverse, ridge = _stable_inverse(gram, onward, farthest)
    solutions, pulls = np.zeros((2, farthest + 2, width))
    for horizon in range(1, farthest + 1):
        solutions[horizon] = inverse @ (rewarded + onward @ solutions[horizon - 1])
    for horizon in range(farthest, 0, -1):
        pulls[horizon] = inverse @ (asked[horizon] + pulls[horizon + 1] @ onward)
    # For the first steps alone, no ridge is needed that could hide a gap.
    early_pull = _early_pull(gram, onward, features.own[firsts], min(farthest, _EARLY_STEPS))
    bands = np.array_split(np.arange(1, farthest + 1), min(_BANDS, farthest))
    pull = np.column_stack([pulls[band].sum(axis=0) for band in bands])
    before, after = (np.column_stack([solutions[band - i].mean(axis=0) for band in bands]) for i in (0, 1))
    logged, own, influence, fitted, evened, early = np.zeros((6, len(ages)))
    for rows, now, following in _blocks(log, features):
        for values, each in zip((logged, own), features):
            values[rows] = np.einsum("ij,ij->i", each[rows], solutions[left[rows]])
        errors = log.rewards[rows, None] + discount * following @ after - now @ before
        shares = emphasis[rows, None] * (now @ pull)
        influence[rows], fitted[rows] = np.sum(shares * errors, axis=1), shares.sum(axis=1)
        evened[rows], early[rows] = now @ (inverse @ visited), now @ early_pull
    weights, is_exact = direct + fitted, ridge == _RIDGES[0]
    effective_steps = min(_effective_count(weights), _effective_count(early))
    return Fit(Pair(logged, own), direct, influence, weights, evened + fitted, effective_steps, is_exact)


def _effective_count(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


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
