"""A straight list of loops over arrays, and the builder that ops add theirs to.

An elementwise result stays a formula for as long as it can, and so becomes part of the loop that reads it.
"""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple, Union

import numpy as np

from rl_estimator.native.arrays import (
    Buffer,
    Formula,
    NeedsCopy,
    Value,
    View,
    along,
    common_shape,
    constant,
    indexed,
    literal,
    reshaping,
    stretched,
    transposed,
)

SUM = "{0} + {1}"
MINUS = "{0} - {1}"
TIMES = "{0} * {1}"
OR_NAN = " | ({0} != {0})"  # Unlike fmax and fmin, these two pass NaN on.
LARGEST = "({0} > {1})" + OR_NAN + " ? {0} : {1}"
SMALLEST = "({0} < {1})" + OR_NAN + " ? {0} : {1}"

ACCUMULATORS = 12  # Of a product's tile. With its operands, they fill the 16 registers of AVX2.
_MOST_OPERANDS = 12  # Of one loop.
_DEEPEST_PANEL = 512  # A deeper one would not stay in the cache.
_ALIGNMENT = 16  # In elements.


class Loop(NamedTuple):
    """target = value, or with `combine`, target = combine(target, value). Both have the same shape."""

    target: View
    value: Value
    combine: Optional[str]
    shift: Optional[Value]  # Added to each element's place in the target.
    guard: Optional[View]

    @property
    def reads(self) -> List[View]:
        return [*self.value.views, *(self.shift.views if self.shift else [])]


class Product(NamedTuple):
    """target = left @ right, or +=, for each index of the leading axes. `right` is a few vectors wide."""

    target: View
    left: View
    right: View
    adds: bool
    guard: Optional[View]

    @property
    def reads(self) -> List[View]:
        return [self.left, self.right]


Step = Union[Loop, Product]


class Program(NamedTuple):
    feeds: List[Buffer]
    variables: List[Buffer]
    results: List[Buffer]
    steps: List[Step]
    lanes: int  # Floats in a vector. 0 asks for plain C99.

    def buffers(self) -> List[Buffer]:
        return list(dict.fromkeys(buffer for step in self.steps for buffer in _touched(step)))

    def written(self) -> List[Buffer]:
        targets = {step.target.buffer for step in self.steps}
        return [variable for variable in self.variables if variable in targets]

    def scratch(self) -> Tuple[Dict[Buffer, int], Dict[np.dtype, int]]:
        """Each scratch buffer's place in the pool of its type, and the pools' sizes. Space is reused."""
        named = {*self.feeds, *self.variables, *self.results}
        last = {buffer: step for step in self.steps for buffer in _touched(step)}
        places: Dict[Buffer, int] = {}
        sizes: Dict[np.dtype, int] = {}
        alive: List[Buffer] = []
        unit = _ALIGNMENT if self.lanes else 1
        for step in self.steps:
            for new in _touched(step):
                if new in places or new in named or new.contents is not None:
                    continue
                start = 0
                for other in sorted((b for b in alive if b.dtype == new.dtype), key=places.__getitem__):
                    if start + new.size <= places[other]:
                        break
                    start = _rounded_up(places[other] + other.size, unit)
                places[new] = start
                sizes[new.dtype] = max(sizes.get(new.dtype, 0), start + new.size)
                alive.append(new)
            alive = [buffer for buffer in alive if last[buffer] is not step]
        return places, sizes


class Builder:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.guard: Optional[View] = None  # Of the steps that are added now.
        self._steps: List[Step] = []
        self._panels: Dict[Buffer, Dict[Any, View]] = {}  # Copies of parts of a buffer, until that changes.

    def finish(self, feeds: List[Buffer], variables: List[Buffer], results: List[Buffer]) -> Program:
        """Without the steps whose results nothing reads."""
        wanted: Set[Buffer] = {*variables, *results}
        steps = []
        for step in reversed(self._steps):
            if step.target.buffer in wanted:
                wanted.update(_touched(step))
                steps.append(step)
        return Program(feeds, variables, results, steps[::-1], self.lanes)

    def write(
        self, target: View, value: Value, combine: Optional[str] = None, shift: Optional[Value] = None
    ) -> None:
        self._panels.pop(target.buffer, None)
        if all(target.shape):
            self._steps.append(Loop(target, self.broadcast(value, target.shape), combine, shift, self.guard))

    def filled(self, shape: Sequence[int], value: Value) -> View:
        """New memory, in C's order."""
        target = Buffer(shape, value.dtype).whole()
        self.write(target, value)
        return target

    def zeros(self, shape: Sequence[int], dtype: Any) -> View:
        return self.filled(shape, constant(0, dtype))

    def copied(self, value: Value) -> View:
        """Along an axis where it does not vary, it is worked out and kept only once."""
        varies = [any(view.strides[axis] for view in value.views) for axis in range(len(value.shape))]
        small = indexed(value, *(slice(None if each else 1) for each in varies))
        return stretched(self.filled(small.shape, small), value.shape)

    def stored(self, value: Value) -> View:
        return value if isinstance(value, View) else self.copied(value)

    def shared(self, value: Value) -> Value:
        """In a form that can be read many times at no cost."""
        return self.stored(value) if value.views else value

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        grows = np.prod(shape) > np.prod(value.shape) if value.shape != shape else False
        return stretched(self.shared(value) if grows else value, shape)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Any:
        try:
            return value.moved(reshaping(shape))
        except NeedsCopy:
            return self.filled(value.shape, value).moved(reshaping(shape))

    def apply(self, text: str, *arguments: Value, dtype: Any = None) -> Value:
        """Elementwise, with broadcasting. The result has the last argument's type, unless told."""
        shape = common_shape(*(argument.shape for argument in arguments))
        dtype = arguments[-1].dtype if dtype is None else dtype
        formula = Formula(text, [self.broadcast(argument, shape) for argument in arguments], shape, dtype)
        return self.stored(formula) if len(formula.views) > _MOST_OPERANDS else formula

    def reduced(self, combine: str, value: Value, axes: Sequence[int], start: Any = None) -> Value:
        """The axes stay, with a size of 1. `start` is needed unless `combine` is one of this module's."""
        axes = [axis % len(value.shape) for axis in axes]
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        if shape == value.shape:
            return value
        if start is None and combine != SUM:
            is_float = value.dtype.kind == "f"
            low, high = (
                (-np.inf, np.inf) if is_float else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
            )
            start = low if combine == LARGEST else high
        target = self.filled(shape, Formula(literal(start or 0, value.dtype), [], (), value.dtype))
        self.write(stretched(target, value.shape), value, combine)
        return target

    def product(self, left: Value, right: Value) -> Value:
        """[..., rows, depth] by [..., depth, columns]."""
        (rows, depth), columns, lanes = left.shape[-2:], right.shape[-1], self.lanes
        if depth == 1:
            return self.apply("{0} * {1}", left, right)
        if lanes and left.dtype == np.float32:
            if columns >= lanes and (rows > 1 or columns % lanes == 0):
                return self._tiled_product(self.stored(left), right)
            left = self.stored(left)
            if rows >= lanes and left.strides[-2] == 1:
                return transposed(self._tiled_product(self.stored(transposed(right)), transposed(left)))
            if rows >= lanes and columns > lanes // 4:  # A padded vector then beats so many dot products.
                return self._tiled_product(left, right)
        flipped = transposed(right)
        if lanes and columns < lanes <= rows and any(view.strides[-1] != 1 for view in flipped.views):
            flipped = self.copied(flipped)  # Each result is then a dot product of two rows.
        pairs = self.apply("{0} * {1}", along(left, -1, None), along(flipped, -2, None))
        return along(self.reduced(SUM, pairs, [-1]), -1, 0)

    def _tiled_product(self, left: View, right: Value) -> View:
        """`right` is cut into panels, each of which stays in the first cache while `left` goes by."""
        batch, (rows, depth), columns = (
            common_shape(left.shape[:-2], right.shape[:-2]),
            left.shape[-2:],
            right.shape[-1],
        )
        vectors = -(-columns // self.lanes)
        widest = min(vectors, 8, ACCUMULATORS // min(rows, 6))
        # The widest panel among those that need least padding. Narrow ones would wait for their loads.
        width = self.lanes * min(range(widest, min(1, widest - 1), -1), key=lambda each: -vectors % each)
        padded = _rounded_up(columns, width)
        if padded > columns:
            whole = self.zeros((*right.shape[:-1], padded), right.dtype)
            self.write(along(whole, -1, slice(columns)), right)
            right = whole
        cuts = [count for count in range(-(-depth // _DEEPEST_PANEL), depth // 64) if depth % count == 0]
        blocks, panels = cuts[0] if cuts else 1, padded // width

        def cut(value: Value, by_rows: int, by_columns: int) -> Any:
            *leading, height, breadth = value.shape
            shape = (*leading, by_rows, height // by_rows, by_columns, breadth // by_columns)
            return self.reshaped(value, shape).moved(lambda places: places.swapaxes(-2, -3))

        right = cut(right, blocks, panels)
        # Rows that lie far apart would compete for a few sets of the cache.
        is_spread = rows > 24 and any(view.strides[-2] * right.shape[-2] > 8192 for view in right.views)
        if not isinstance(right, View) or right.strides[-1] != 1 or is_spread:
            right = self._packed(right)
        shape = (*batch, rows, padded)
        target = self.zeros(shape, left.dtype) if blocks > 1 else Buffer(shape, left.dtype).whole()
        parts = cut(target, 1, panels), cut(left, 1, blocks).moved(lambda x: x.swapaxes(-3, -4)), right
        tiles, lefts, rights = (stretched(part, (*batch, blocks, panels, *part.shape[-2:])) for part in parts)
        self._steps.append(Product(tiles, lefts, rights, blocks > 1, self.guard))
        return along(target, -1, slice(columns))

    def _packed(self, panels: Value) -> View:
        """The steps of a recurrent core share one copy of its kernel."""
        if not isinstance(panels, View):
            return self.filled(panels.shape, panels)
        known = self._panels.setdefault(panels.buffer, {})
        key = panels.shape, panels.strides, panels.offset, self.guard and self.guard.buffer
        return known.get(key) or known.setdefault(key, self.filled(panels.shape, panels))


def _touched(step: Step) -> List[Buffer]:
    return [view.buffer for view in (step.target, *step.reads, *([step.guard] if step.guard else []))]


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
