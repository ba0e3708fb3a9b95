"""Walks a piece's nodes in turn, and decides which values are kept in memory and which stay formulas."""

import collections
from typing import Any, Callable, Collection, Dict, Mapping, Optional, Tuple

import numpy as np

from rl_estimator.native.arrays import Buffer, Value, View, constant
from rl_estimator.native.piece import CannotCompile, Node, Piece
from rl_estimator.native.program import MINUS, SUM, TIMES, Builder, Program


class Translation(Builder):
    """To the functions of `ops` it is the node at hand, and the builder.

    The kinds of op that `take_formulas` need no input in memory.
    """

    def __init__(
        self, piece: Piece, lanes: int, ops: Mapping[str, Callable[..., Any]], take_formulas: Collection[str]
    ) -> None:
        super().__init__(lanes)
        self._piece, self._ops = piece, ops
        self._buffers = {name: Buffer(*piece.forms[name]) for name in (*piece.feeds, *piece.variables)}
        self._handles = {name: self._buffers[name].whole() for name in piece.variables}
        # Of the tensors that are still to be read: each value, and the guard that it was made under.
        self._values: Dict[str, Tuple[Value, Optional[View]]] = {
            name: (self._buffers[name].whole(), None) for name in piece.feeds
        }
        self._readers = collections.Counter(piece.fetches)
        self._wanted_in_memory = set(piece.fetches)
        for node in piece.nodes:
            self._readers.update([*node.inputs, *([node.guard] if node.guard else [])])
            self._wanted_in_memory.update([] if node.kind in take_formulas else node.inputs)

    def program(self) -> Program:
        piece = self._piece
        for node in piece.nodes:
            self._add(node)
        self.guard = None
        results = [Buffer(*piece.forms[name]) for name in piece.fetches]
        for name, result in zip(piece.fetches, results):
            self.write(result.whole(), self._take(name))
        feeds, variables = ([self._buffers[name] for name in x] for x in (piece.feeds, piece.variables))
        return self.finish(feeds, variables, results)

    def fixed(self, place: int) -> Any:
        """An input that decides a shape, as plain numbers."""
        name = self.node.inputs[place]
        if name not in self._piece.constants:
            self.refuse("with a shape or axis that varies")
        return self._piece.constants[name].tolist()

    def is_read_past_its_first(self) -> bool:
        return any(self._readers[name] for name in self.node.outputs[1:])

    def refuse(self, case: str) -> None:
        raise CannotCompile(f"the translator to C does not know the op {self.node.kind} {case}")

    def assign(self, variable: View, value: Value) -> None:
        """Whatever is still to be worked out from the variable's old value is worked out first."""
        own_guard = self.guard
        for name, (waiting, guard) in self._values.items():
            if any(view.buffer is variable.buffer for view in waiting.views):
                self.guard = guard
                self._values[name] = self.copied(waiting), guard
        self.guard = own_guard
        crosses = any(view.buffer is variable.buffer and not view.is_same(variable) for view in value.views)
        self.write(variable, self.copied(value) if crosses else value)

    def _add(self, node: Node) -> None:
        if node.kind == "Identity" and node.inputs[0] in self._handles:
            self._handles[node.outputs[0]] = self._handles[node.inputs[0]]
            return
        if node.outputs and all(name in self._piece.constants for name in node.outputs):  # They are empty.
            return
        self.guard = None
        self.guard = self.stored(self._take(node.guard)) if node.guard else None
        self.node, self.attribute = node, node.attribute
        self.shapes = [self._piece.forms[name].shape for name in node.outputs]
        if node.outputs:
            self.shape, self.dtype = self._piece.forms[node.outputs[0]]
        found = self._ops[node.kind](self, *map(self._take, node.inputs))
        for name, shape, value in zip(node.outputs, self.shapes, found if type(found) is list else [found]):
            if self._readers[name]:
                value = value if value.shape == shape else self.reshaped(value, shape)
                is_stored = self._readers[name] > 1 and (
                    name in self._wanted_in_memory or not _is_cheap(value)
                )
                self._values[name] = self.shared(value) if is_stored else value, self.guard

    def _take(self, name: str) -> Value:
        if name in self._handles:
            return self._handles[name]
        if name not in self._values:
            contents = self._piece.constants[name]
            if contents.dtype.kind not in "biuf":
                raise CannotCompile("the translator to C does not know tensors of text")
            self._values[name] = constant(contents), None
        self._readers[name] -= 1
        return (self._values[name] if self._readers[name] else self._values.pop(name))[0]


def _is_cheap(value: Value) -> bool:
    """Whether each reader had better work it out again, as with a row less its mean, than read a copy."""

    def is_arithmetic(part: Value) -> bool:
        if isinstance(part, View) or not part.arguments:
            return True
        return part.text in (SUM, MINUS, TIMES) and all(map(is_arithmetic, part.arguments))

    whole = [v for v in value.views if all(stride or size == 1 for stride, size in zip(v.strides, v.shape))]
    return np.prod(value.shape) >= 1024 and len(whole) <= 1 and len(value.views) <= 4 and is_arithmetic(value)
