"""Runs a small piece of a graph on one row, op by op, in NumPy.

For a small network, a call into TensorFlow costs several times what the sums do. This knows ops and never
layers, so a network is still defined only in the graph.
"""

import operator
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.private_api import fast_callable

_THREADED_PRODUCT = 9216  # From this many weights OpenBLAS starts threads, which spin beside the run's work.
_MOST_VALUES = 200  # In a larger piece, the call into TensorFlow is a small part of the cost.

Kernel = Callable[..., Any]


class _UnsupportedError(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _UnsupportedError


def _width(tensor: Tensor) -> int:
    """Requires a [rows, width] tensor."""
    _require(tensor.shape.rank == 2 and tensor.shape.as_list()[1])
    return int(tensor.shape[1])


def _require_last_axis(axis: Tensor) -> None:
    _require(np.ravel(tf.get_static_value(axis)).tolist() in ([1], [-1]))


_ELEMENTWISE: Dict[str, Kernel] = {
    "Add": np.add,
    "AddV2": np.add,
    "BiasAdd": np.add,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "Square": np.square,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


def _translate(tensor: Tensor) -> Tuple[Any, ...]:
    """The function that gives this tensor, then its one or two arguments: tensors or constants."""
    op = tensor.op
    _require(len(op.inputs))
    x, dtype = op.inputs[0], np.dtype(tensor.dtype.as_numpy_dtype)
    if op.type == "ArgMax":
        _width(x)
        _require_last_axis(op.inputs[1])
        return (lambda scores: scores.argmax(1).astype(dtype)), x
    width = _width(tensor)
    if op.type == "MatMul":
        _require(not op.get_attr("transpose_a") and not op.get_attr("transpose_b"))
        _require(_width(x) * width < _THREADED_PRODUCT)
        return np.ndarray.dot, x, op.inputs[1]
    if op.type == "Relu":
        return np.maximum, x, np.zeros((1, width), dtype)
    if op.type == "Cast":
        return np.ndarray.astype, x, dtype
    if op.type == "Mean":
        _require_last_axis(op.inputs[1])
        _require(tensor.dtype.is_floating)
        return np.ndarray.dot, x, np.full((_width(x), 1), 1 / _width(x), dtype)
    if op.type == "SplitV":
        _require_last_axis(op.inputs[2])
        start = sum(map(_width, op.outputs[: tensor.value_index]))
        return operator.getitem, x, np.s_[:, start : start + width]
    _require(op.type in _ELEMENTWISE)
    return (_ELEMENTWISE[op.type], *op.inputs)


class RowRunner:
    """Keeps the weights that it read until `forget_weights`."""

    def __init__(self, session: Any, feeds: Sequence[Tensor], fetches: Sequence[Tensor]) -> None:
        self._slots = {tensor.name: slot for slot, tensor in enumerate(feeds)}
        self._feed_count = len(feeds)
        self._values: List[Any] = [None] * len(feeds)
        self._steps: List[Tuple[int, Kernel, int, Optional[int]]] = []
        self._weights: Dict[int, Tensor] = {}
        for tensor in feeds:
            _width(tensor)
        _require(len(fetches) == 1)
        self._result = self._slot(fetches[0])
        self._read_weights = fast_callable(session, [], list(self._weights.values()))
        self._has_weights = False

    @classmethod
    def if_possible(
        cls, session: Any, feeds: Sequence[Tensor], fetches: Sequence[Tensor]
    ) -> Optional["RowRunner"]:
        """None unless the piece is small, has one output, and holds only ops that are known here."""
        try:
            return cls(session, feeds, fetches)
        except _UnsupportedError:
            return None

    def forget_weights(self) -> None:
        self._has_weights = False

    def run(self, arrays: List[np.ndarray]) -> List[np.ndarray]:
        """From the feeds, each [1, width], to the fetches."""
        values = self._values
        if not self._has_weights:
            for slot, weight in zip(self._weights, self._read_weights([])):
                # NumPy adds arrays of one shape twice as fast as it broadcasts.
                values[slot] = weight[None] if weight.ndim == 1 else weight
            self._has_weights = True
        values[: self._feed_count] = arrays
        # The graph overflows in silence, and so must this. `np.errstate` would cost as much as several ops.
        errors = np.geterrobj()
        np.seterrobj([errors[0], 0, None])
        try:
            for slot, kernel, x, y in self._steps:
                values[slot] = kernel(values[x]) if y is None else kernel(values[x], values[y])
        finally:
            np.seterrobj(errors)
        return [values[self._result]]

    def _slot(self, source: Any) -> int:
        """Where the value of a tensor or a constant will be, once the steps so far have run."""
        if not tf.is_tensor(source):
            self._values.append(source)
            return len(self._values) - 1
        if source.name not in self._slots:
            self._slots[source.name] = self._add(source)
        return self._slots[source.name]

    def _add(self, tensor: Tensor) -> int:
        _require(not tensor.op.control_inputs and len(self._values) < _MOST_VALUES)
        if tensor.op.type == "Const":
            return self._slot(np.asarray(tf.get_static_value(tensor)))
        slot = self._slot(None)
        if tensor.op.type == "ReadVariableOp":
            self._weights[slot] = tensor
        else:
            kernel, first, *second = _translate(tensor)
            self._steps.append((slot, kernel, self._slot(first), self._slot(*second) if second else None))
        return slot
