"""The maths of PPO. Each tensor is [N], and `valid` is 0 for padding, or None."""

from typing import Tuple

from rl_estimator.compat import Tensor, tf
from rl_estimator.ops.losses import require_rows, weighted_mean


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
