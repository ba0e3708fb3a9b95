"""Weights for running statistics in which a step counts as its place in the run, to some power."""

from typing import Tuple

from rl_estimator.system.compat import Tensor, tf


def old_and_new_weights(old_count: Tensor, new_count: Tensor, power: float) -> Tuple[Tensor, Tensor]:
    """The factor on the old steps' weights, and the weight of each new step. They still sum to the count."""
    kept = tf.pow(old_count / tf.maximum(old_count + new_count, 1), power)
    return kept, 1 + old_count * (1 - kept) / tf.maximum(new_count, 1)
