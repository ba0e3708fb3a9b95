"""Many updates as one op, compiled or not, and the ops that change variables inside it."""

from typing import Any, Callable, List, Optional, Sequence, Tuple

from rl_estimator.system.compat import IS_TF1, Tensor, Tensors, tf

Update = Callable[[Tensors, Tensors, Tensor], Tuple[List[Tensor], Tensor]]


def repeat(
    update: Update,
    batches: Tensors,
    shared: Tensors,
    metrics: int,
    kept_shape: Optional[Any],
    compiled_over: Optional[Sequence[Any]],
) -> Tuple[List[Tensor], Optional[Tensor]]:
    """Calls `update(batch, shared, index)` for each batch in turn. It gives `metrics` scalars, and a tensor.

    Returns the means of the scalars and, if there is a `kept_shape`, the tensors stacked. To have XLA
    compile the loop, name the variables that it changes in `compiled_over`.
    """
    given = {**batches, **shared}
    count = int(next(iter(batches.values())).shape[0])

    def loop(*tensors: Tensor) -> List[Tensor]:
        inner = dict(zip(given, tensors))
        for name, tensor in inner.items():
            tensor.set_shape(given[name].shape)

        def body(index: Tensor, totals: Tensor, *kept: Any) -> List[Any]:
            with tf.control_dependencies([index]):  # Variables are read anew in each turn.
                batch = {name: tf.gather(inner[name], index) for name in batches}
                unused = _keep_old_values(compiled_over or [])
                scalars, result = update(batch, {name: inner[name] for name in shared}, index)
                scalars = tf.stack([*scalars, unused])
            with tf.control_dependencies([scalars]):
                return [index + 1, totals + scalars, *(array.write(index, result) for array in kept)]

        with tf.control_dependencies([inner[name] for name in shared]):
            carried = [tf.identity(0), tf.zeros(metrics + 1)]
        if kept_shape is not None:
            carried.append(tf.TensorArray(tf.float32, count, element_shape=kept_shape))
        if count == 1:
            carried = body(*carried)
        else:
            carried = tf.while_loop(lambda index, *_: index < count, body, carried, None, 1, back_prop=False)
        return [carried[1] / count, *(array.stack() for array in carried[2:])]

    inputs = list(given.values())
    means, *kept = loop(*inputs) if compiled_over is None else tf.xla.experimental.compile(loop, inputs)
    return tf.unstack(means, metrics + 1)[:-1], kept[0] if kept else None


def _keep_old_values(variables: Sequence[Any]) -> Tensor:
    """A number that depends on these variables as they are now.

    XLA in 1.15 does not vectorise a loop that overwrites its own input. While an old value is still wanted,
    the new one goes to a fresh buffer instead, which makes Adam and target updates about four times quicker.
    """
    large = [v for v in variables if IS_TF1 and v.dtype == tf.float32 and v.shape.num_elements() >= 1024]
    return tf.add_n([0.0, *(tf.reshape(variable, [-1])[0] for variable in large)])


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
