"""Runs a small piece of a graph on one row, op by op, in NumPy.

For a small network, a call into TensorFlow costs several times what the sums do. This knows ops and never
layers, so a network is still defined only in the graph.
"""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.inference.row_kernels import ELEMENTWISE, Kernel, UnsupportedError, require, translate
from rl_estimator.private_api import fast_callable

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
        require(len(fetches) == 1)  # A second is a core's state, and cores are no quicker here.
        self._result = self._slot(fetches[0])
        require(self._fixed)
        self._read_fixed = fast_callable(session, feeds, [tensor for _, tensor, _ in self._fixed])
        self._has_weights = False

    @classmethod
    def if_possible(
        cls, session: Any, feeds: Sequence[Tensor], fetches: Sequence[Tensor]
    ) -> Optional["RowRunner"]:
        """None unless the piece is small, has one output, and holds only ops that are known here."""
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
        return [values[self._result]]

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
