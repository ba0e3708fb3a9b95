"""Where a log has two readings, the run asks which is meant."""

import logging
from typing import Optional, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError, number

# Last rows pay differently if their mean is off by both so many deviations and so many standard errors.
_DEVIATIONS, _STANDARD_ERRORS = 0.25, 4

logger = logging.getLogger(__name__)


def ask(data: DataConfig, question: UserError) -> None:
    """Where a log has two readings. With `data.guess` it returns, and the caller takes the likelier."""
    if not data.guess:
        raise question
    logger.warning("The run goes on by a guess (data.guess). %s", question)


def doubt_about_last_rewards(
    rewards: np.ndarray, is_step: np.ndarray, is_cut: np.ndarray, is_first: np.ndarray
) -> Optional[Tuple[np.ndarray, str]]:
    """A cut drops the last row's reward. If those are unlike the rest: the oddest rows, and a question."""
    last, others = rewards[is_cut], rewards[is_step]
    if not (last.any() and others.size and np.isfinite(rewards[is_cut | is_step]).all()):
        return None
    before = rewards[np.flatnonzero(is_cut & ~is_first) - 1]
    mean = others.mean()
    for measure in (np.asarray, lambda values: np.abs(values - mean)):  # Wins and losses may cancel.
        measured = measure(others)
        margin = others.std() * max(_DEVIATIONS, _STANDARD_ERRORS * np.sqrt(2 / len(last)))
        # Rewards that drift over an episode are unlike the mean, but like those just before.
        usual = np.array([measured.mean(), *([measure(before).mean()] if len(before) else [])])
        if (np.abs(measure(last).mean() - usual) > margin + 1e-9 * abs(mean)).all():
            return is_cut & (rewards == last[np.abs(last - mean).argmax()]), (
                f"The episodes' last rows pay unlike the others: {number(last.mean())} on average, against "
                f"{number(mean)}. If the episodes end there, set data.last_row=terminated. If only their "
                "record does, set data.last_row=cut, and those rewards are not learned from."
            )
    return None
