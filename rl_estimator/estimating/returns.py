"""From fitted values to one estimated return for each logged episode. Their mean is the estimate.

Each is the value of the first step, plus the weighted errors that the values make along the episode. Where
the values are right, those have a mean of zero under any weights. With the discounts as weights, the sum for
the policy that made the log is the logged return itself.
"""

import numpy as np

from rl_estimator.data.log import Log

_LARGEST_LOG_WEIGHT = 600


def errors_of(log: Log, logged_values: np.ndarray, own_values: np.ndarray, discount: float) -> np.ndarray:
    """r + discount * Q(s', policy) - Q(s, a) for each step, and 0 for a row that is none."""
    following = np.append(own_values[1:], 0)
    following[log.bounds[1:] - 1] = 0
    return (log.rewards + discount * following - logged_values) * log.is_step()


def corrected_returns(log: Log, own_values: np.ndarray, weighted_errors: np.ndarray) -> np.ndarray:
    firsts = log.bounds[:-1]
    return own_values[firsts] + np.add.reduceat(weighted_errors, firsts)


def span_of(steps: np.ndarray, discount: float) -> np.ndarray:
    """So many steps, discounted."""
    return steps if discount == 1 else (1 - discount**steps) / (1 - discount)


def within_reach(log: Log, estimated: np.ndarray, discount: float) -> np.ndarray:
    """Moves their mean to what the log's lowest or highest reward would give, if it lies beyond that."""
    rewards, spans = log.rewards[log.is_step()], [span_of(log.horizons(), discount).mean()]
    reach = np.outer([rewards.min(), rewards.max()], spans + [1.0] * bool(log.terminated.any()))
    return estimated + (np.clip(estimated.mean(), reach.min(), reach.max()) - estimated.mean())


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
