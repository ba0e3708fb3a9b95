"""Several choices side by side. Scores are [N, the sum of `sizes`], and each choice has its own stretch."""

import itertools
from typing import Callable, List, Sequence, Tuple

from rl_estimator.system.compat import Tensor, tf


def each(function: Callable[[Tensor], Tensor], scores: Tensor, sizes: Sequence[int]) -> Tensor:
    """Applies a function of [rows, size] to each choice's scores, and sets the results side by side."""
    if len(sizes) <= 1:
        return function(scores)
    if scores.shape.as_list()[1] is None:  # Any number of like choices.
        return tf.reshape(function(tf.reshape(scores, [-1, sizes[0]])), [tf.shape(scores)[0], -1])
    runs = _runs(sizes)
    results = []
    for block, (size, count) in zip(_split(scores, [size * count for size, count in runs]), runs):
        result = function(tf.reshape(block, [-1, size]))
        results.append(tf.reshape(result, [-1, count * result.shape[1:].num_elements()]))
    return tf.concat(results, axis=1)


def one_hot(choices: Tensor, sizes: Sequence[int]) -> Tensor:
    """From [N, choices], or [N] for a single one."""
    if len(choices.shape) == 1:
        return tf.one_hot(choices, sizes[0])
    runs = _runs(sizes)
    blocks = _split(choices, [count for _, count in runs])
    codes = [tf.reshape(tf.one_hot(x, size), [-1, size * count]) for x, (size, count) in zip(blocks, runs)]
    return tf.concat(codes, axis=1)


def softmax(logits: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    return each(tf.nn.softmax, logits, sizes)


def log_softmax(logits: Tensor, sizes: Sequence[int] = ()) -> Tensor:
    return each(tf.nn.log_softmax, logits, sizes)


def _runs(sizes: Sequence[int]) -> List[Tuple[int, int]]:
    """Neighbours of one size share their ops."""
    return [(size, len(list(group))) for size, group in itertools.groupby(sizes)]


def _split(x: Tensor, widths: List[int]) -> List[Tensor]:
    return [x] if len(widths) == 1 else tf.split(x, widths, axis=1)
