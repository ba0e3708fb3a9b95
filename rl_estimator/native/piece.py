"""A plain description of a piece of graph: its ops in order, their shapes, and its constants."""

from typing import Any, Callable, Collection, Dict, Iterable, List, Mapping, NamedTuple, Optional, Set, Tuple

import numpy as np

from rl_estimator.system.compat import Tensor, cause_of, tf
from rl_estimator.system.private_api import fast_callable

Shape = Tuple[int, ...]

# With static shapes, these give constants.
_OF_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"}
_WRITES = {"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceApplyAdam"}
_READS = {"VarHandleOp", "ReadVariableOp", "ResourceGather", "VariableShape"}
_CONTROL_FLOW = {"Switch", "Merge", "Enter", "Exit", "StatelessIf", "StatelessWhile"}
# Their second input holds indices, which must be in range while shapes are measured.
_INDEXING = {"GatherV2", "ResourceGather", "UnsortedSegmentSum", "SparseSoftmaxCrossEntropyWithLogits"}
# C has no float16. These ops need none, since a float holds each of its values.
_HOLD_HALVES = {"Cast", "Identity", "Reshape"}


class CannotCompile(Exception):
    """The message says why, as a clause."""


class Form(NamedTuple):
    shape: Shape
    dtype: np.dtype


class Node(NamedTuple):
    kind: str
    inputs: List[str]
    outputs: List[str]
    attribute: Callable[[str], Any]
    guard: Optional[str]  # A boolean scalar. The op runs only where it is true.


class Piece(NamedTuple):
    """Tensors go by name, and a variable by that of its handle."""

    feeds: List[str]
    variables: List[str]
    fetches: List[str]
    nodes: List[Node]  # Only those that depend on the values of feeds or variables.
    forms: Dict[str, Form]
    constants: Dict[str, np.ndarray]


def describe(
    feeds: Mapping[Tensor, Shape],
    fetches: List[Tensor],
    known: Collection[str],
    session_config: Any,
    guards: Optional[Mapping[Any, Tensor]] = None,
    weights: Optional[Mapping[str, np.ndarray]] = None,
) -> Piece:
    """All that running `fetches` does, for feeds of these shapes. `known` are the kinds of op to accept.

    `guards` give some ops a condition. Variables that `weights` has a value for become constants.
    """
    guards, weights, fed = guards or {}, weights or {}, {feed.op for feed in feeds}
    graph, roots = fetches[0].graph, [fetch.op for fetch in fetches]
    effects = [op for op in _ancestors(roots, fed, True) if _is_stateful(op) and op.type not in _READS]
    needed = _ancestors([*roots, *effects, *(guard.op for guard in guards.values())], fed, False)
    # The order in which ops were made respects every dependency, so it is one that TensorFlow might take.
    ops = [op for op in graph.get_operations() if op in needed and op not in fed]
    inputs = {op: [tensor.name for tensor in op.inputs] for op in ops}
    handles = [op.outputs[0].name for op in ops if op.type == "VarHandleOp"]
    variables = [name for name in handles if name not in weights]
    varying = {*variables, *(feed.name for feed in feeds)}
    nodes, unknown = [], set()
    for op in ops:
        kind = op.type
        if kind in _CONTROL_FLOW or (_is_stateful(op) and kind not in _READS and kind not in _WRITES):
            unknown.add(kind)
        elif kind not in _HOLD_HALVES and any(tensor.dtype == tf.float16 for tensor in op.outputs):
            unknown.add(f"{kind} for float16")
        elif kind not in _OF_SHAPES and not varying.isdisjoint(inputs[op]):
            outputs, guard = [tensor.name for tensor in op.outputs], guards.get(op)
            varying.update(outputs)
            nodes.append(Node(kind, inputs[op], outputs, op.get_attr, None if guard is None else guard.name))
    # Ops that serve only to give a shape need no translation.
    read, live = {fetch.name for fetch in fetches}, []
    for node in reversed(nodes):
        if node.kind in _WRITES or not read.isdisjoint(node.outputs):
            live.append(node)
            read.update(node.inputs, [node.guard] if node.guard else [])
    unknown.update(node.kind for node in live if node.kind not in known)
    if unknown:
        raise CannotCompile(f"the translator to C does not know the op {', '.join(sorted(unknown))}")
    names = sorted({*read, *variables, *(name for node in live for name in node.outputs)})
    values = _evident([*map(graph.get_tensor_by_name, names)], varying)
    names = [name for name in names if name not in values]
    needed = _ancestors([graph.get_tensor_by_name(name).op for name in names], fed, False)
    values.update(
        _run_once([op for op in ops if op in needed], feeds, weights, varying, names, session_config)
    )
    values = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in values.items()}
    return Piece(
        [feed.name for feed in feeds],
        [name for name in variables if name in read],
        [fetch.name for fetch in fetches],
        live[::-1],
        {name: Form(value.shape, value.dtype) for name, value in values.items()},
        {name: value for name, value in values.items() if name not in varying or not value.size},
    )


def _is_stateful(op: Any) -> bool:
    return op.op_def.is_stateful


def _ancestors(roots: Iterable[Any], fed: Set[Any], with_control: bool) -> Set[Any]:
    found, waiting = set(), list(roots)
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            if op not in fed:
                waiting += [tensor.op for tensor in op.inputs]
                waiting += op.control_inputs if with_control else []
    return found


def _evident(tensors: List[Tensor], varying: Set[str]) -> Dict[str, np.ndarray]:
    """What needs no run, whose cost grows with the square of its fetches. Zeros stand for what varies."""
    values = {}
    for tensor in tensors:
        if tensor.op.type == "Const":
            values[tensor.name] = tf.make_ndarray(tensor.op.get_attr("value"))
        elif tensor.name in varying and tensor.dtype != tf.resource and tensor.shape.is_fully_defined():
            zero = np.zeros((), tensor.dtype.as_numpy_dtype)
            values[tensor.name] = np.broadcast_to(zero, tensor.shape.as_list())
    return values


def _run_once(
    ops: List[Any],
    feeds: Mapping[Tensor, Shape],
    weights: Mapping[str, np.ndarray],
    varying: Set[str],
    names: List[str],
    session_config: Any,
) -> Dict[str, np.ndarray]:
    """Runs a copy without variables on zeros. So TensorFlow itself works out each shape and constant."""
    copy = tf.GraphDef()
    copy.versions.CopyFrom(next(iter(feeds)).graph.graph_def_versions)
    given = {feed.name: np.zeros(shape, feed.dtype.as_numpy_dtype) for feed, shape in feeds.items()}

    def add(name: str, kind: str, inputs: List[str], **types: Any) -> Any:
        node = copy.node.add(name=name, op=kind, input=inputs)
        for key, dtype in types.items():
            node.attr[key].type = dtype.as_datatype_enum
        return node

    def type_of(tensor: Tensor) -> Any:
        while tensor.dtype == tf.resource and tensor.op.inputs:
            tensor = tensor.op.inputs[0]
        return tensor.op.get_attr("dtype") if tensor.dtype == tf.resource else tensor.dtype

    for feed in feeds:
        add(feed.op.name, "Placeholder", [], dtype=feed.dtype)
    for op in (op for op in ops if op.type not in _WRITES):
        name, kind, inputs = op.name, op.type, [tensor.name for tensor in op.inputs]
        if kind in _INDEXING and inputs[1] in varying:
            inputs[1] = add(f"{name}/in_range", "ZerosLike", inputs[1:2], T=op.inputs[1].dtype).name
        if kind == "VarHandleOp":
            dtype, handle = op.get_attr("dtype"), op.outputs[0].name
            add(name, "Placeholder", [], dtype=dtype)
            zeros = np.zeros(tf.TensorShape(op.get_attr("shape")).as_list(), dtype.as_numpy_dtype)
            given[handle] = np.asarray(weights.get(handle, zeros))
        elif kind in ("ReadVariableOp", "Identity"):
            add(name, "Identity", inputs, T=type_of(op.inputs[0]))
        elif kind == "VariableShape":
            add(name, "Shape", inputs, T=type_of(op.inputs[0]), out_type=op.outputs[0].dtype)
        elif kind == "ResourceGather" and not op.get_attr("batch_dims"):
            add(name, "Gather", inputs, Tparams=op.outputs[0].dtype, Tindices=op.inputs[1].dtype)
        else:
            node = copy.node.add()
            node.CopyFrom(op.node_def)
            node.input[:], node.device = inputs, ""
            if "_class" in node.attr:
                del node.attr["_class"]
    names = [name for name in names if name not in given]
    if not names:
        return given
    try:
        with tf.Graph().as_default() as graph, tf.Session(config=session_config) as session:
            tf.import_graph_def(copy, name="")
            run = fast_callable(session, *([*map(graph.get_tensor_by_name, x)] for x in (given, names)))
            return {**given, **dict(zip(names, map(np.asarray, run(list(given.values())))))}
    except (tf.errors.OpError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, tf.errors.OpError) else str(error)
        raise CannotCompile(f"the graph has no fixed shapes ({cause:.150})") from None
