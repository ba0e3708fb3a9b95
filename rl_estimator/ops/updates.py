"""Ops that change variables. They work inside a while loop, compiled or not."""

from typing import Any, Callable, List, Sequence, Tuple

from rl_estimator.compat import Tensor, tf


def move_towards(pairs: Sequence[Tuple[Any, Any]], rate: float) -> Any:
    """target += rate * (source - target), pair by pair. A rate of 1 copies exactly."""
    return tf.group(
        [
            target.assign(source, read_value=False)
            if rate == 1 or not target.dtype.is_floating
            else target.assign_add(rate * (source - target), read_value=False)
            for target, source in pairs
        ]
    )


def every(period: int, count: Tensor, build: Callable[[], List[Any]]) -> Tensor:
    """When `period` divides `count`, runs what `build` returns and gives its first item, a float; else 0."""

    def run() -> Tensor:
        value, *ops = build()
        with tf.control_dependencies(ops):
            return tf.identity(value)

    return run() if period == 1 else tf.cond(tf.equal(count % period, 0), run, lambda: 0.0)
