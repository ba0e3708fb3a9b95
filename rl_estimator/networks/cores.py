"""Recurrent cores.

A core's `unroll(x[B, T, D], is_first[B, T], state[B, S])` gives `y[B, T, width]` and the last state. Zeros
are the initial state, and `is_first` returns to it before that step. Acting is T = 1.
"""

from typing import Any, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.config.schema import NetworkConfig
from rl_estimator.networks.layers import Dense
from rl_estimator.networks.weights import Weights, constant
from rl_estimator.ops.recurrence import Parts, advance, recur


def _orthogonal(random: np.random.Generator, shape: Any) -> np.ndarray:
    """Gram-Schmidt in plain sums: a BLAS would give other last digits on other processors or threads."""
    rows = random.standard_normal(shape)
    for index, row in enumerate(rows):
        row /= np.sqrt(np.square(row).sum())
        rows[index + 1 :] -= (rows[index + 1 :] * row).sum(axis=1, keepdims=True) * row
    return rows


class _Recurrent:
    gates: int
    parts: int  # Vectors in the state. The first is the output.

    def __init__(self, weights: Weights, network: NetworkConfig, inputs: int) -> None:
        self.width = network.core_size
        self._input = Dense(weights.within("input"), inputs, self.gates * self.width)
        self._kernel = weights.new("recurrent_kernel", [self.width, self.gates * self.width], _orthogonal)

    @classmethod
    def state_size(cls, network: NetworkConfig) -> int:
        return cls.parts * network.core_size

    def unroll(self, x: Tensor, is_first: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
        _, steps, inputs = x.shape.as_list()
        keep = 1 - tf.cast(is_first, tf.float32)
        weights = tf.convert_to_tensor(self._kernel), self._recurrent_bias()
        # The parts stay apart inside the loop, where XLA would join them one number at a time.
        parts = tf.split(state, self.parts, axis=1)
        if steps == 1:
            parts = advance(self._step, self._input(tf.reshape(x, [-1, inputs])), keep, *weights, parts)
            return parts[0][:, None], tf.concat(parts, axis=1)
        projected = self._input(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, inputs]))
        history = recur(self._step, projected, tf.transpose(keep)[:, :, None], *weights, parts)
        return tf.transpose(history[0], [1, 0, 2]), tf.concat([part[-1] for part in history], axis=1)

    def _recurrent_bias(self) -> Tensor:
        return tf.zeros([self.gates * self.width])

    def _step(self, projected: Parts, recurrent: Parts, parts: Parts) -> Parts:
        raise NotImplementedError


class Lstm(_Recurrent):
    """Hochreiter and Schmidhuber (1997), with a forget gate that starts open."""

    gates = 4
    parts = 2

    def _step(self, projected: Parts, recurrent: Parts, parts: Parts) -> Parts:
        write, forget, candidate, read = map(tf.add, projected, recurrent)
        cell = tf.sigmoid(forget + 1) * parts[1] + tf.sigmoid(write) * tf.tanh(candidate)
        return [tf.sigmoid(read) * tf.tanh(cell), cell]


class Gru(_Recurrent):
    """Cho et al. (2014), with the reset gate applied after the matrix, so that a step needs one product."""

    gates = 3
    parts = 1

    def __init__(self, weights: Weights, network: NetworkConfig, inputs: int) -> None:
        super().__init__(weights, network, inputs)
        self._bias = weights.new("recurrent_bias", [self.width], constant(0.0))

    def _recurrent_bias(self) -> Tensor:
        """The candidate's alone, since the input's bias serves the other gates."""
        return tf.pad(self._bias, [[2 * self.width, 0]])

    def _step(self, projected: Parts, recurrent: Parts, parts: Parts) -> Parts:
        reset, update = (tf.sigmoid(x + h) for x, h in zip(projected[:2], recurrent))
        candidate = tf.tanh(projected[2] + reset * recurrent[2])
        return [candidate + update * (parts[0] - candidate)]
