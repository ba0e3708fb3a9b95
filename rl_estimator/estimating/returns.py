"""From a fitted critic to one estimated return for each logged episode. Their mean is the estimate.

Each adds to the critic's value of the first step the errors that the critic makes along the episode. Where the
critic is right, those have a mean of zero under any weights. For the policy that made the log, every weight is 1,
and the sum is the logged return itself.
"""

import numpy as np

from rl_estimator.data.log import Log

_LARGEST_LOG_WEIGHT = 600


def errors_of(log: Log, logged_values: np.ndarray, own_values: np.ndarray, discount: float) -> np.ndarray:
    """r + discount * Q(s', policy) - Q(s, a) for each step, and 0 for a row that is none."""
    following = np.append(own_values[1:], 0)
    following[log.bounds[1:] - 1] = 0
    return (log.rewards + discount * following - logged_values) * log.is_step()


def corrected_returns(
    log: Log, own_values: np.ndarray, errors: np.ndarray, weights: np.ndarray, discount: float
) -> np.ndarray:
    firsts = log.bounds[:-1]
    return own_values[firsts] + np.add.reduceat(discount ** log.ages() * weights * errors, firsts)


def weights_by_likeness(log: Log, is_alike: np.ndarray, discount: float) -> np.ndarray:
    """The steps on which the log acted like the policy stand in for all."""
    importance = discount ** log.ages() * log.is_step()
    alike = importance @ is_alike
    # If those are a few late ones, their errors are no guide to the early steps that count.
    share = max(alike / importance.sum(), np.count_nonzero(is_alike) / log.steps / 2)
    return is_alike / share


def weights_by_probability(log: Log, agrees: np.ndarray) -> np.ndarray:
    """Products of probability ratios, self-normalised at each age (Thomas and Brunskill, 2016)."""
    assert log.probabilities is not None
    is_step, ages, sizes = log.is_step(), log.ages(), np.diff(log.bounds)

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - np.repeat((sums - values)[log.bounds[:-1]], sizes)

    log_ratios = -np.log(np.where(is_step, log.probabilities, 1).astype(np.float64))
    ratios = np.exp(np.minimum(so_far(log_ratios), _LARGEST_LOG_WEIGHT)) * (so_far(is_step & ~agrees) == 0)
    # An episode that has ended keeps its last ratio.
    ended = np.bincount(sizes, ratios[log.bounds[1:] - 1]).cumsum()[:-1]
    totals = (np.bincount(ages, ratios) + ended)[ages]
    return log.episodes * ratios / np.where(totals > 0, totals, 1)
