"""From the agent's actions to the environment's, inside the graph."""

import numpy as np

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.heads.choices import split_action
from rl_estimator.specs import Actions, BoxActions


def env_actions(actions: Actions, action: Tensor) -> Tensors:
    """By the names of the action's parts."""
    choices, numbers = split_action(actions, action)
    if actions.kind == "discrete":
        choices = tf.gather(actions.combinations(), choices)
    outputs = {}
    for name, _, space, own_choices, own_numbers in actions.parts:
        if space.sizes and space.labels:
            starts = np.cumsum((0, *space.sizes[:-1]), dtype=np.int32)
            labels = tf.constant([label for own in space.labels for label in own], space.dtype)
            values = tf.gather(labels, _columns(choices, own_choices) + starts)
        elif space.sizes:
            values = tf.cast(_columns(choices, own_choices), tf.int64) + np.int64(space.start)
        else:
            values = _within_bounds(_columns(numbers, own_numbers), space)
        outputs[name] = tf.reshape(tf.cast(values, space.dtype), [-1, *space.shape])
    return outputs


def _columns(x: Tensor, columns: slice) -> Tensor:
    return x if columns == slice(0, x.shape.as_list()[1]) else x[:, columns]


def _within_bounds(numbers: Tensor, space: BoxActions) -> Tensor:
    low, high = np.array(space.low), np.array(space.high)
    # In float64 and in the order of BoxActions.to_env, so that both round alike.
    scaled = (tf.cast(numbers, tf.float64) + 1) * (high - low) / 2 + low
    scaled = tf.minimum(tf.maximum(scaled, low), high)
    return scaled if space.dtype.startswith("float") else tf.round(scaled)
