"""Many updates as one op, compiled or not, and the ops that change variables inside it."""

import contextvars
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.native.runner import Compiled, Runner
from rl_estimator.system.compat import Tensor, Tensors, tf

Update = Callable[[Tensors, Tensors, Tensor], Tuple[List[Tensor], Tensor]]

# While an update is built for C: the ops that `every` has given a condition. C gets no control-flow ops.
_guards: "contextvars.ContextVar[Optional[Dict[Any, Tensor]]]" = contextvars.ContextVar(
    "guards", default=None
)


def repeat_in_c(
    update: Update, batches: Tensors, shared: Tensors, keeps: bool, session_config: Any
) -> Tuple[List[Tensor], Optional[Tensor]]:
    """As `repeat`, or raises CannotCompile. One op reads the variables, calls C, and assigns what changed."""
    count = int(next(iter(batches.values())).shape[0])
    guards: Dict[Any, Tensor] = {}
    with tf.control_dependencies(None), tf.name_scope("update"):  # TensorFlow never runs these ops.
        batch = {name: tf.placeholder(x.dtype, x.shape[1:]) for name, x in batches.items()}
        given = {name: tf.placeholder(x.dtype, x.shape) for name, x in shared.items()}
        index, building = tf.placeholder(tf.int32, []), contextvars.copy_context()
        building.run(_guards.set, guards)
        scalars, kept = building.run(update, batch, given, index)
        fetches = [tf.stack(scalars), *([kept] if keeps else [])]
    feeds = {x: tuple(x.shape.as_list()) for x in (index, *batch.values(), *given.values())}
    compiled = Compiled(feeds, fetches, session_config, guards)
    runner, indices = Runner(compiled), np.arange(count)
    index.graph.round_runner = runner  # Not in a collection, which would be saved with the graph.
    inputs, changed = [*batches.values(), *shared.values()], [compiled.variables[i] for i in compiled.written]

    def run(*arrays: np.ndarray) -> List[np.ndarray]:
        runner.load(arrays[len(inputs) :])
        results = runner.run(count, [indices, *arrays[: len(inputs)]])
        # TensorFlow may keep an array that it is given, and share it between variables.
        return [*results, *(runner.variables[place].copy() for place in compiled.written)]

    with tf.control_dependencies(list(shared.values())):
        values = [tf.raw_ops.ReadVariableOp(resource=v.handle, dtype=v.dtype) for v in compiled.variables]
    found = tf.py_func(run, [*inputs, *values], [x.dtype for x in (*fetches, *changed)])
    assigned = [v.assign(value, read_value=False) for v, value in zip(changed, found[len(fetches) :])]
    with tf.control_dependencies(assigned):
        results = [tf.ensure_shape(x, [count, *fetch.shape.as_list()]) for x, fetch in zip(found, fetches)]
    return tf.unstack(tf.reduce_mean(results[0], 0)), results[1] if keeps else None


def round_runner(graph: Any) -> Optional[Runner]:
    """What `repeat_in_c` made for this graph, if its round is in C."""
    return getattr(graph, "round_runner", None)


def repeat(
    update: Update,
    batches: Tensors,
    shared: Tensors,
    metrics: int,
    kept_shape: Optional[Any],
    with_xla: bool,
) -> Tuple[List[Tensor], Optional[Tensor]]:
    """Calls `update(batch, shared, index)` for each batch in turn. It gives `metrics` scalars, and a tensor.

    Returns the means of the scalars and, if there is a `kept_shape`, the tensors stacked.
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
                scalars, result = update(batch, {name: inner[name] for name in shared}, index)
                scalars = tf.stack(scalars)
            with tf.control_dependencies([scalars]):
                return [index + 1, totals + scalars, *(array.write(index, result) for array in kept)]

        with tf.control_dependencies([inner[name] for name in shared]):
            carried = [tf.identity(0), tf.zeros(metrics)]
        if kept_shape is not None:
            carried.append(tf.TensorArray(tf.float32, count, element_shape=kept_shape))
        if count == 1:
            carried = body(*carried)
        else:
            carried = tf.while_loop(lambda index, *_: index < count, body, carried, None, 1, back_prop=False)
        return [carried[1] / count, *(array.stack() for array in carried[2:])]

    inputs = list(given.values())
    means, *kept = tf.xla.experimental.compile(loop, inputs) if with_xla else loop(*inputs)
    return tf.unstack(means, metrics), kept[0] if kept else None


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

    if period == 1:
        return run()
    is_due, guards = tf.equal(count % period, 0), _guards.get()
    if guards is None:
        return tf.cond(is_due, run, lambda: 0.0)
    earlier = len(is_due.graph.get_operations())
    value = run()
    guards.update(dict.fromkeys(is_due.graph.get_operations()[earlier:], is_due))
    return tf.where(is_due, value, 0.0)


def scan(step: Callable[[Any, Any], Any], sequences: Any, start: Any, reverse: bool = False) -> Any:
    """`tf.scan` without a gradient. For C it is unrolled, and its turns share their code."""
    if _guards.get() is None:
        return tf.scan(step, sequences, start, parallel_iterations=1, back_prop=False, reverse=reverse)
    turns = list(zip(*map(tf.unstack, tf.nest.flatten(sequences))))
    order, carried = -1 if reverse else 1, [start]
    for turn in turns[::order]:
        carried.append(step(carried[-1], tf.nest.pack_sequence_as(sequences, list(turn))))
    return tf.nest.map_structure(lambda *values: tf.stack(values), *carried[1:][::order])
