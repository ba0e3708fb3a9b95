"""Noise that is the same on resume, log-densities, and the score-function term."""

import functools
import math
import operator
from typing import Any, List, Optional, Tuple

from rl_estimator.model.heads.base import NoiseShapes
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensor, Tensors, tf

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


def draw_noise(shapes: NoiseShapes, rewards: Tensor, seed: int, updates_done: Tensor) -> Tensors:
    """One vector for each update, for batches whose rewards are [updates, B, T]."""
    if not shapes:
        return {}
    size = sum(_size(_filled(shape, rewards)) for shape in shapes.values())
    seeds = tf.stack([tf.constant(randomness.derive_seed(seed, "learning"), tf.int64), updates_done])
    return {"noise": tf.random.stateless_normal([int(rewards.shape[0]), size], seeds)}


def named_noise(shapes: NoiseShapes, batch: Tensors) -> Tensors:
    """One update's vector, cut into the parts that the head asked for."""
    parts, start = {}, 0
    for name, wanted in shapes.items():
        shape = _filled(wanted, batch["reward"])
        parts[name] = tf.reshape(tf.slice(batch["noise"], [start], [_size(shape)]), shape)
        start += _size(shape)
    return parts


def _filled(shape: Tuple[Optional[int], ...], rewards: Tensor) -> List[Any]:
    batch_size, steps = rewards.shape.as_list()[-2:]
    rows = (batch_size or tf.shape(rewards)[-2]) * steps
    return [rows if length is None else length for length in shape]


def _size(shape: List[Any]) -> Any:
    return functools.reduce(operator.mul, shape, 1)
