"""Fitted Q evaluation by least squares, one age after the other (Duan and Wang, 2020).

The fit is exact, and its estimate is a weighted sum of logged rewards. The weights give the luck of the
sample, and show on how much of the log the estimate rests.
"""

from typing import Iterator, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.offline.log import Log

_RIDGE = 1e-5
_LEAST_IMPORTANCE = 1e-4  # Rewards that are discounted further change no value.
_LEAST_SURVIVAL = 0.1
_BANDS = 32  # For the interval, neighbouring ages are taken together.
_ROWS_AT_ONCE = 4096


class Pair(NamedTuple):
    """For each row: of the logged action, and of the policy's."""

    logged: np.ndarray
    own: np.ndarray


def watched_shares(log: Log) -> np.ndarray:
    """For each age, the share of episodes that are not cut before that step (Kaplan and Meier, 1958)."""
    lengths = log.lengths()
    cut, ended = (
        np.bincount(lengths[own], minlength=lengths.max() + 1) for own in (~log.terminated, log.terminated)
    )
    at_risk = log.episodes - np.cumsum(cut + ended) + cut
    return np.cumprod(1 - cut[:-1] / at_risk[:-1])


def importance_by_age(log: Log, discount: float) -> np.ndarray:
    """What a reward counts in the log's mean return, up to the last age that counts at all."""
    watched = watched_shares(log)
    importance = watched * discount ** np.arange(len(watched))
    return importance[importance >= _LEAST_IMPORTANCE * importance[0]]


class Fit(NamedTuple):
    returns: np.ndarray  # An estimate for each episode, with what its errors add through the fit.
    values: Pair  # For each row, with the policy acting from the next step on.
    errors: np.ndarray  # Those that the values make in each step.
    weights: np.ndarray  # Of each row's reward in the sum of `returns`.
    need: np.ndarray  # The same, but shared evenly among rows that are alike.


def fit(
    log: Log, features: Pair, discount: float, emphasis: Optional[np.ndarray] = None, learned: int = 0
) -> Fit:
    """With an `emphasis` for each row, a return is the value of the episode's first step.

    Without one, it is the logged return plus the discounted advantages of the policy's actions. The policy
    that made the log then gains exactly nothing.

    The first feature is the constant, and the last `learned` ones are a critic's units.
    """
    importance = importance_by_age(log, discount)
    farthest, firsts, width = len(importance), log.bounds[:-1], features.logged.shape[1]
    discounts = np.append(importance[1:] / importance[:-1], [0, 0])  # The discount at each age.
    ages = np.minimum(log.ages(), farthest)
    (gram, onward), (rewarded, visited) = np.zeros((2, width, width)), np.zeros((2, width))
    asked = np.zeros((farthest + 1, width))  # The features to be valued, by age.
    seen, went_on = np.zeros_like(asked), np.zeros((farthest + 1, 2))
    is_plain = emphasis is None
    direct = discount ** log.ages() * log.is_step() * is_plain
    emphasis = (np.ones(len(ages)) if emphasis is None else emphasis).astype(np.float32)
    if not is_plain:
        asked[0] = features.own[firsts].sum(axis=0, dtype=np.float64)
    for rows, now, following in _blocks(log, features):
        weighted = (emphasis[rows, None] * now).T
        gram += weighted @ now
        onward += weighted @ following
        rewarded += weighted @ log.rewards[rows]
        _add_by(seen, ages[rows], weighted.T)
        _add_by(went_on, ages[rows], np.column_stack([emphasis[rows] * following[:, 0], emphasis[rows] ** 2]))
        if is_plain:
            visited += direct[rows] @ now
            _add_by(asked, ages[rows], direct[rows, None] * (features.own[rows] - now))
    # Units are much alike. With few steps for each, their small differences would let the values run away.
    ridge = [0] + [_RIDGE] * (width - 1 - learned) + [max(_RIDGE, (width / log.steps) ** 2)] * learned
    inverse = np.linalg.inv(gram + gram[0, 0] * np.diag(ridge))
    carried = discounts * _survival_ratios(seen[:, 0], seen @ (inverse @ onward[:, 0]), *went_on.T)
    solutions, pulls = np.zeros((2, farthest + 2, width))
    for age in reversed(range(farthest)):
        solutions[age] = inverse @ (rewarded + carried[age] * (onward @ solutions[age + 1]))
    for age in range(farthest):
        pulls[age] = inverse @ (asked[age] + carried[age - 1] * (pulls[age - 1] @ onward))
    bands = np.array_split(np.arange(farthest), min(_BANDS, farthest))
    pull = np.column_stack([pulls[band].sum(axis=0) for band in bands])
    before = np.column_stack([solutions[band].mean(axis=0) for band in bands])
    after = np.column_stack([carried[band] @ solutions[band + 1] / len(band) for band in bands])
    logged, own, errors, influence, fitted, evened = np.zeros((6, len(ages)))
    for rows, now, following in _blocks(log, features):
        solution = solutions[ages[rows]]
        logged[rows], own[rows] = (np.einsum("ij,ij->i", x, solution) for x in (now, features.own[rows]))
        ahead = discounts[ages[rows]] * np.einsum("ij,ij->i", following, solutions[ages[rows] + 1])
        errors[rows] = log.rewards[rows] + ahead - logged[rows]
        shares = emphasis[rows, None] * (now @ pull)
        influence[rows] = np.sum(
            shares * (log.rewards[rows, None] + following @ after - now @ before), axis=1
        )
        fitted[rows], evened[rows] = shares.sum(axis=1), now @ (inverse @ visited)
    returns = np.add.reduceat(direct * (log.rewards + own - logged) + influence, firsts)
    returns += 0 if is_plain else own[firsts]
    return Fit(returns, Pair(logged, own), errors, direct + fitted, evened + fitted)


def _survival_ratios(
    steps: np.ndarray, expected: np.ndarray, observed: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """For each age: how many episodes go on, over how many the state alone would let go on.

    Where the clock ends episodes and no column tells the time, a fit would else end some at every age. The
    ratios are shrunk to 1 as far as luck explains their spread. All counts are under the emphasis,
    and `squares` sums its squares.
    """
    going_on, is_seen = observed.sum() / steps.sum(), steps > 0
    if not 0 < going_on < 1 - 1e-6:
        return np.ones(len(steps))
    chi_square = np.sum((observed - expected)[is_seen] ** 2 / squares[is_seen]) / (going_on * (1 - going_on))
    kept = 1 - (is_seen.sum() / max(chi_square, is_seen.sum())) ** 2
    return 1 + kept * (observed - expected) / np.maximum(expected, _LEAST_SURVIVAL * steps + 1e-30)


def _blocks(log: Log, features: Pair) -> Iterator[Tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Steps, their features, and those of the policy in the next state, which are zero after an ending."""
    steps, terminal = np.flatnonzero(log.is_step()), log.bounds[1:][log.terminated] - 1
    goes_on = ~np.isin(steps, terminal)
    for start in range(0, len(steps), _ROWS_AT_ONCE):
        rows, going = steps[start : start + _ROWS_AT_ONCE], goes_on[start : start + _ROWS_AT_ONCE]
        yield rows, features.logged[rows], features.own[rows + going] * going[:, None]


def _add_by(sums: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    sums[distinct] += np.add.reduceat(values[order], starts)
