"""Which checkpoint is the best: the latest that is not shown to be worse than the highest score so far.

Each is held against that peak and not against the best before it, so small losses cannot add up. Under
`train.limits`, only those that are shown to meet them take part.
"""

from typing import List

import numpy as np

from rl_estimator.envs.limits import may_be_best
from rl_estimator.run_state import Evaluation, Scores

# A lead in a single episode is exactly one standard error, and counts where nothing speaks against it.
_STANDARD_ERRORS = 0.9
_FAR_OUT = 3  # Tukey's outer fence, in interquartile ranges.


def record(scores: Scores, evaluation: Evaluation, returns: List[float]) -> None:
    """`returns` are in the order of the selection episodes."""
    mean, peak = evaluation["return_mean"], _peak(scores)
    if not may_be_best(evaluation):
        scores.latest = {**evaluation, **({"highest_return": peak} if scores.best else {})}
        scores.evaluations_without_gain += 1
        return
    scores.latest = {**evaluation, "highest_return": max(mean, peak)}
    scores.evaluations_without_gain = 0 if mean > peak else scores.evaluations_without_gain + 1
    if mean >= peak:
        scores.peak_returns = returns
    if _would_be_best(scores, mean, returns):
        scores.best = scores.latest


def is_worth_checking(scores: Scores, evaluation: Evaluation, returns: List[float]) -> bool:
    """Against the limits. A mere tie is, once training has taken as many steps as the last check."""
    mean, best = evaluation["return_mean"], scores.best
    if not best or mean > best["return_mean"]:
        return True
    is_cheap = best["limit_steps"] <= evaluation["env_steps"] - best["env_steps"]
    return is_cheap and _would_be_best(scores, mean, returns)


def _peak(scores: Scores) -> float:
    """A new peak is always a new best. Release 0.2.0 had no other, and did not record the peak."""
    return scores.best.get("highest_return", scores.best["return_mean"]) if scores.best else -np.inf


def _would_be_best(scores: Scores, mean: float, returns: List[float]) -> bool:
    best = scores.best
    return not best or mean >= min(best["return_mean"], _peak(scores) - luck(scores.peak_returns, returns))


def luck(earlier: List[float], later: List[float]) -> float:
    """How far the earlier mean may lead without being evidence."""
    count = min(len(earlier), len(later))
    if count < 2:
        return 0.0
    differences = np.subtract(earlier[:count], later[:count])
    noise = _STANDARD_ERRORS * differences.std(ddof=1) / np.sqrt(count)
    # Where heavy losses are rare, a careless policy leads in nearly every episode, and its next loss may
    # lie just outside the list. So a lead must be worth more than one such loss.
    lower, upper = np.percentile(earlier, [25, 75])
    heavy_loss = lower - _FAR_OUT * (upper - lower) - min(earlier)
    return float(max(noise, heavy_loss / len(earlier)))
