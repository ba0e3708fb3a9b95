"""Losses and targets, one value a row. N counts rows, A actions and Z atoms. No gradient reaches a target."""

from typing import Sequence, Tuple

import numpy as np

from rl_estimator.model.ops import factors
from rl_estimator.system.compat import Tensor, tf

_RESCALING_EPSILON = 1e-3
_MUNCHAUSEN_FLOOR = -1.0
_TANH_FLATTENS_AT = 2.0
_FORBIDDEN = -1e20  # Finite, so that a row with nothing allowed gives no NaN.


def require_rows(*tensors: Tensor) -> None:
    """[N] - [N, 1] would broadcast and train quietly on nonsense."""
    for tensor in tensors:
        tensor.shape.assert_has_rank(1)
        tensor.shape.assert_is_compatible_with(tensors[0].shape)


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    """[N, A] scores in which forbidden actions lose every comparison. `mask` is 0 or 1, or None."""
    # Not a sum: XLA's fast maths regroups one, and the huge term then rounds the allowed scores away.
    return scores if mask is None else tf.where_v2(mask > 0, scores, _FORBIDDEN)


def huber(errors: Tensor) -> Tensor:
    """e^2 / 2 within ±1, and |e| - 1/2 beyond."""
    inner = tf.stop_gradient(tf.clip_by_value(errors, -1.0, 1.0))
    return inner * (errors - 0.5 * inner)


def squared(errors: Tensor) -> Tensor:
    return 0.5 * tf.square(errors)


def rescale(values: Tensor) -> Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + x / 1000 (Pohlen et al., 2018, with R2D2's 1 / 1000)."""
    return values / (tf.sqrt(tf.abs(values) + 1) + 1) + _RESCALING_EPSILON * values


def unrescale(values: Tensor) -> Tensor:
    """The inverse of `rescale`, arranged so that float32 loses no digits to cancellation."""
    slope = 1 + 2 * _RESCALING_EPSILON
    root = 2 * values / (slope + tf.sqrt(slope**2 + 4 * _RESCALING_EPSILON * tf.abs(values)))
    return root * (tf.abs(root) + 2)


def td_error(
    value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor, rescaled: bool = False
) -> Tensor:
    """r + discount * next_value - value, all [N]. If `rescaled`, `value` and the error are rescaled too."""
    require_rows(value, reward, discount, next_value)
    target = reward + discount * next_value
    return tf.stop_gradient(rescale(target) if rescaled else target) - value


def categorical_loss(
    logits: Tensor, reward: Tensor, discount: Tensor, next_probabilities: Tensor, atoms: np.ndarray
) -> Tuple[Tensor, Tensor]:
    """C51 (Bellemare et al., 2017): cross-entropy to the target, projected onto the evenly spaced `atoms`.

    `logits` and `next_probabilities` are [N, Z]. Also returns the KL divergence, Rainbow's priority.
    """
    require_rows(reward, discount, logits[:, 0], next_probabilities[:, 0])
    moved = tf.clip_by_value(reward[:, None] + discount[:, None] * atoms, atoms[0], atoms[-1])
    shares = tf.nn.relu(1 - tf.abs(moved[:, None, :] - atoms[:, None]) * (1 / (atoms[1] - atoms[0])))
    target = tf.stop_gradient(tf.reduce_sum(shares * next_probabilities[:, None, :], axis=2))
    cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=1)
    return cross_entropy, cross_entropy + tf.reduce_sum(target * tf.log(target + 1e-20), axis=1)


def quantile_loss(quantiles: Tensor, reward: Tensor, discount: Tensor, next_quantiles: Tensor) -> Tensor:
    """QR-DQN (Dabney et al., 2018): sum over i, mean over j, of |tau_i - [u_ij < 0]| huber(u_ij).

    u_ij is target j less quantile i, tau_i = (i + 1/2) / Z, and both inputs are [N, Z].
    """
    require_rows(reward, discount, quantiles[:, 0], next_quantiles[:, 0])
    count = int(quantiles.shape[1])
    levels = ((np.arange(count) + 0.5) / count).astype(np.float32)[:, None]
    target = tf.stop_gradient(reward[:, None] + discount[:, None] * next_quantiles)
    errors = target[:, None, :] - quantiles[:, :, None]
    weights = tf.abs(levels - tf.cast(errors < 0, tf.float32))
    return tf.reduce_sum(weights * huber(errors), axis=[1, 2]) / count


def munchausen_terms(
    values: Tensor,
    taken: Tensor,
    next_values: Tensor,
    discount: Tensor,
    scale: float,
    temperature: float,
    sizes: Sequence[int] = (),
) -> Tuple[Tensor, Tensor]:
    """Vieillard et al. (2020). With pi = softmax(target values / temperature), returns pi(.|s') and

    scale * clip(temperature * log pi(a|s), -1, 0) + discount * temperature * entropy(pi(.|s')),

    to be added to the reward. `values`, `next_values` and the one-hot `taken` are [N, A], or by
    choice if `sizes` are given: the softmax of a sum of utilities is the product of their softmaxes.
    """
    log_policy = tf.reduce_sum(taken * factors.log_softmax(values / temperature, sizes), axis=1)
    next_logits = next_values / temperature
    bonus = scale * tf.maximum(temperature * log_policy, _MUNCHAUSEN_FLOOR)
    extra = bonus + discount * temperature * categorical_entropy(next_logits, sizes)
    return tf.stop_gradient(factors.softmax(next_logits, sizes)), tf.stop_gradient(extra)


def cross_entropy(logits: Tensor, taken: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    """logsumexp(logits) less the logit that the one-hot `taken` picks, summed over the choices."""
    return -tf.reduce_sum(taken * factors.log_softmax(logits, sizes), axis=1)


def expectile(errors: Tensor, level: float) -> Tensor:
    """level * e^2 where e > 0, and (1 - level) * e^2 elsewhere (Kostrikov et al., 2022)."""
    return tf.abs(level - tf.cast(errors < 0, tf.float32)) * tf.square(errors)


def categorical_entropy(logits: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    return -tf.reduce_sum(factors.softmax(logits, sizes) * factors.log_softmax(logits, sizes), axis=-1)


def temperature_loss(log_temperature: Tensor, log_probability: Tensor, target_entropy: Tensor) -> Tensor:
    """SAC (Haarnoja et al., 2018): the temperature rises while the entropy is below its target."""
    require_rows(log_probability)
    return -log_temperature * tf.stop_gradient(log_probability + target_entropy)


def saturation(raw: Tensor) -> Tensor:
    """The sum of (|x| - 2)^2 over the entries of [N, D] that lie beyond ±2, where tanh is nearly flat."""
    return tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(raw) - _TANH_FLATTENS_AT)), axis=1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the rows whose weight is 1. `weights` may be None."""
    if weights is None:
        return tf.reduce_mean(values)
    require_rows(values, weights)
    return tf.reduce_sum(values * weights) / tf.maximum(tf.reduce_sum(weights), 1.0)


def advantages(errors: Tensor, carry: Tensor) -> Tensor:
    """A[t] = errors[t] + carry[t] * A[t + 1], for rows in order: GAE (Schulman et al., 2016).

    `carry` is discount * lambda, and 0 where the next row is not the next step.
    """
    require_rows(errors, carry)

    # Each turn doubles the steps that a row has summed, so a rollout takes a dozen turns, not thousands.
    def double(reach: Tensor, sums: Tensor, weights: Tensor) -> Tuple[Tensor, Tensor, Tensor]:
        def later(x: Tensor) -> Tensor:
            return tf.ensure_shape(tf.pad(x[reach:], [[0, reach]]), errors.shape)

        return 2 * reach, sums + weights * later(sums), weights * later(weights)

    return tf.while_loop(
        lambda reach, *_: reach < tf.size(errors), double, (1, errors, carry), back_prop=False
    )[1]


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """-min(r A, clip(r, 1 - c, 1 + c) A), where r is the new probability over the old."""
    require_rows(log_ratio, advantage)
    ratio, advantage = tf.exp(log_ratio), tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range) * advantage)


def standardized(values: Tensor, valid: Tensor) -> Tensor:
    return (values - weighted_mean(values, valid)) * tf.rsqrt(_variance(values, valid) + 1e-12)


def varies(values: Tensor, valid: Tensor) -> Tensor:
    """1 unless all are exactly the same, and then 0."""
    values = values if valid is None else tf.boolean_mask(values, valid > 0)
    return tf.cast(tf.reduce_max(values) > tf.reduce_min(values), tf.float32)


def explained_variance(predicted: Tensor, actual: Tensor, valid: Tensor) -> Tensor:
    """1 - var(actual - predicted) / var(actual), or 0 where `actual` does not vary."""
    total = _variance(actual, valid)
    return tf.div_no_nan(total - _variance(actual - predicted, valid), total)


def _variance(values: Tensor, valid: Tensor) -> Tensor:
    return weighted_mean(tf.square(values - weighted_mean(values, valid)), valid)


def novelty_gained(features: Tensor, next_features: Tensor, valid: Tensor) -> Tensor:
    """How much further from the rows' mean each step leads, in squared deviations of each feature."""
    weights = tf.ones_like(features[:, :1]) if valid is None else valid[:, None]
    mean, variance = tf.nn.weighted_moments(features, [0], weights)
    before, after = (tf.square(x - mean) / (variance + 1e-6) for x in (features, next_features))
    return tf.reduce_mean(after - before, axis=1)
