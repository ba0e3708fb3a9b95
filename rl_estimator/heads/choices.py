"""The discrete dimensions of an action, for every head that has some.

A score, like a mask, is [N, `width`]: one for each combination, or else for each choice of each dimension.
"""

from typing import Optional, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.ops import factors, losses
from rl_estimator.specs import Actions


class Choices:
    def __init__(self, actions: Actions, factored: bool) -> None:
        self.sizes = actions.factors
        self.width = sum(self.sizes)
        is_summed = factored and len(actions.choice_counts) > len(self.sizes)
        self._matrix = actions.choice_matrix() if is_summed else None
        self.utilities = self.width if self._matrix is None else len(self._matrix)  # What a network gives.

    def apart(self, outputs: Tensor) -> Tuple[Tensor, Tensor]:
        """An actor's outputs as the utilities and the rest, for the numbers. Either may be None."""
        rest = int(outputs.shape[1]) - self.utilities
        if self.utilities and rest:
            utilities, numbers = tf.split(outputs, [self.utilities, rest], axis=1)
            return utilities, numbers
        return (None, outputs) if rest else (outputs, None)

    def scores(self, utilities: Tensor) -> Tensor:
        """Factored, a combination gets the sum of its choices' utilities (Seyde et al., 2023)."""
        if self._matrix is None:
            return utilities
        if len(utilities.shape) == 2:
            return tf.matmul(utilities, self._matrix)
        return tf.transpose(tf.tensordot(utilities, self._matrix, [[1], [0]]), [0, 2, 1])

    def dueling(self, outputs: Tensor) -> Tensor:
        """From a state's value and then the utilities, to scores that add up to an action's value."""
        value, utilities = tf.split(outputs, [1, self.utilities], axis=1)
        scores = self.scores(utilities)
        if len(self.sizes) == 1:
            return value + (scores - tf.reduce_mean(scores, axis=1, keepdims=True))
        # Only the sum of the dimensions' means matters, and it costs less than a mean for each.
        shares = np.repeat(1 / np.float32(self.sizes), self.sizes).reshape(-1, *[1] * (len(scores.shape) - 2))
        return scores + (value - tf.reduce_sum(shares * scores, axis=1, keepdims=True)) / len(self.sizes)

    def best(self, scores: Tensor, mask: Optional[Tensor]) -> Tensor:
        """[N] for one choice, and else [N, choices]."""
        allowed = losses.masked(scores, mask)
        return factors.each(lambda x: tf.argmax(x, axis=1, output_type=tf.int32), allowed, self.sizes)

    def sample(self, logits: Tensor, seed: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return tf.random.stateless_categorical(logits, 1, seed, tf.int32)[:, 0]
        uniform = tf.random.stateless_uniform(tf.shape(logits), seed, 1e-20, 1)
        return self.best(logits - tf.log(-tf.log(uniform)), None)

    def one_hot(self, choices: Tensor) -> Tensor:
        return factors.one_hot(choices, self.sizes)

    def action_values(self, scores: Tensor, mask: Optional[Tensor]) -> Tensor:
        """For each choice, the value of the action that makes it and is greedy in the other dimensions."""
        if len(self.sizes) == 1:
            return scores
        allowed = losses.masked(scores, mask)
        highest = factors.each(lambda x: tf.reduce_max(x, axis=1), allowed, self.sizes)
        own = factors.each(
            lambda x: tf.zeros_like(x) + tf.reduce_max(x, 1, keepdims=True), allowed, self.sizes
        )
        return scores - own + tf.reduce_sum(highest, axis=1, keepdims=True)


def split_action(actions: Actions, action: Tensor) -> Tuple[Optional[Tensor], Optional[Tensor]]:
    """The choices and the numbers in a batch of the agent's actions."""
    if actions.kind != "mixed":
        return (None, action) if actions.dimensions else (action, None)
    choices, numbers = tf.split(action, [len(actions.factors), actions.dimensions], axis=1)
    return tf.cast(choices, tf.int32), numbers


def join_action(choices: Optional[Tensor], numbers: Optional[Tensor]) -> Tensor:
    if choices is None or numbers is None:
        return numbers if choices is None else choices
    return tf.concat(
        [tf.cast(choices if len(choices.shape) == 2 else choices[:, None], tf.float32), numbers], 1
    )


def other_seed(seed: Tensor) -> Tensor:
    """For a second draw, which must not follow the first."""
    return seed + tf.constant([0, 1], seed.dtype)
