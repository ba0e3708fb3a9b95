"""The peers of a policy from a table: what an analyst would fit first, with the best of several penalties."""

from typing import Any, Callable, Dict

import numpy as np

from benchmarks.logs.policies import DISCOUNT, Act, columns_of
from benchmarks.logs.tasks import sigmoid
from rl_estimator.offline.log import Log

PENALTIES = (0.1, 1, 10, 100, 1000)
_FOLDS = 5


def _encoder(task: Any, columns: Dict[str, np.ndarray], is_quadratic: bool) -> Callable[[Any], np.ndarray]:
    logged = np.column_stack([columns[name] for name in task.continuous]).astype(np.float64)
    mean, deviation = logged.mean(axis=0), logged.std(axis=0)

    def encode(x: Dict[str, np.ndarray]) -> np.ndarray:
        numbers = (np.column_stack([x[name] for name in task.continuous]) - mean) / deviation
        codes = [np.eye(len(labels))[x[name]] for name, labels in task.categories.items()]
        plain = np.hstack([numbers, *codes])
        products = [plain[:, i:] * numbers[:, i, None] for i in range(len(mean))] if is_quadratic else []
        return np.hstack([np.ones((len(plain), 1)), plain, *products])

    return encode


def _prior(width: int, penalty: float) -> np.ndarray:
    return np.diag([1e-6] + [penalty] * (width - 1))


def _logistic(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """By Newton's method."""
    weights, prior = np.zeros(x.shape[1]), _prior(x.shape[1], penalty)
    for _ in range(10):
        chance = sigmoid(x @ weights)
        curvature = (x.T * (chance * (1 - chance))) @ x + prior
        weights += np.linalg.solve(curvature, x.T @ (y - chance) - prior @ weights)
    return weights


def logistic_regressions(task: Any, log: Log) -> Act:
    """One for each action, with the penalty that predicts best on held-out folds."""
    columns = columns_of(task, log)
    encode = _encoder(task, columns, False)
    features, folds, fitted = encode(columns), np.arange(log.steps) % _FOLDS, []
    for action in range(len(task.actions)):
        x, y, own = (each[log.actions == action] for each in (features, log.rewards, folds))
        losses = np.zeros(len(PENALTIES))
        for index, fold in np.ndindex(len(PENALTIES), _FOLDS):
            logits = x[own == fold] @ _logistic(x[own != fold], y[own != fold], PENALTIES[index])
            losses[index] += np.sum(np.logaddexp(0, logits) - y[own == fold] * logits)
        fitted.append(_logistic(x, y, PENALTIES[losses.argmin()]))
    return lambda x: (encode(x) @ np.transpose(fitted)).argmax(axis=1)


def fitted_q_iteration(task: Any, log: Log, penalty: float = 10_000, backups: int = 9) -> Act:
    """A ridge on quadratic features: one set of weights for all actions, and a penalised one for each.

    The defaults were the best on the tuning seed.
    """
    columns, count, is_step = columns_of(task, log), len(task.actions), log.is_step()
    encode = _encoder(task, columns, True)
    x = encode(columns)
    design = np.hstack([x, *(x * (log.actions == action)[:, None] for action in range(count))])[is_step]
    prior = np.diag([1.0] * x.shape[1] + ([1.0] + [penalty] * (x.shape[1] - 1)) * count)
    inverse, weights = np.linalg.inv(design.T @ design + prior), np.zeros((count, x.shape[1]))
    for _ in range(backups):
        following = np.append((x @ weights.T).max(axis=1)[1:], 0)
        following[log.bounds[1:] - 1] = 0
        solved = (inverse @ ((log.rewards + DISCOUNT * following)[is_step] @ design)).reshape(count + 1, -1)
        weights = solved[0] + solved[1:]
    return lambda x: (encode(x) @ weights.T).argmax(axis=1)
