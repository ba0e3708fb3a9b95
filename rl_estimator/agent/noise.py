"""The random numbers of a round's updates, fixed by the run's seed and the round.

They are drawn outside the round's loop, so that compiled and plain rounds see the same ones.
"""

import functools
import operator
from typing import Any, List, Optional, Tuple

from rl_estimator import randomness
from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.heads.base import NoiseShapes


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
