"""Whether earlier steps predict what the present does not: the test behind `network.history=auto`.

Each value's next change, and the reward, is fitted from the present observation and action, and then with one
earlier step after another. Only held-out errors count, as shares of the variance, so units do not matter.

Random actions reach the future of a fully observed task only through its present, so a modest gain from
earlier actions shows a delay. Earlier observations also stand in for whatever a fit misses of a nonlinear
function of the present. So they must explain most of a large error. Either finding must also hold against
a small neural network that sees only the present.
"""

from typing import List, NamedTuple, Sequence, Tuple

import numpy as np

from rl_estimator.memory.store import Store
from rl_estimator.specs import Actions, EnvSpec, Input


class _Evidence(NamedTuple):
    unexplained: float  # The least share of a target's variance that the present leaves.
    gain: float  # The least share of that which the history explains.

    def holds(self, present: np.ndarray, with_history: np.ndarray) -> np.ndarray:
        """For errors as [folds, targets]. Most folds must agree, so that a few rare events decide nothing."""
        agree = (present >= self.unexplained) & (with_history <= (1 - self.gain) * present)
        return agree.sum(axis=0) >= len(agree) - 1


_OF_ACTIONS, _OF_OBSERVATIONS = _Evidence(0.02, 0.25), _Evidence(0.4, 0.8)
_SHARE_OF_GAIN = 0.95  # A history is long enough once it brings this much of the best one's gain.
FEWEST_STEPS, _MOST_ROWS = 400, 2000
_LONGEST = 24
_MOST_INPUTS = (
    192  # That a history may add. More would slow learning, and so few steps cannot vouch for them.
)
_MOST_PRODUCTS = 32
_OUTLYING_SHARE = 0.02  # Of a target, at each end.
_FOLDS, _STRETCH = 5, 20
_HINGES, _WAVES = 96, 96
_LINEAR_PENALTY, _NONLINEAR_PENALTIES = 0.01, (0.01, 3.0)
_HIDDEN, _SPARSITY, _ITERATIONS = 32, 0.01, 300


def useful_history(store: Store, spec: EnvSpec, most: int) -> int:
    """How many earlier steps are worth seeing, up to `most`, going by the store's newest rows."""
    width = sum(sum(field.sizes) or int(np.prod(field.shape)) for field in spec.observations)
    width += sum(spec.actions.choice_counts) + spec.actions.dimensions
    most = min(most, _LONGEST, _MOST_INPUTS // width)
    first = np.maximum(store.oldest, store.written - _MOST_ROWS // store.streams - 1)
    slots = store.slots_since(first)
    columns = {name: column[slots] for name, column in store.columns.items()}
    # A stream's first row counts as an episode's, since what came before it is not among these.
    ages = np.minimum(columns["age"], np.concatenate([np.arange(count) for count in store.written - first]))
    rows = np.flatnonzero(ages[1:] > 0)
    if most < 1 or len(rows) < FEWEST_STEPS:
        return 0

    observed = _standardized(np.hstack([_encoded(field, columns[field.name]) for field in spec.observations]))
    acted = _standardized(_encoded_actions(spec.actions, columns["action"])) * (ages > 0)[:, None]
    action = acted[rows + 1]
    present = np.hstack([observed[rows], action])
    targets = np.hstack([observed[rows + 1] - observed[rows], columns["reward"][rows + 1, None]])
    targets = _standardized(
        np.clip(targets, *np.quantile(targets, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE], 0))
    )
    actions = [acted[rows - np.minimum(ages[rows], back)] for back in range(most)]
    frames = [observed[rows - np.minimum(ages[rows], back + 1)] for back in range(most)]
    steps = [np.hstack([taken, frame, _products(frame, action)]) for taken, frame in zip(actions, frames)]

    # Whole stretches are held out, or a fit could tell a step's outcome from its neighbours'.
    stretches = np.arange(len(rows)) // _STRETCH
    fold_of = np.random.default_rng(0).permutation(stretches[-1] + 1)[stretches] % _FOLDS
    folds = [np.flatnonzero(fold_of == fold) for fold in range(_FOLDS)]
    by_actions, by_steps = (_errors(present, earlier, targets, folds) for earlier in (actions, steps))
    with_actions, with_steps = _at_best(by_actions), _at_best(by_steps)

    def needs_history(unexplained: np.ndarray) -> np.ndarray:
        return _OF_ACTIONS.holds(unexplained, with_actions) | _OF_OBSERVATIONS.holds(unexplained, with_steps)

    unexplained = by_steps[0].copy()
    suspects = needs_history(unexplained)
    if not suspects.any():
        return 0
    by_network = _network_errors(present, targets[:, suspects], folds[0])
    unexplained[:, suspects] = np.minimum(unexplained[:, suspects], by_network)
    gains = (by_steps[0] - by_steps).mean(axis=1)[:, needs_history(unexplained)]
    needed = int((gains >= _SHARE_OF_GAIN * gains.max(axis=0)).argmax(axis=0).max(initial=0))
    # Twice that shows what led to the earlier frames as well, which tells a noisy reading from a disturbance.
    return min(2 * needed, most)


def _at_best(errors: np.ndarray) -> np.ndarray:
    """Each target's errors by fold, with the length of history that suits it best."""
    return np.take_along_axis(errors, errors.mean(axis=1, keepdims=True).argmin(axis=0)[None], axis=0)[0]


def _errors(
    present: np.ndarray, earlier: List[np.ndarray], targets: np.ndarray, folds: List[np.ndarray]
) -> np.ndarray:
    """[earlier steps seen, folds, targets], each from the best of a linear and some nonlinear ridge fits."""
    linear = np.hstack([np.ones((len(present), 1)), present]), _LINEAR_PENALTY
    nonlinear = _nonlinear_features(present)
    choices = [[linear], *([linear, (nonlinear, penalty)] for penalty in _NONLINEAR_PENALTIES)]
    errors = np.array([_nested_ridge(blocks, earlier, targets, folds) for blocks in choices])
    return np.take_along_axis(errors, errors.mean(axis=2, keepdims=True).argmin(axis=0)[None], axis=0)[0]


def _nested_ridge(
    present: List[Tuple[np.ndarray, float]],
    earlier: List[np.ndarray],
    targets: np.ndarray,
    folds: List[np.ndarray],
) -> np.ndarray:
    """A Cholesky factor's leading block is that of the leading features, so one serves every length."""
    from scipy.linalg import solve_triangular  # Here, to spare start-up.

    blocks, penalties = zip(*present, *((step, _LINEAR_PENALTY) for step in earlier))
    features, widths = np.hstack(blocks), [block.shape[1] for block in blocks]
    ends = np.cumsum(widths)[len(present) - 1 :]
    gram, moments = features.T @ features + np.diag(np.repeat(penalties, widths)), features.T @ targets
    errors = []
    for fold in folds:
        held = features[fold]
        factor = np.linalg.cholesky(gram - held.T @ held)
        whitened = solve_triangular(factor, held.T, lower=True).T
        weights = solve_triangular(factor, moments - held.T @ targets[fold], lower=True)
        terms = [whitened[:, start:end] @ weights[start:end] for start, end in zip([0, *ends], ends)]
        errors.append(np.square(np.cumsum(terms, axis=0) - targets[fold]).mean(axis=1))
    return np.stack(errors, axis=1)


def _nonlinear_features(x: np.ndarray) -> np.ndarray:
    """Each input's hinges and ends, where values clip or wrap, and random Fourier features of all."""
    random, knots = np.random.default_rng(0), max(1, _HINGES // x.shape[1])
    hinges = np.maximum(x[:, None] - np.quantile(x, (np.arange(knots) + 0.5) / knots, axis=0), 0)
    directions = random.standard_normal((x.shape[1], _WAVES)) / np.sqrt(x.shape[1])
    waves = np.cos(x @ directions + random.uniform(0, 2 * np.pi, _WAVES))
    return np.hstack([hinges.reshape(len(x), -1), x == x.min(axis=0), x == x.max(axis=0), waves])


def _network_errors(inputs: np.ndarray, targets: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Of one hidden layer. Unlike fixed features, it finds the few inputs that matter among many."""
    from scipy.optimize import minimize

    inputs = np.hstack([inputs, np.ones((len(inputs), 1))])
    x, y = np.delete(inputs, held, axis=0), np.delete(targets, held, axis=0)

    def layers(weights: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        first, second = np.split(weights.reshape(-1, _HIDDEN), [x.shape[1]])
        return first, second.T

    def loss(weights: np.ndarray) -> Tuple[float, np.ndarray]:
        first, second = layers(weights)
        hidden = np.maximum(x @ first, 0)
        errors = hidden @ second - y
        gradient = np.vstack([x.T @ (errors @ second.T * (hidden > 0)), errors.T @ hidden]).ravel() / len(x)
        # The group lasso: an input that does not matter loses all its weights.
        norms = np.sqrt(np.square(weights).reshape(-1, _HIDDEN).sum(axis=1) + 1e-6)
        value = np.square(errors).sum() / (2 * len(x)) + _SPARSITY * norms.sum()
        return value, gradient + _SPARSITY * weights / np.repeat(norms, _HIDDEN)

    start = 0.1 * np.random.default_rng(0).standard_normal((x.shape[1] + y.shape[1]) * _HIDDEN)
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    first, second = layers(fitted.x)
    return np.square(np.maximum(inputs[held] @ first, 0) @ second - targets[held]).mean(axis=0)


def _products(frame: np.ndarray, action: np.ndarray) -> np.ndarray:
    """An earlier cue may say which action pays now."""
    if frame.shape[1] * action.shape[1] > _MOST_PRODUCTS:
        return frame[:, :0]
    return (frame[:, :, None] * action[:, None]).reshape(len(frame), -1)


def _standardized(x: np.ndarray) -> np.ndarray:
    """A constant column, whose deviation is mere rounding, becomes 0."""
    varies = x.max(axis=0) > x.min(axis=0)
    return varies * (x - x.mean(axis=0)) / np.where(varies, x.std(axis=0), 1)


def _encoded(field: Input, values: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1)
    return (
        np.hstack(_one_hot(values - field.start, field.sizes)) if field.sizes else values.astype(np.float64)
    )


def _encoded_actions(actions: Actions, values: np.ndarray) -> np.ndarray:
    columns = actions.combinations()[values] if actions.kind == "discrete" else values
    sizes = actions.choice_counts
    return np.hstack([*_one_hot(columns, sizes), columns[:, len(sizes) :].astype(np.float64)])


def _one_hot(choices: np.ndarray, sizes: Sequence[int]) -> List[np.ndarray]:
    return [1.0 * (choices[:, [index]] == np.arange(size)) for index, size in enumerate(sizes)]
