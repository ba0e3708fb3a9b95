"""Recurrent cores.

A core's `unroll(x[B, T, D], is_first[B, T], state[B, S])` gives `y[B, T, width]` and the last state. Zeros
are the initial state, and `is_first` returns to it before that step. Acting is T = 1.
"""

import functools
from typing import Any, Callable, List, Tuple

import numpy as np

from rl_estimator.config.schema import NetworkConfig
from rl_estimator.model.networks.layers import Dense
from rl_estimator.model.networks.weights import Weights, constant
from rl_estimator.model.ops.loops import scan
from rl_estimator.system.compat import Tensor, tf

Parts = List[Tensor]
# From the input's and the last output's share of each gate, and the state's parts, to the next parts.
Step = Callable[[Parts, Parts, Parts], Parts]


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


def advance(step: Step, projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, parts: Parts) -> Parts:
    """One step. `projected` is [B, gates * W], `keep` [B, 1], and each part [B, W]. The first is output."""
    parts, gates = [part * keep for part in parts], int(kernel.shape[1]) // int(kernel.shape[0])
    recurrent = tf.matmul(parts[0], kernel) + bias
    return step(tf.split(projected, gates, axis=1), tf.split(recurrent, gates, axis=1), parts)


def recur(step: Step, projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, parts: Parts) -> Parts:
    """As `advance` for T steps, with a gradient that does in bulk what need not be done step by step.

    `projected` is [T * B, gates * W], `keep` [T, B, 1], and a result [T, B, W].
    """

    @tf.custom_gradient
    def run(projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, *first: Tensor) -> Any:
        projected = tf.reshape(projected, [int(keep.shape[0]), -1, int(kernel.shape[1])])

        def forward(carried: Tuple[Parts, Parts], given: Parts) -> Tuple[Parts, Parts]:
            # XLA in 1.15 does not vectorise a loop that overwrites its input, so the old parts are kept.
            return advance(step, given[0], given[1], kernel, bias, carried[0]), carried[0]

        start = list(first), list(first)
        after, before = scan(forward, [projected, keep], start)
        return after, functools.partial(_gradients, step, projected, keep, kernel, bias, before)

    return run(projected, keep, kernel, bias, *parts)


def _gradients(
    step: Step,
    projected: Tensor,
    keep: Tensor,
    kernel: Tensor,
    bias: Tensor,
    before: Parts,
    *upstream: Tensor,
) -> List[Any]:
    """The stock gradient would transpose the kernel, join the gates and sum the kernel's in every step."""
    steps, (width, total) = int(projected.shape[0]), kernel.shape.as_list()
    gates, before = total // width, [part * keep for part in before]
    outputs = tf.reshape(before[0], [-1, width])
    recurrent = tf.reshape(tf.matmul(outputs, kernel), [steps, -1, total])
    flipped = tf.split(tf.transpose(kernel), gates)

    def backward(carried: Tuple[Parts, Parts], given: Any) -> Tuple[Parts, Parts]:
        own_projected, own_recurrent, own_keep, parts, own_upstream = given
        shares = [tf.split(x, gates, axis=1) for x in (own_projected, own_recurrent + bias)]
        parts = [tf.identity(part) for part in parts]
        wanted = [later + own for later, own in zip(carried[0], own_upstream)]
        found = tf.gradients(
            step(shares[0], shares[1], parts),
            [*shares[0], *shares[1], *parts],
            wanted,
            unconnected_gradients="zero",
        )
        of_gates, of_parts = found[: 2 * gates], found[2 * gates :]
        of_parts[0] = tf.add_n([of_parts[0], *map(tf.matmul, of_gates[gates:], flipped)])
        return [each * own_keep for each in of_parts], of_gates

    zeros = tf.zeros_like(before[0][0])
    given = projected, recurrent, keep, before, list(upstream)
    start = [zeros] * len(before), [zeros] * (2 * gates)
    of_parts, of_gates = scan(backward, given, start, reverse=True)
    rows = [tf.reshape(each, [-1, width]) for each in of_gates]
    of_projected, of_recurrent = tf.concat(rows[:gates], axis=1), tf.concat(rows[gates:], axis=1)
    of_kernel, of_bias = tf.matmul(outputs, of_recurrent, transpose_a=True), tf.reduce_sum(of_recurrent, 0)
    return [of_projected, None, of_kernel, of_bias, *(each[0] for each in of_parts)]
