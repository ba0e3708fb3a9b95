"""Log-densities and the score-function term, shared by the heads and the stochastic nodes."""

import math
from typing import Tuple

from rl_estimator.compat import Tensor, tf

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def categorical_log_probability(logits: Tensor, index: Tensor) -> Tensor:
    """[..., A] and [...] to [...]. Other classes may have a logit of -inf."""
    chosen = tf.one_hot(index, tf.shape(logits)[-1], on_value=True, off_value=False)
    log_probabilities = tf.nn.log_softmax(logits)
    return tf.reduce_sum(tf.where(chosen, log_probabilities, tf.zeros_like(log_probabilities)), axis=-1)


def gaussian_log_density(value: Tensor, mean: Tensor, log_deviation: Tensor) -> Tensor:
    """For each element."""
    return -0.5 * tf.square((value - mean) * tf.exp(-log_deviation)) - log_deviation - _LOG_ROOT_TWO_PI


def gaussian_entropy(log_deviation: Tensor) -> Tensor:
    return log_deviation + (_LOG_ROOT_TWO_PI + 0.5)


def squashed_gaussian_sample(mean: Tensor, log_deviation: Tensor, noise: Tensor) -> Tuple[Tensor, Tensor]:
    """tanh(mean + deviation * noise), [N, D], and its log-density, [N]."""
    raw = mean + tf.exp(log_deviation) * noise
    log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))  # log(1 - tanh^2), stable at the ends.
    log_density = -0.5 * tf.square(noise) - log_deviation - _LOG_ROOT_TWO_PI - log_slope
    return tf.tanh(raw), tf.reduce_sum(log_density, axis=1)


def score_function_term(log_probability: Tensor, cost: Tensor) -> Tensor:
    """Its gradient is cost * d log p (Williams, 1992). None reaches the cost."""
    log_probability.shape.assert_is_compatible_with(cost.shape)
    return log_probability * tf.stop_gradient(cost)
