"""Many updates as one op, compiled or not."""

from typing import Any, Callable, List, Optional, Sequence, Tuple

from rl_estimator.compat import IS_TF1, Tensor, Tensors, tf

Update = Callable[[Tensors, Tensors, Tensor], Tuple[List[Tensor], Tensor]]


def repeat(
    update: Update,
    batches: Tensors,
    shared: Tensors,
    metrics: int,
    kept_shape: Optional[Any],
    compiled_over: Optional[Sequence[Any]],
) -> Tuple[List[Tensor], Optional[Tensor]]:
    """Calls `update(batch, shared, index)` for each batch in turn. It gives `metrics` numbers, and a tensor.

    Returns the means of the numbers and, if there is a `kept_shape`, the tensors stacked. To have XLA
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
                numbers, result = update(batch, {name: inner[name] for name in shared}, index)
                numbers = tf.stack([*numbers, unused])
            with tf.control_dependencies([numbers]):
                return [index + 1, totals + numbers, *(array.write(index, result) for array in kept)]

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
