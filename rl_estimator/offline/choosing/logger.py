"""A cross-fitted model of the policy that made a log of discrete actions, and which actions it covers."""

from typing import NamedTuple, Optional

import numpy as np

from rl_estimator.model.heads.fitted_q import LOGGER_HIDDEN
from rl_estimator.offline.choosing.networks import Features, Network, Recipe, row_sums
from rl_estimator.offline.log import Log
from rl_estimator.specs import ACTION_MASK

_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_RAREST_CHOICES = 0.005
_MARGIN = 0.5


class Logger(NamedTuple):
    probabilities: np.ndarray  # For each row and action, from a model that did not see that row.
    penalty: float
    support: float  # An action is covered if it has this share of the likeliest action's probability.

    def covered(self) -> np.ndarray:
        return is_covered(self.probabilities, self.support)


def is_covered(probabilities: np.ndarray, support: float) -> np.ndarray:
    return (probabilities >= support * probabilities.max(axis=1, keepdims=True)) & (probabilities > 0)


def allowed_in(log: Log) -> np.ndarray:
    """For each row and action."""
    if log.spec.mask is None:
        return np.ones((len(log.rewards), log.spec.actions.count), bool)
    allowed = log.spec.actions.allowed(log.observations[ACTION_MASK].astype(bool))
    return allowed | ~allowed.any(axis=1, keepdims=True)  # A last observation may allow nothing.


def fit_logger(
    log: Log, features: Features, folds: np.ndarray, recipe: Recipe, penalty: Optional[float] = None
) -> Logger:
    """The first fold chooses the penalty, unless one is given.

    The support is half of what the logger's own rarest choices had. So it is near 0 for a logger that tries
    everything now and then, and high for a rule, which surprises its model only at the rule's borders.
    """
    is_step, count = log.is_step(), log.spec.actions.count
    allowed, taken = allowed_in(log).astype(np.float32), np.eye(count, dtype=np.float32)
    nothing = np.zeros((len(folds), 1), np.float32)

    def softmax(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        odds = np.exp(logits.clip(-40, 40)) * allowed.take(rows, axis=0)
        return odds / row_sums(odds)

    def gradient(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return softmax(logits, rows) - taken.take(log.actions.take(rows), axis=0)

    def held_out(fold: int, penalty: float) -> np.ndarray:
        own = recipe._replace(hidden=LOGGER_HIDDEN, linear_penalty=penalty, network_penalty=penalty)
        network = Network(features, count, own, False, nothing)
        network.fit(np.flatnonzero(is_step & (folds != fold)), gradient, fold)
        rows = np.flatnonzero(folds == fold)
        return softmax(network(rows), rows)

    probabilities, first, least = np.zeros(allowed.shape, np.float32), folds == 0, np.inf
    for candidate in _PENALTIES if penalty is None else [penalty]:
        found = held_out(0, candidate)
        loss = -np.log(found[np.arange(len(found)), log.actions[first]][is_step[first]] + 1e-6).sum()
        if loss >= least:
            break
        probabilities[first], penalty, least = found, candidate, loss
    assert penalty is not None
    for fold in range(1, folds.max() + 1):
        probabilities[folds == fold] = held_out(fold, penalty)
    shares = probabilities[np.arange(len(folds)), log.actions] / probabilities.max(axis=1)
    return Logger(probabilities, penalty, _MARGIN * float(np.quantile(shares[is_step], _RAREST_CHOICES)))
