"""Runs a small piece of a graph on one row, op by op, in NumPy.

For a small network, a call into TensorFlow costs several times what the sums do. This knows ops and never
layers, so a network is still defined only in the graph.
"""

import operator
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.system.compat import Tensor, tf
from rl_estimator.system.private_api import fast_callable

Kernel = Callable[..., Any]
Call = Tuple[Any, ...]  # A kernel, and then its arguments: tensors or constants.

_THREADED_PRODUCT = 9216  # From this many weights OpenBLAS starts threads, which spin beside the run's work.
_ODD_SPREADER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: it sets neighbouring numbers far apart.
_MOST_OPS = 150  # In a larger piece, the call into TensorFlow is a small part of the cost.
_DEEPEST = 200  # Of ops that feed each other. Python's stack has to hold them.
_OF_SHAPES = ("Shape", "ZerosLike")


class RowRunner:
    """What does not vary with the feeds' values is left to TensorFlow, and kept until `forget_weights`."""

    def __init__(self, session: Any, feeds: Sequence[Tensor], fetches: Sequence[Tensor]) -> None:
        self._slots = {tensor.name: slot for slot, tensor in enumerate(feeds)}
        self._varies = dict.fromkeys(self._slots, True)
        self._feed_count = len(feeds)
        self._values: List[Any] = [None] * len(feeds)
        self._steps: List[Tuple[int, Kernel, int, Optional[int], List[int]]] = []
        self._fixed: List[Tuple[int, Tensor, bool]] = []
        self._results = [self._slot(fetch) for fetch in fetches]
        require(self._fixed)
        self._read_fixed = fast_callable(session, feeds, [tensor for _, tensor, _ in self._fixed])
        self._has_weights = False

    @classmethod
    def if_possible(
        cls, session: Any, feeds: Sequence[Tensor], fetches: Sequence[Tensor]
    ) -> Optional["RowRunner"]:
        """None unless the piece is small, and holds only ops that are known here."""
        try:
            return cls(session, feeds, fetches)
        except UnsupportedError:
            return None

    def forget_weights(self) -> None:
        self._has_weights = False

    def run(self, arrays: List[np.ndarray]) -> List[np.ndarray]:
        """From the feeds, of one row each, to the fetches."""
        values = self._values
        if not self._has_weights:
            for (slot, _, as_row), value in zip(self._fixed, self._read_fixed(arrays)):
                values[slot] = value[None] if as_row else value
            self._has_weights = True
        values[: self._feed_count] = arrays
        # The graph overflows in silence, and so must this. `np.errstate` would cost as much as several ops.
        errors = np.geterrobj()
        np.seterrobj([errors[0], 0, None])
        try:
            for slot, kernel, x, y, rest in self._steps:
                if rest:
                    values[slot] = kernel(values[x], *[values[other] for other in rest])
                else:
                    values[slot] = kernel(values[x]) if y is None else kernel(values[x], values[y])
        finally:
            np.seterrobj(errors)
        return [values[slot] for slot in self._results]

    def _slot(self, source: Any, beside_rows: bool = False) -> int:
        """Where the value of a tensor or a constant will be, once the steps so far have run."""
        if not tf.is_tensor(source):
            self._values.append(source)
            return len(self._values) - 1
        if not self._is_varying(source):
            # NumPy adds arrays of one shape twice as fast as it broadcasts.
            as_row, slot = beside_rows and source.shape.rank == 1, self._slot(None)
            if source.op.type == "Const" and not as_row:
                self._values[slot] = np.asarray(tf.get_static_value(source))
            else:
                self._fixed.append((slot, source, as_row))
            return slot
        if source.name not in self._slots:
            self._slots[source.name] = self._add_step(source)
        return self._slots[source.name]

    def _add_step(self, tensor: Tensor) -> int:
        if tensor.op.type == "Identity":
            return self._slot(tensor.op.inputs[0])
        kernel, *arguments = translate(tensor)
        beside_rows = tensor.op.type in ELEMENTWISE and tensor.shape.rank == 2
        first, *others = (self._slot(argument, beside_rows) for argument in arguments)
        require(len(self._steps) < _MOST_OPS)
        slot, is_pair = self._slot(None), len(others) == 1
        self._steps.append((slot, kernel, first, others[0] if is_pair else None, [] if is_pair else others))
        return slot

    def _is_varying(self, tensor: Tensor, depth: int = 0) -> bool:
        if tensor.name not in self._varies:
            op = tensor.op
            require(depth < _DEEPEST and not op.control_inputs and op.type != "Placeholder")
            require(op.type in ("ReadVariableOp", "VarHandleOp") or not op.op_def.is_stateful)
            inputs_vary = [self._is_varying(source, depth + 1) for source in op.inputs]
            self._varies[tensor.name] = any(inputs_vary) and op.type not in _OF_SHAPES
        return self._varies[tensor.name]


class UnsupportedError(Exception):
    pass


def require(condition: Any) -> None:
    if not condition:
        raise UnsupportedError


ELEMENTWISE: Dict[str, Kernel] = {
    "Add": np.add,
    "AddV2": np.add,
    "BiasAdd": np.add,
    "Exp": np.exp,
    "Greater": np.greater,
    "Log": np.log,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RealDiv": np.divide,
    "Rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "SelectV2": np.where,
    "Square": np.square,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


# The NumPy function for each op that is known here. Every unknown size is that of a single row.


def translate(tensor: Tensor) -> Call:
    op = tensor.op
    if op.type in ELEMENTWISE:
        return (ELEMENTWISE[op.type], *op.inputs)
    require(op.type in _TRANSLATORS)
    return _TRANSLATORS[op.type](tensor, *op.inputs)


def _dtype(tensor: Tensor) -> np.dtype:
    return np.dtype(tensor.dtype.as_numpy_dtype)


def _size(tensor: Tensor, axis: int) -> int:
    require(tensor.shape.rank and tensor.shape.as_list()[axis])
    return int(tensor.shape[axis])


def _constant(tensor: Tensor) -> Any:
    value = tf.get_static_value(tensor)
    require(value is not None)
    return np.asarray(value).tolist()


def _reshape(tensor: Tensor, x: Tensor, _: Tensor) -> Call:
    require(tensor.shape.rank is not None and tensor.shape.as_list().count(None) <= 1)
    return np.ndarray.reshape, x, tuple(-1 if size is None else size for size in tensor.shape.as_list())


def _product(tensor: Tensor, x: Tensor, kernel: Tensor) -> Call:
    require(not tensor.op.get_attr("transpose_a") and not tensor.op.get_attr("transpose_b"))
    require(_size(kernel, 0) * _size(kernel, 1) < _THREADED_PRODUCT)
    return np.ndarray.dot, x, kernel


def _sum_or_mean(tensor: Tensor, x: Tensor, axis: Tensor) -> Call:
    require(tensor.shape.rank == x.shape.rank == 2 and tensor.dtype.is_floating)
    require(np.ravel(_constant(axis)).tolist() in ([1], [-1]))
    share = 1 / _size(x, 1) if tensor.op.type == "Mean" else 1
    return np.ndarray.dot, x, np.full((_size(x, 1), 1), share, _dtype(tensor))


def _part(tensor: Tensor, x: Tensor, axis: Tensor) -> Call:
    require(x.shape.rank == 2 and _constant(axis) in (1, -1))
    start = sum(_size(earlier, 1) for earlier in tensor.op.outputs[: tensor.value_index])
    return operator.getitem, x, np.s_[:, start : start + _size(tensor, 1)]


def _indexed(tensor: Tensor, x: Tensor, *bounds: Tensor) -> Call:
    masks = [tensor.op.get_attr(f"{name}_mask") for name in ("begin", "end", "new_axis", "shrink_axis")]
    require(not tensor.op.get_attr("ellipsis_mask") and tensor.shape.rank)
    index: List[Any] = []
    for place, (start, end, step) in enumerate(zip(*map(_constant, bounds))):
        from_first, to_last, is_new, is_single = (mask >> place & 1 for mask in masks)
        stretch = slice(None if from_first else start, None if to_last else end, step)
        index.append(None if is_new else start if is_single else stretch)
    return operator.getitem, x, tuple(index)


def _concatenated(tensor: Tensor, *inputs: Tensor) -> Call:
    axis = _constant(inputs[-1])
    return (lambda *parts: np.concatenate(parts, axis), *inputs[:-1])


def _stacked(tensor: Tensor, *parts: Tensor) -> Call:
    require(tensor.op.get_attr("axis") == 0)
    return (lambda *values: np.array(values), *parts)


def _tiled(tensor: Tensor, x: Tensor, multiples: Tensor) -> Call:
    require(x.shape.rank == 2 and _constant(multiples)[0] == 1)
    return operator.methodcaller("take", np.arange(_size(tensor, 1)) % _size(x, 1), 1), x


def _largest(tensor: Tensor, x: Tensor, axis: Tensor) -> Call:
    require(x.shape.rank == 2 and _constant(axis) in (1, -1))
    dtype = _dtype(tensor)
    return (lambda scores: scores.argmax(1).astype(dtype)), x


def _one_hot(tensor: Tensor, indices: Tensor, _: Tensor, on: Tensor, off: Tensor) -> Call:
    require(tensor.op.get_attr("axis") == -1 and (_constant(on), _constant(off)) == (1, 0))
    places, dtype = np.arange(_size(tensor, -1)), _dtype(tensor)
    return (lambda chosen: (chosen[..., None] == places).astype(dtype)), indices


class _Draws:
    """As a stateless op's, its numbers follow from the seed alone. They are other numbers than the op's."""

    def __init__(self) -> None:
        self._bits = np.random.PCG64(0)
        self._state = self._bits.state
        self._random = np.random.Generator(self._bits)

    def seeded(self, seed: np.ndarray) -> np.random.Generator:
        """A new generator would cost more than the network. Explorers' seeds are random, so need no hash."""
        first, second = seed.tolist()
        self._state["state"]["state"] = ((second * _ODD_SPREADER << 64) + first) % 2**128
        self._bits.state = self._state
        return self._random


def _seed(tensor: Tensor) -> Tensor:
    """TensorFlow 2 makes a key of the seed first."""
    return tensor.op.inputs[0] if tensor.op.type == "StatelessRandomGetKeyCounter" else tensor


def _noise(method: Kernel) -> Callable[..., Call]:
    def translator(tensor: Tensor, shape: Tensor, seed: Tensor, *_: Tensor) -> Call:
        draws, dtype = _Draws(), _dtype(tensor)
        return (lambda sizes, key: method(draws.seeded(key), sizes.tolist(), dtype)), shape, _seed(seed)

    return translator


def _categorical(tensor: Tensor, logits: Tensor, count: Tensor, seed: Tensor) -> Call:
    require(_constant(count) == 1)
    draws, dtype = _Draws(), _dtype(tensor)

    def draw(scores: np.ndarray, key: np.ndarray) -> np.ndarray:
        return (scores + draws.seeded(key).gumbel(size=scores.shape)).argmax(1).astype(dtype)[:, None]

    return draw, logits, seed


_TRANSLATORS: Dict[str, Callable[..., Call]] = {
    "ArgMax": _largest,
    "Cast": lambda tensor, x: (np.ndarray.astype, x, _dtype(tensor)),
    "ConcatV2": _concatenated,
    "MatMul": _product,
    "Mean": _sum_or_mean,
    "OneHot": _one_hot,
    "Pack": _stacked,
    "Relu": lambda tensor, x: (np.maximum, x, np.zeros((1, _size(x, -1))[-x.shape.rank :], _dtype(x))),
    "Reshape": _reshape,
    "Split": lambda tensor, axis, x: _part(tensor, x, axis),
    "SplitV": lambda tensor, x, _, axis: _part(tensor, x, axis),
    "StatelessMultinomial": _categorical,
    "StatelessRandomNormal": _noise(np.random.Generator.standard_normal),
    "StatelessRandomNormalV2": _noise(np.random.Generator.standard_normal),
    "StatelessRandomUniform": _noise(np.random.Generator.random),
    "StatelessRandomUniformV2": _noise(np.random.Generator.random),
    "StridedSlice": _indexed,
    "Sum": _sum_or_mean,
    "Tile": _tiled,
}
