"""Values as the translator sees them: views of memory, and formulas that no loop has worked out yet.

Reshaping, slicing and broadcasting only change strides. NumPy works those out, on a stand-in for the memory
that has a byte for each element and is never touched.
"""

from typing import Any, Callable, List, Optional, Sequence, Tuple, Union

import numpy as np

Move = Callable[[np.ndarray], np.ndarray]


class Buffer:
    """Scratch memory, unless it has `contents` or is one of the feeds, variables or results."""

    def __init__(self, shape: Sequence[int], dtype: Any, contents: Optional[np.ndarray] = None) -> None:
        self.stand_in = np.empty(shape, np.uint8)
        self.shape, self.size, self.dtype = self.stand_in.shape, self.stand_in.size, np.dtype(dtype)
        self.contents = contents

    def whole(self) -> "View":
        return View(self, self.stand_in)


class View:
    def __init__(self, buffer: Buffer, places: np.ndarray) -> None:
        self.buffer, self.dtype, self.shape = buffer, buffer.dtype, places.shape
        self.strides = tuple(stride if size > 1 else 0 for size, stride in zip(places.shape, places.strides))
        self.views = [self]
        self._places = places

    @property
    def offset(self) -> int:
        return _address(self._places) - _address(self.buffer.stand_in)

    def moved(self, move: Move) -> "View":
        return View(self.buffer, move(self._places))

    def is_same(self, other: "View") -> bool:
        return self.buffer is other.buffer and (self.strides, self.offset) == (other.strides, other.offset)


class Formula:
    """`text` is a C expression for one element, in which {0}, {1}, ... stand for those of the arguments."""

    def __init__(self, text: str, arguments: Sequence["Value"], shape: Tuple[int, ...], dtype: Any) -> None:
        self.text, self.arguments, self.shape, self.dtype = text, arguments, shape, np.dtype(dtype)
        self.views: List[View] = [view for argument in arguments for view in argument.views]

    def moved(self, move: Move) -> "Formula":
        arguments = [argument.moved(move) for argument in self.arguments]
        shape = arguments[0].shape if arguments else move(np.empty(self.shape, np.uint8)).shape
        return type(self)(self.text, arguments, shape, self.dtype)


class Lookup(Formula):
    """Its first argument is a view that stands as the element in memory, so that its address can be taken."""


Value = Union[View, Formula]


class NeedsCopy(Exception):
    """No strides give these elements that shape."""


def reshaping(shape: Sequence[int]) -> Move:
    def move(places: np.ndarray) -> np.ndarray:
        reshaped = places.view()
        try:
            reshaped.shape = tuple(shape)
        except AttributeError:
            raise NeedsCopy from None
        return reshaped

    return move


def indexed(value: Any, *index: Any) -> Any:
    """`value[index]`, for slices, integers and None."""
    return value.moved(lambda places: places[index if Ellipsis in index else (*index, ...)])


def along(value: Any, axis: int, index: Any) -> Any:
    return indexed(value, *[slice(None)] * (axis % len(value.shape)), index)


def transposed(value: Any, order: Optional[Sequence[int]] = None) -> Any:
    """Without an `order`, the last two axes change places."""
    return value.moved(lambda places: places.swapaxes(-1, -2) if order is None else places.transpose(order))


def stretched(value: Any, shape: Sequence[int]) -> Any:
    return (
        value if value.shape == tuple(shape) else value.moved(lambda places: np.broadcast_to(places, shape))
    )


def common_shape(*shapes: Sequence[int]) -> Tuple[int, ...]:
    rank = max(map(len, shapes))
    return tuple(max(sizes) for sizes in zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes)))


def constant(array: Any, dtype: Any = None) -> Value:
    """Plain numbers go into the source. The rest is data, so that other settings share the code."""
    array = np.asarray(array, dtype)
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.shape[axis] > 1 and (array == first).all():
            return stretched(constant(first), array.shape)
    if array.size == 1 and (array.dtype.kind != "f" or float(2 * array.astype(float).item()).is_integer()):
        return Formula(literal(array.item(), array.dtype), [], array.shape, array.dtype)
    return Buffer(array.shape, array.dtype, array).whole()


def literal(number: Any, dtype: np.dtype) -> str:
    if dtype.kind == "f" and not np.isfinite(number):
        return "NAN" if np.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    if dtype.kind == "f":
        return f"{np.float32(number)!s}f" if dtype.itemsize == 4 else repr(float(number))
    if dtype.kind == "i" and number == np.iinfo(dtype).min:
        return f"INT{8 * dtype.itemsize}_MIN"
    return f"{int(number)}{'u' if dtype.kind == 'u' else ''}"


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
