"""Recurrent cores.

A core's `unroll(x[B, T, D], is_first[B, T], state[B, S])` gives `y[B, T, width]` and the last state. Zeros
are the initial state, and `is_first` returns to it before that step. Acting is T = 1.
"""

from typing import Any, List, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.config.schema import NetworkConfig
from rl_estimator.networks.layers import Dense
from rl_estimator.networks.weights import Weights, constant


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
        constants = self._constants()  # Read once, outside the loop over time.

        def step(parts: List[Tensor], given: Tuple[Tensor, Tensor]) -> List[Tensor]:
            return self._step(given[0], [part * given[1] for part in parts], *constants)

        # The parts stay apart inside the loop, where XLA would join them one number at a time.
        parts = tf.split(state, self.parts, axis=1)
        if steps == 1:
            parts = step(parts, (self._input(tf.reshape(x, [-1, inputs])), keep))
            return parts[0][:, None], tf.concat(parts, axis=1)
        projected = self._input(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, inputs]))
        by_step = tf.reshape(projected, [steps, -1, self.gates * self.width]), tf.transpose(keep)[:, :, None]
        history = tf.scan(step, by_step, parts, parallel_iterations=1)
        return tf.transpose(history[0], [1, 0, 2]), tf.concat([part[-1] for part in history], axis=1)

    def _constants(self) -> Tuple[Tensor, ...]:
        return (tf.convert_to_tensor(self._kernel),)

    def _step(self, projected: Tensor, parts: List[Tensor], *constants: Tensor) -> List[Tensor]:
        raise NotImplementedError


class Lstm(_Recurrent):
    """Hochreiter and Schmidhuber (1997), with a forget gate that starts open."""

    gates = 4
    parts = 2

    def _step(self, projected: Tensor, parts: List[Tensor], *constants: Tensor) -> List[Tensor]:
        output, cell = parts
        write, forget, candidate, read = tf.split(projected + tf.matmul(output, constants[0]), 4, axis=1)
        cell = tf.sigmoid(forget + 1) * cell + tf.sigmoid(write) * tf.tanh(candidate)
        return [tf.sigmoid(read) * tf.tanh(cell), cell]


class Gru(_Recurrent):
    """Cho et al. (2014), with the reset gate applied after the matrix, so that a step needs one product."""

    gates = 3
    parts = 1

    def __init__(self, weights: Weights, network: NetworkConfig, inputs: int) -> None:
        super().__init__(weights, network, inputs)
        self._bias = weights.new("recurrent_bias", [self.width], constant(0.0))

    def _constants(self) -> Tuple[Tensor, ...]:
        return (*super()._constants(), tf.convert_to_tensor(self._bias))

    def _step(self, projected: Tensor, parts: List[Tensor], *constants: Tensor) -> List[Tensor]:
        reset_x, update_x, candidate_x = tf.split(projected, 3, axis=1)
        reset_h, update_h, candidate_h = tf.split(tf.matmul(parts[0], constants[0]), 3, axis=1)
        candidate = tf.tanh(candidate_x + tf.sigmoid(reset_x + reset_h) * (candidate_h + constants[1]))
        return [candidate + tf.sigmoid(update_x + update_h) * (parts[0] - candidate)]
