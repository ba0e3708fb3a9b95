"""What a log says of one policy, in a form in which two policies can be compared episode by episode."""

from typing import Any, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.envs.rollouts import confidence_interval
from rl_estimator.offline.log import Log

FEWEST_EPISODES = 10
MOST_UNCOVERED = 0.05
_EFFECTIVE_SHARE, _EFFECTIVE_STEPS = 0.02, (50, 400)  # The share that is asked for, within these counts.
_NORMAL, _STUDENT_OF_THREE = 1.96, 3.18
_UNSEEN_EVENTS = 2  # As Agresti and Coull (1998) add to a count.
_MOST_EXCESS = 1.25


class Valuation(NamedTuple):
    """`doubts` say why there is no figure. With any, the rest may be missing or meaningless."""

    returns: Any = None  # An estimate for each episode. Their mean is the policy's.
    doubts: Tuple[str, ...] = ()
    refits: Any = 0.0  # How far the means of three other fits lie from it.
    shared_error: float = 0.0  # What is allowed for an error that no refit shows.
    stakes: Any = 0.0  # For each row: what a rare reward in it would have changed.
    slack: float = 0.0  # What the few steps that the log does not cover could change.
    doubly_robust: Any = None  # For each episode, where the log has probabilities.
    outside_share: Optional[float] = None
    effective_steps: Optional[int] = None

    def minus(self, other: "Valuation") -> "Valuation":
        if self.doubts or other.doubts:
            return Valuation(doubts=self.doubts or other.doubts)
        returns, refits = self.returns - other.returns, self.refits - other.refits
        shared_error = self.shared_error - other.shared_error
        return Valuation(
            returns, (), refits, shared_error, self.stakes - other.stakes, self.slack + other.slack
        )

    def mean(self) -> Optional[float]:
        return None if self.doubts else float(self.returns.mean())

    def interval(self) -> Optional[List[float]]:
        """95%, for the luck of the sample, rare rewards that it may lack, and the error of the fit."""
        if self.doubts:
            return None
        low, high = confidence_interval(self.returns)
        unseen = _NORMAL * _UNSEEN_EVENTS**0.5 * leading_size(self.stakes) / len(self.returns)
        of_the_fit = np.hypot(_STUDENT_OF_THREE * self.disagreement(), self.shared_error)
        half = np.linalg.norm([(high - low) / 2, unseen, of_the_fit]) + self.slack
        return [float((low + high) / 2 - half), float((low + high) / 2 + half)]

    def disagreement(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.refits))))


def leading_size(values: Any) -> float:
    """That of the values which make up most of the variance, however rare they are."""
    squares = np.square(values, dtype=np.float64)
    return float(np.sqrt(np.sum(squares**2) / np.sum(squares))) if np.any(squares) else 0.0


def effective_count(weights: np.ndarray) -> int:
    """So many steps of equal weight would tell as much."""
    return int(round(weights.sum() ** 2 / np.square(weights).sum())) if weights.any() else 0


def too_few_episodes(log: Log, fewest: int = FEWEST_EPISODES) -> Iterator[str]:
    if log.episodes < fewest:
        yield (
            f"it needs at least {fewest} episodes, and the log has {log.episodes}. "
            "Cut a long record into periods with data.episode."
        )


def too_few_steps(log: Log, effective_steps: int) -> Iterator[str]:
    if effective_steps < min(np.clip(_EFFECTIVE_SHARE * log.steps, *_EFFECTIVE_STEPS), log.steps / 2):
        yield (
            f"it rests on about {effective_steps:,} of the log's {log.steps:,} steps, since the others are "
            "unlike the policy's. Log more steps, or a wider range of actions."
        )


def not_covered(share: float) -> str:
    return (
        f"the policy leaves what the log covers. In about {share:.0%} of its steps it takes an action that "
        "the logger never takes there. Try it on a small scale first, or log a wider range of actions."
    )


def missing_share(ratios: np.ndarray) -> Tuple[float, List[str]]:
    """Of the steps in which the logger never takes the policy's action, and what follows for an estimate.

    `ratios` are 1 / probability where it took that action, and else 0. So each has a mean of 1, or of 0 where
    the action had no chance.
    """
    mean, error = ratios.mean(), ratios.std() / len(ratios) ** 0.5
    if mean - 4 * error > _MOST_EXCESS:
        return 0.0, [
            f"the logged probabilities do not fit the log. It has the policy's actions {mean:.1f} times as "
            "often as they say. Check that data.probability names the chance of the action that was taken."
        ]
    share = float(1 - mean) if mean + 4 * error < 1 else 0.0
    return share, [not_covered(share)] if share > MOST_UNCOVERED else []
