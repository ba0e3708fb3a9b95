"""Actions inside the graph: their discrete and continuous dimensions, and the environment's form of them.

A score, like a mask, is [N, `width`]: one for each combination, or else for each choice of each dimension.
In an export that takes any number of items the width is open, and scores are never by combination.
"""

from typing import Optional, Tuple

import numpy as np

from rl_estimator.model.ops import factors, losses
from rl_estimator.specs import Actions, BoxActions
from rl_estimator.specs.items import Items
from rl_estimator.system.compat import Tensor, Tensors, tf


def _is_open(x: Tensor) -> bool:
    return x.shape.as_list()[1] is None


class Choices:
    def __init__(self, actions: Actions, factored: bool) -> None:
        self.sizes = actions.factors
        self.width = sum(self.sizes)
        self._counts = actions.choice_counts
        is_summed = factored and len(actions.choice_counts) > len(self.sizes)
        self._matrix = actions.choice_matrix() if is_summed else None
        self.utilities = self.width if self._matrix is None else len(self._matrix)  # What a network gives.

    def apart(self, outputs: Tensor) -> Tuple[Tensor, Tensor]:
        """An actor's outputs as the utilities, and those for continuous dimensions. Either may be None."""
        if _is_open(outputs):  # Items have one kind of action.
            return (outputs, None) if self.utilities else (None, outputs)
        rest = int(outputs.shape[1]) - self.utilities
        if self.utilities and rest:
            utilities, continuous = tf.split(outputs, [self.utilities, rest], axis=1)
            return utilities, continuous
        return (None, outputs) if rest else (outputs, None)

    def scores(self, utilities: Tensor) -> Tensor:
        """Factored, a combination gets the sum of its choices' utilities (Seyde et al., 2023)."""
        if self._matrix is None or _is_open(utilities):
            return utilities
        if len(utilities.shape) == 2:
            return tf.matmul(utilities, self._matrix)
        return tf.transpose(tf.tensordot(utilities, self._matrix, [[1], [0]]), [0, 2, 1])

    def dueling(self, outputs: Tensor) -> Tensor:
        """From a state's value and then the utilities, to scores that add up to an action's value."""
        if _is_open(outputs):
            value, scores = outputs[:, :1], outputs[:, 1:]
        else:
            value, utilities = tf.split(outputs, [1, self.utilities], axis=1)
            scores = self.scores(utilities)
        if len(self._sizes_of(scores)) == 1:
            return value + (scores - tf.reduce_mean(scores, axis=1, keepdims=True))
        if _is_open(scores):
            rows = tf.cast(tf.shape(scores)[1], tf.float32) / self._counts[0]
            return scores + value / rows - tf.reduce_mean(scores, axis=1, keepdims=True)
        # Only the sum of the dimensions' means matters, and it costs less than a mean for each.
        shares = np.repeat(1 / np.float32(self.sizes), self.sizes)
        if len(scores.shape) == 3:  # A distribution.
            shares = shares[:, None]
        return scores + (value - tf.reduce_sum(shares * scores, axis=1, keepdims=True)) / len(self.sizes)

    def best(self, scores: Tensor, mask: Optional[Tensor]) -> Tensor:
        """[N] for one choice, and else [N, choices]."""
        allowed, sizes = losses.masked(scores, mask), self._sizes_of(scores)
        return factors.each(lambda x: tf.argmax(x, axis=1, output_type=tf.int32), allowed, sizes)

    def probabilities(self, logits: Tensor) -> Tensor:
        return factors.softmax(logits, self._sizes_of(logits))

    def sample(self, logits: Tensor, seed: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return tf.random.stateless_categorical(logits, 1, seed, tf.int32)[:, 0]
        uniform = tf.random.stateless_uniform(tf.shape(logits), seed, 1e-20, 1)
        return self.best(logits - tf.log(-tf.log(uniform)), None)

    def one_hot(self, choices: Tensor, scores: Tensor = None) -> Tensor:
        """`scores` give the width where that is open."""
        if scores is not None and _is_open(scores):
            size = tf.shape(scores)[1] if len(self._counts) == 1 else self._counts[0]
            return tf.reshape(
                tf.cast(tf.equal(choices[..., None], tf.range(size)), tf.float32), tf.shape(scores)
            )
        return factors.one_hot(choices, self.sizes)

    def action_values(self, scores: Tensor, mask: Optional[Tensor]) -> Tensor:
        """For each choice, the value of the action that makes it and is greedy in the other dimensions."""
        sizes = self._sizes_of(scores)
        if len(sizes) == 1:
            return scores
        allowed = losses.masked(scores, mask)
        highest = factors.each(lambda x: tf.reduce_max(x, axis=1), allowed, sizes)
        own = factors.each(lambda x: tf.zeros_like(x) + tf.reduce_max(x, 1, keepdims=True), allowed, sizes)
        return scores - own + tf.reduce_sum(highest, axis=1, keepdims=True)

    def swapped_in(self, scores: Tensor, taken: Tensor) -> Tensor:
        """For each choice, the value of the one-hot action `taken` with that choice in place of its own."""
        chosen = taken * scores
        own = factors.each(
            lambda x: tf.zeros_like(x) + tf.reduce_sum(x, 1, keepdims=True), chosen, self.sizes
        )
        return scores - own + tf.reduce_sum(chosen, axis=1, keepdims=True)

    def _sizes_of(self, scores: Tensor) -> Tuple[int, ...]:
        return self._counts if _is_open(scores) else self.sizes


def split_action(actions: Actions, action: Tensor) -> Tuple[Optional[Tensor], Optional[Tensor]]:
    """The discrete and the continuous dimensions of a batch of the agent's actions."""
    if actions.kind != "mixed":
        return (None, action) if actions.dimensions else (action, None)
    choices, continuous = tf.split(action, [len(actions.factors), actions.dimensions], axis=1)
    return tf.cast(choices, tf.int32), continuous


def join_action(choices: Optional[Tensor], continuous: Optional[Tensor]) -> Tensor:
    if choices is None or continuous is None:
        return continuous if choices is None else choices
    return tf.concat(
        [tf.cast(choices if len(choices.shape) == 2 else choices[:, None], tf.float32), continuous], 1
    )


def other_seed(seed: Tensor) -> Tensor:
    """For a second draw, which must not follow the first."""
    return seed + tf.constant([0, 1], seed.dtype)


def env_actions(actions: Actions, action: Tensor) -> Tensors:
    """By the names of the action's parts."""
    choices, continuous = split_action(actions, action)
    if actions.kind == "discrete":
        choices = tf.gather(actions.combinations(), choices)
    outputs = {}
    for name, _, space, own_choices, own_continuous in actions.parts:
        if space.sizes and space.labels:
            starts = np.cumsum((0, *space.sizes[:-1]), dtype=np.int32)
            labels = tf.constant([label for own in space.labels for label in own], space.dtype)
            values = tf.gather(labels, _columns(choices, own_choices) + starts)
        elif space.sizes:
            values = tf.cast(_columns(choices, own_choices), tf.int64) + np.int64(space.start)
        else:
            values = _within_bounds(_columns(continuous, own_continuous), space)
        outputs[name] = tf.reshape(tf.cast(values, space.dtype), [-1, *space.shape])
    return outputs


def item_actions(items: Items, action: Tensor) -> Tensors:
    """As `env_actions`, for any number of rows."""
    name, _, space, _, _ = items.with_rows(1).actions.parts[0]
    if space.sizes:
        values = tf.cast(action, tf.int64) + np.int64(space.start[0])
    else:
        values = _within_bounds(tf.reshape(action, [-1, len(space.low)]), space)
        values = tf.reshape(values, [tf.shape(action)[0], -1, *space.shape[1:]])
    return {name: tf.cast(values, space.dtype)}


def _columns(x: Tensor, columns: slice) -> Tensor:
    return x if columns == slice(0, x.shape.as_list()[1]) else x[:, columns]


def _within_bounds(continuous: Tensor, space: BoxActions) -> Tensor:
    low, high = np.array(space.low), np.array(space.high)
    # In float64 and in the order of BoxActions.to_env, so that both round alike.
    scaled = (tf.cast(continuous, tf.float64) + 1) * (high - low) / 2 + low
    scaled = tf.minimum(tf.maximum(scaled, low), high)
    return scaled if space.dtype.startswith("float") else tf.round(scaled)
