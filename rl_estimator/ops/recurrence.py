"""A gated recurrence over time, with a gradient that does in bulk what need not be done step by step."""

import functools
from typing import Any, Callable, List, Tuple

from rl_estimator.compat import Tensor, tf

Parts = List[Tensor]
# From the input's and the last output's share of each gate, and the state's parts, to the next parts.
Step = Callable[[Parts, Parts, Parts], Parts]


def advance(step: Step, projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, parts: Parts) -> Parts:
    """One step. `projected` is [B, gates * W], `keep` [B, 1], and each part [B, W]. The first is output."""
    parts, gates = [part * keep for part in parts], int(kernel.shape[1]) // int(kernel.shape[0])
    recurrent = tf.matmul(parts[0], kernel) + bias
    return step(tf.split(projected, gates, axis=1), tf.split(recurrent, gates, axis=1), parts)


def recur(step: Step, projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, parts: Parts) -> Parts:
    """As `advance` for T steps. `projected` is [T * B, gates * W], `keep` [T, B, 1], a result [T, B, W]."""

    @tf.custom_gradient
    def run(projected: Tensor, keep: Tensor, kernel: Tensor, bias: Tensor, *first: Tensor) -> Any:
        projected = tf.reshape(projected, [int(keep.shape[0]), -1, int(kernel.shape[1])])

        def forward(carried: Tuple[Parts, Parts], given: Parts) -> Tuple[Parts, Parts]:
            # XLA in 1.15 does not vectorise a loop that overwrites its input, so the old parts are kept.
            return advance(step, given[0], given[1], kernel, bias, carried[0]), carried[0]

        start = list(first), list(first)
        after, before = tf.scan(forward, [projected, keep], start, parallel_iterations=1, back_prop=False)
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
    of_parts, of_gates = tf.scan(backward, given, start, parallel_iterations=1, back_prop=False, reverse=True)
    rows = [tf.reshape(each, [-1, width]) for each in of_gates]
    of_projected, of_recurrent = tf.concat(rows[:gates], axis=1), tf.concat(rows[gates:], axis=1)
    of_kernel, of_bias = tf.matmul(outputs, of_recurrent, transpose_a=True), tf.reduce_sum(of_recurrent, 0)
    return [of_projected, None, of_kernel, of_bias, *(each[0] for each in of_parts)]
