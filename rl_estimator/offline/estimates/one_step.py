"""The cross-fitted doubly robust estimate (Dudík et al., 2011; Chernozhukov et al., 2018)."""

from typing import Optional, Tuple

import numpy as np

from rl_estimator.offline.choosing.folds import folds_of_rows
from rl_estimator.offline.choosing.logger import allowed_in
from rl_estimator.offline.choosing.settings import FOLDS, Models
from rl_estimator.offline.estimates import valuation
from rl_estimator.offline.estimates.valuation import Valuation
from rl_estimator.offline.log import Log

_LEAST_PROBABILITY = 1e-4


class OneStep:
    """It is right if either the probabilities or the predicted rewards are."""

    def __init__(self, log: Log, models: Models) -> None:
        self._log, self._predicted, self._covered = log, models.values, models.logger.covered()
        self._rows = rows = np.arange(log.steps)
        self._errors = log.rewards - self._predicted[rows, log.actions]
        self._stake = valuation.leading_size(self._errors)
        self._span = float(np.ptp(np.quantile(self._predicted, [0.01, 0.99])))
        self._probabilities = log.probabilities
        if log.probabilities is None:
            fitted = models.logger.probabilities
            least = np.maximum(models.logger.support * fitted.max(axis=1), _LEAST_PROBABILITY)
            self._probabilities = np.maximum(fitted[rows, log.actions], least)

    def logged(self) -> Valuation:
        return Valuation(self._log.returns(), stakes=self._stake)

    def value(self, actions: np.ndarray) -> Valuation:
        """`actions` has the policy's for each row."""
        log, agrees = self._log, actions == self._log.actions
        ratios = agrees / np.asarray(self._probabilities, np.float64)
        if log.probabilities is None:
            outside = float(np.mean(~self._covered[self._rows, actions] & ~agrees))
            doubts = [valuation.not_covered(outside)] if outside > valuation.MOST_UNCOVERED else []
        else:
            outside, doubts = valuation.missing_share(ratios)
        effective_steps = valuation.effective_count(ratios)
        returns = self._predicted[self._rows, actions] + ratios * self._errors
        return Valuation(
            returns,
            tuple(doubts or valuation.too_few_steps(log, effective_steps)),
            stakes=ratios * self._stake,
            slack=outside * self._span,
            doubly_robust=None if log.probabilities is None else returns,
            outside_share=outside,
            effective_steps=effective_steps,
        )

    def best_constant(self) -> Optional[Tuple[np.ndarray, Valuation]]:
        """Each fold is judged by the action that the others find best, lest luck choose it.

        Where that action is not allowed, the logged one stays.
        """
        log, allowed, folds = self._log, allowed_in(self._log), folds_of_rows(self._log, FOLDS)
        sums = np.full((FOLDS, allowed.shape[1]), -np.inf)
        for action in range(allowed.shape[1]):
            found = self.value(np.where(allowed[:, action], action, log.actions))
            if not found.doubts:
                sums[:, action] = found.returns.sum() - np.bincount(folds, found.returns, FOLDS)
        if np.isinf(sums).all():
            return None
        chosen = sums.argmax(axis=1)[folds]
        return sums.sum(axis=0).argmax(), self.value(
            np.where(allowed[self._rows, chosen], chosen, log.actions)
        )
