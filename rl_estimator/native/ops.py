"""What each of TensorFlow's ops does, as formulas and loops."""

import functools
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.native.arrays import (
    Buffer,
    Lookup,
    Value,
    View,
    along,
    constant,
    indexed,
    stretched,
    transposed,
)
from rl_estimator.native.piece import Piece
from rl_estimator.native.program import LARGEST, MINUS, SMALLEST, SUM, TIMES, Program
from rl_estimator.native.translation import Translation

Op = Translation

_CLAMPED = "{0} < 0 ? 0 : {0} > %d ? %d : {0}"

# `$` is `f` for floats, and nothing for doubles. runtime.h has the functions that math.h lacks.
ELEMENTWISE = {
    "Abs": "{0} < 0 ? -{0} : {0}",
    "Acos": "acos$({0})",
    "Add": SUM,
    "AddV2": SUM,
    "Asin": "asin$({0})",
    "Atan": "atan$({0})",
    "Atan2": "atan2$({0}, {1})",
    "Atanh": "atanh$({0})",
    "Ceil": "ceil$({0})",
    "Cos": "cos$({0})",
    "Cosh": "cosh$({0})",
    "DivNoNan": "{1} == 0 ? 0 : {0} / {1}",
    "Elu": "{0} < 0 ? expm1$({0}) : {0}",
    "EluGrad": "{1} < 0 ? {0} * ({1} + 1) : {0}",
    "Equal": "{0} == {1}",
    "Erf": "erf$({0})",
    "Exp": "exp$({0})",
    "Expm1": "expm1$({0})",
    "Floor": "floor$({0})",
    "Greater": "{0} > {1}",
    "GreaterEqual": "{0} >= {1}",
    "IsFinite": "{0} - {0} == 0",
    "IsInf": "fabs$({0}) == INFINITY",
    "IsNan": "{0} != {0}",
    "Less": "{0} < {1}",
    "LessEqual": "{0} <= {1}",
    "Log": "log$({0})",
    "Log1p": "log1p$({0})",
    "LogicalAnd": "{0} & {1}",
    "LogicalNot": "!{0}",
    "LogicalOr": "{0} | {1}",
    "Maximum": LARGEST,
    "Minimum": SMALLEST,
    "Mul": TIMES,
    "MulNoNan": "{1} == 0 ? 0 : {0} * {1}",
    "Neg": "-{0}",
    "NotEqual": "{0} != {1}",
    "Pow": "pow$({0}, {1})",
    "RealDiv": "{0} / {1}",
    "Reciprocal": "1 / {0}",
    "ReciprocalGrad": "-{1} * {0} * {0}",
    "Relu": "{0} < 0 ? 0 : {0}",
    "Relu6": "{0} < 0 ? 0 : {0} > 6 ? 6 : {0}",
    "Relu6Grad": "({1} > 0) & ({1} < 6) ? {0} : 0",
    "ReluGrad": "{1} > 0 ? {0} : 0",
    "Rint": "rint$({0})",
    "Round": "rint$({0})",
    "Rsqrt": "1 / sqrt$({0})",
    "RsqrtGrad": "-0.5f * {1} * {0} * {0} * {0}",
    "SelectV2": "{0} ? {1} : {2}",
    "Selu": "{0} < 0 ? 1.7580993f * expm1$({0}) : 1.050701f * {0}",
    "SeluGrad": "{1} < 0 ? {0} * ({1} + 1.7580993f) : 1.050701f * {0}",
    "Sigmoid": "1 / (1 + exp$(-{0}))",
    "SigmoidGrad": "{1} * {0} * (1 - {0})",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "Sin": "sin$({0})",
    "Sinh": "sinh$({0})",
    "Softplus": "({0} > 0 ? {0} : 0) + log1p$(exp$(-fabs$({0})))",
    "SoftplusGrad": "{0} / (1 + exp$(-{1}))",
    "Softsign": "{0} / (1 + fabs$({0}))",
    "SoftsignGrad": "{0} / ((1 + fabs$({1})) * (1 + fabs$({1})))",
    "Sqrt": "sqrt$({0})",
    "SqrtGrad": "0.5f * {1} / {0}",
    "Square": "{0} * {0}",
    "SquaredDifference": "({0} - {1}) * ({0} - {1})",
    "Sub": MINUS,
    "Tan": "tan$({0})",
    "Tanh": "tanh$({0})",
    "TanhGrad": "{1} * (1 - {0} * {0})",
    "Xdivy": "{0} == 0 ? 0 : {0} / {1}",
    "Xlogy": "{0} == 0 ? 0 : {0} * log$({1})",
}
_REDUCTIONS = {
    "All": ("{0} & {1}", 1),
    "Any": ("{0} | {1}", 0),
    "Max": (LARGEST, None),
    "Min": (SMALLEST, None),
    "Prod": (TIMES, 1),
    "Sum": (SUM, None),
}
_TAKE_FORMULAS = {*ELEMENTWISE, *_REDUCTIONS, "BiasAddGrad", "Mean"}
_UNCHANGED = "EnsureShape Identity PlaceholderWithDefault PreventGradient Snapshot StopGradient"


def translate(piece: Piece, lanes: int) -> Program:
    return Translation(piece, lanes, OPS, _TAKE_FORMULAS).program()


def _elementwise(text: str) -> Callable[..., Value]:
    return lambda op, *arguments: op.apply(text, *arguments, dtype=op.dtype)


def _cast(op: Op, x: Value) -> Value:
    if op.node.kind == "Cast" and op.attribute("DstT") == np.float16:
        return op.apply("nearest_half({0})", x, dtype=op.dtype)
    return op.apply("{0} != 0" if op.dtype == bool else "{0}", x, dtype=op.dtype)


def _floor_division(of_floats: str, of_integers: str) -> Callable[..., Value]:
    return lambda op, x, y: op.apply(of_floats if op.dtype.kind == "f" else of_integers, x, y)


def _select(op: Op, condition: Value, x: Value, y: Value) -> Value:
    by_row = indexed(condition, ..., *[None] * (len(x.shape) - len(condition.shape)))
    return op.apply(ELEMENTWISE["SelectV2"], by_row, x, y)


def _channels_last(op: Op) -> None:
    if op.attribute("data_format") != b"NHWC":
        op.refuse("with channels first")


def _add_bias(op: Op, x: Value, bias: Value) -> Value:
    _channels_last(op)
    return op.apply(SUM, x, bias)


def _bias_gradient(op: Op, x: Value) -> Value:
    _channels_last(op)
    return op.reduced(SUM, x, range(len(x.shape) - 1))


def _leaky(text: str) -> Callable[..., Value]:
    return lambda op, *arguments: op.apply(text, constant(op.attribute("alpha"), op.dtype), *arguments)


# Reductions.


def _axes(op: Op) -> List[int]:
    return np.ravel(op.fixed(1)).astype(int).tolist()


def _reduction(combine: str, start: Any) -> Callable[..., Value]:
    return lambda op, x, _: op.reduced(combine, x, _axes(op), start)


def _mean(op: Op, x: Value, _: Value) -> Value:
    count = constant(np.prod([x.shape[axis] for axis in _axes(op)]), op.dtype)
    return op.apply("{0} / {1}", op.reduced(SUM, x, _axes(op)), count)


def _counting(size: int, axis: int, rank: int, dtype: Any = np.int32) -> Value:
    return constant(np.arange(size).reshape(-1, *[1] * (rank - 1 - axis % rank)), dtype)


def _place_of(combine: str, falls_short: str) -> Callable[..., Value]:
    """The first of equals, and 0 if there is a NaN."""

    def place(op: Op, x: Value, _: Value) -> Value:
        axis, x = op.fixed(1), op.shared(x)
        size, best = x.shape[axis], op.reduced(combine, x, [axis])
        places = op.apply(f"{falls_short} ? {size} : {{2}}", x, best, _counting(size, axis, len(x.shape)))
        return _cast(op, op.reduced(SMALLEST, places, [axis]))

    return place


def _cumulative_sum(op: Op, x: Value, _: Value) -> Value:
    axis = op.fixed(1) % len(x.shape)
    counted = np.tri(x.shape[axis], k=-op.attribute("exclusive"), dtype=bool)
    counted = (counted.T if op.attribute("reverse") else counted)[(..., *[None] * (len(x.shape) - axis - 1))]
    return op.reduced(SUM, op.apply("{0} ? {1} : 0", constant(counted), along(x, axis, None)), [axis + 1])


def _below_largest(op: Op, x: Value) -> Value:
    x = op.shared(x)
    return op.apply(MINUS, x, op.reduced(LARGEST, x, [-1]))


def _softmax(op: Op, x: Value) -> Value:
    powers = op.shared(op.apply(ELEMENTWISE["Exp"], _below_largest(op, x)))
    return op.apply("{0} / {1}", powers, op.reduced(SUM, powers, [-1]))


def _log_softmax(op: Op, x: Value) -> Value:
    x = op.shared(_below_largest(op, x))
    return op.apply(MINUS, x, op.apply("log$({0})", op.reduced(SUM, op.apply(ELEMENTWISE["Exp"], x), [-1])))


def _cross_entropy(op: Op, logits: Value, labels: Value) -> List[Value]:
    """The loss, and its gradient."""
    logarithms, labels = op.shared(_log_softmax(op, logits)), op.shared(labels)
    loss = op.reduced(SUM, op.apply("{0} == 0 ? 0 : -{0} * {1}", labels, logarithms), [-1])
    return [loss, op.apply("exp$({0}) - {1}", logarithms, labels)]


def _sparse_cross_entropy(op: Op, logits: Value, labels: Value) -> List[Value]:
    codes = op.apply(
        "{0} == {1}", indexed(labels, ..., None), _counting(logits.shape[1], 0, 1), dtype=op.dtype
    )
    return _cross_entropy(op, logits, codes)


# Moving elements.


def _slices(op: Op, first: int) -> Tuple[Any, ...]:
    """A strided slice as NumPy's index."""
    kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks, index = [op.attribute(f"{kind}_mask") for kind in kinds], []
    for place, (start, end, step) in enumerate(zip(*map(op.fixed, range(first, first + 3)))):
        from_first, to_last, is_rest, is_new, is_single = (mask >> place & 1 for mask in masks)
        stretch = slice(None if from_first else start, None if to_last else end, step)
        index.append(... if is_rest else None if is_new else start if is_single else stretch)
    return tuple(index)


def _slice_gradient(op: Op, *inputs: Value) -> Value:
    whole = op.zeros(op.shape, op.dtype)
    op.write(indexed(whole, *_slices(op, 1)), inputs[4])
    return whole


def _box(starts: Sequence[int], shape: Sequence[int]) -> List[slice]:
    return [slice(start, start + size) for start, size in zip(starts, shape)]


def _padded(op: Op, x: Value, shape: Sequence[int], before: Sequence[int], filling: Value) -> View:
    whole = op.filled(shape, filling)
    op.write(indexed(whole, *_box(before, x.shape)), x)
    return whole


def _pad(op: Op, x: Value, _: Value, filling: Optional[Value] = None) -> Value:
    return _padded(op, x, op.shape, [before for before, _ in op.fixed(1)], filling or constant(0, op.dtype))


def _stretches(shapes: Sequence[Sequence[int]], axis: int) -> List[slice]:
    ends = np.cumsum([shape[axis] for shape in shapes]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends)]


def _joined(op: Op, parts: Sequence[Value], axis: int) -> Value:
    whole = Buffer(op.shape, op.dtype).whole()
    for part, stretch in zip(parts, _stretches([part.shape for part in parts], axis)):
        op.write(along(whole, axis, stretch), part)
    return whole


def _stacked(op: Op, *parts: Value) -> Value:
    axis = op.attribute("axis") % len(op.shape)
    return _joined(op, [indexed(part, *[slice(None)] * axis, None) for part in parts], axis)


def _split(op: Op, x: Value, axis: int) -> List[Value]:
    return [along(x, axis, stretch) for stretch in _stretches(op.shapes, axis)]


def _tiled(op: Op, x: Value, _: Value) -> Value:
    shape = [size for pair in zip(op.fixed(1), x.shape) for size in pair]
    return op.broadcast(indexed(x, *[None, slice(None)] * len(x.shape)), tuple(shape))


def _reversed(op: Op, x: Value, _: Value) -> Value:
    return functools.reduce(lambda y, axis: along(y, axis, slice(None, None, -1)), _axes(op), x)


def _one_hot(op: Op, indices: Value, _: Value, on: Value, off: Value) -> Value:
    axis = op.attribute("axis") % len(op.shape)
    places = _counting(op.shape[axis], axis, len(op.shape))
    return op.apply("{0} == {1} ? {2} : {3}", indexed(indices, *[slice(None)] * axis, None), places, on, off)


def _gathered(op: Op, table: Value, indices: Value, axis: int, batch_axes: int) -> Value:
    """An index that is out of range takes the nearest row, as under XLA."""
    table, axis, every = op.stored(table), axis % len(table.shape), slice(None)
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    last, later = table.shape[axis] - 1, len(table.shape) - axis - 1
    first_rows = indexed(table, *[every] * axis, 0, *[None] * (len(indices.shape) - batch_axes))
    indices = indexed(indices, *[every] * batch_axes, *[None] * (axis - batch_axes), ..., *[None] * later)
    places = op.broadcast(op.apply(_CLAMPED % (last, last), indices), op.shape)
    text = f"(&{{0}})[{{1}} * {table.strides[axis]}]"
    return Lookup(text, [stretched(first_rows, op.shape), places], op.shape, op.dtype)


def _segment_sums(op: Op, x: Value, segments: Value, _: Value) -> Value:
    sums, last = op.zeros(op.shape, op.dtype), op.shape[0] - 1
    segments = op.shared(indexed(segments, ..., *[None] * (len(op.shape) - 1)))
    shift = op.apply(f"({_CLAMPED % (last, last)}) * {sums.strides[0]}", segments)
    kept = op.apply(f"({{0}} < 0) | ({{0}} > {last}) ? 0 : {{1}}", segments, x)
    op.write(stretched(indexed(sums, 0), x.shape), kept, SUM, op.broadcast(shift, x.shape))
    return sums


# Products and convolutions.


def _product(*flags: str) -> Callable[..., Value]:
    return lambda op, *sides: op.product(
        *(transposed(side) if op.attribute(flag) else side for side, flag in zip(sides, flags))
    )


def _frame(op: Op, images: Sequence[int], window: Sequence[int], found: Sequence[int]) -> Tuple[Any, Any]:
    """The shape of the padded images, and where in it the images start."""
    _channels_last(op)
    is_dilated = op.node.kind.startswith("Conv") and set(op.attribute("dilations")) != {1}
    if is_dilated or op.attribute("padding") == b"EXPLICIT":
        op.refuse("with dilation or explicit padding")
    steps = op.attribute("strides")
    sides = [max(images[i], (found[i] - 1) * steps[i] + window[i - 1]) for i in (1, 2)]
    shape = (images[0], *sides, images[3])
    return shape, [(padded - size) // 2 for padded, size in zip(shape, images)]


def _windows(op: Op, padded: View, window: Sequence[int], found: Sequence[int]) -> View:
    """[images, rows, columns, a window's rows, its columns, channels]."""
    _, down, right, _ = op.attribute("strides")

    def move(places: np.ndarray) -> np.ndarray:
        image, row, column, channel = places.strides
        shape = (*found[:3], *window[:2], places.shape[3])
        return np.lib.stride_tricks.as_strided(
            places, shape, (image, down * row, right * column, row, column, channel)
        )

    return padded.moved(move)


def _windows_of(op: Op, images: Value, window: Sequence[int], found: Sequence[int], filling: float) -> View:
    shape, before = _frame(op, images.shape, window, found)
    if shape != images.shape:
        images = _padded(op, images, shape, before, constant(filling, op.dtype))
    return _windows(op, op.stored(images), window, found)


def _as_matrix(op: Op, x: Value) -> Value:
    return op.reshaped(x, (-1, x.shape[-1]))


def _patches(op: Op, images: Value, kernel: Sequence[int], found: Sequence[int]) -> Value:
    if kernel[2] != images.shape[3]:
        op.refuse("with groups")
    return op.reshaped(_windows_of(op, images, kernel, found, 0), (int(np.prod(found[:3])), -1))


def _convolution(op: Op, images: Value, kernel: Value) -> Value:
    return op.product(_patches(op, images, kernel.shape, op.shape), _as_matrix(op, kernel))


def _kernel_gradient(op: Op, images: Value, _: Value, upstream: Value) -> Value:
    return op.product(transposed(_patches(op, images, op.shape, upstream.shape)), _as_matrix(op, upstream))


def _images_gradient(op: Op, _: Value, kernel: Value, upstream: Value) -> Value:
    shape, before = _frame(op, op.shape, kernel.shape, upstream.shape)
    patches = op.product(_as_matrix(op, upstream), transposed(_as_matrix(op, kernel)))
    padded = op.zeros(shape, op.dtype)
    windows = _windows(op, padded, kernel.shape, upstream.shape)
    patches = op.reshaped(patches, windows.shape)
    # Windows overlap, so the shift of 0 says that two elements of the target may be the same.
    op.write(windows, patches, SUM, stretched(constant(0, np.int32), windows.shape))
    return indexed(padded, *_box(before, op.shape))


def _pooled(op: Op, combine: str, images: Value, filling: float) -> Value:
    first, *window, last = op.attribute("ksize")
    if (first, last) != (1, 1):
        op.refuse("across images or channels")
    return op.reduced(combine, _windows_of(op, images, window, op.shape, filling), [3, 4])


def _mean_in_windows(op: Op, images: Value) -> Value:
    """Padding does not count."""
    ones = constant(np.ones(images.shape), op.dtype)
    return op.apply("{0} / {1}", _pooled(op, SUM, images, 0), _pooled(op, SUM, ones, 0))


def _batch_normalized(op: Op, x: Value, gain: Value, offset: Value, mean: Value, variance: Value) -> Value:
    _channels_last(op)
    if op.attribute("is_training") or op.is_read_past_its_first():
        op.refuse("in training")
    factor = op.apply("{0} / sqrt$({1} + {2})", gain, variance, constant(op.attribute("epsilon"), op.dtype))
    return op.apply("({0} - {1}) * {2} + {3}", x, mean, factor, offset)


# Random numbers. They are those that TensorFlow draws on a CPU.


def _key_and_counter(op: Op, seed: Value) -> List[Value]:
    seed = op.shared(seed)
    words = [op.apply(f"seed_word({{0}}, {{1}}, {i})", *_halves(seed), dtype=np.uint64) for i in (0, 1)]
    return [op.shared(words[0]), op.shared(op.apply("{0} ? {1} : 0", _counting(2, 0, 1), words[1]))]


def _halves(pair: Value) -> List[Value]:
    return [indexed(pair, 0), indexed(pair, 1)]


def _drawn(op: Op, function: str, seeding: Sequence[Value], dtype: Any) -> Value:
    """`seeding` is a seed; or, on TensorFlow 2, the key and the counter that were made of one."""
    key, counter = _key_and_counter(op, seeding[0]) if len(seeding) == 1 else seeding[:2]
    places = constant(np.arange(np.prod(op.shape)).reshape(op.shape), np.int32)
    arguments = op.reshaped(key, ()), *_halves(op.shared(counter)), places
    return op.shared(op.apply(f"{function}({{0}}, {{1}}, {{2}}, {{3}})", *arguments, dtype=dtype))


def _noise(function: str) -> Callable[..., Value]:
    def noise(op: Op, _: Value, *seeding: Value) -> Value:
        if op.dtype != np.float32:
            op.refuse(f"for {op.dtype}")
        return _drawn(op, function, seeding, np.float32)

    return noise


def _categorical(op: Op, logits: Value, _: Value, seed: Value) -> Value:
    """The number of classes whose running total of probability lies at or below a uniform number."""
    logits, classes = op.shared(op.apply("{0} - {0} == 0 ? {0} : -INFINITY", logits)), logits.shape[1]
    powers = op.shared(op.apply("exp({0})", _below_largest(op, logits), dtype=np.float64))
    totals = op.filled(powers.shape, powers)
    later, earlier = along(totals, 1, slice(1, None)), along(totals, 1, slice(classes - 1))
    op.write(later, earlier, SUM, stretched(constant(0, np.int32), later.shape))
    goals = op.apply(
        TIMES, _drawn(op, "uniform_double", [seed], np.float64), along(totals, 1, slice(-1, None))
    )
    below = op.apply("{0} <= {1}", along(totals, 1, None), indexed(goals, ..., None), dtype=op.dtype)
    return op.reduced(SUM, below, [-1])


# Variables.


def _adam(op: Op, weights: View, mean: View, square: View, *rest: Value) -> None:
    if op.attribute("use_nesterov"):
        op.refuse("with Nesterov's momentum")
    power_1, power_2, rate, beta_1, beta_2, epsilon, gradient = map(op.shared, rest)
    op.assign(mean, op.apply("{0} + ({1} - {0}) * (1 - {2})", mean, gradient, beta_1))
    op.assign(square, op.apply("{0} + ({1} * {1} - {0}) * (1 - {2})", square, gradient, beta_2))
    rate = op.apply("{0} * sqrt$(1 - {2}) / (1 - {1})", rate, power_1, power_2)
    op.assign(weights, op.apply("{0} - {1} * {3} / (sqrt$({2}) + {4})", weights, mean, square, rate, epsilon))


OPS: Dict[str, Callable[..., Any]] = {
    **{kind: _elementwise(text) for kind, text in ELEMENTWISE.items()},
    **{kind: _reduction(*how) for kind, how in _REDUCTIONS.items()},
    **dict.fromkeys(_UNCHANGED.split(), lambda op, x: x),
    # Each result is given its shape in any case.
    **dict.fromkeys(("ExpandDims", "ReadVariableOp", "Reshape", "Squeeze"), lambda op, x, *_: x),
    "AddN": lambda op, *terms: functools.reduce(functools.partial(op.apply, SUM), terms),
    "ArgMax": _place_of(LARGEST, "{0} < {1}"),
    "ArgMin": _place_of(SMALLEST, "{0} > {1}"),
    "AssignAddVariableOp": lambda op, variable, x: op.assign(variable, op.apply(SUM, variable, x)),
    "AssignSubVariableOp": lambda op, variable, x: op.assign(variable, op.apply(MINUS, variable, x)),
    "AssignVariableOp": lambda op, variable, x: op.assign(variable, x),
    "AvgPool": _mean_in_windows,
    "BatchMatMul": _product("adj_x", "adj_y"),
    "BatchMatMulV2": _product("adj_x", "adj_y"),
    "BiasAdd": _add_bias,
    "BiasAddGrad": _bias_gradient,
    "BroadcastTo": lambda op, x, _: op.broadcast(x, op.shape),
    "Cast": _cast,
    "ConcatV2": lambda op, *inputs: _joined(op, inputs[:-1], op.fixed(-1)),
    "Conv2D": _convolution,
    "Conv2DBackpropFilter": _kernel_gradient,
    "Conv2DBackpropInput": _images_gradient,
    "Cumsum": _cumulative_sum,
    "Fill": lambda op, _, x: op.broadcast(x, op.shape),
    "FloorDiv": _floor_division("floor$({0} / {1})", "floor_quotient({0}, {1})"),
    "FloorMod": _floor_division("floor_remainder({0}, {1})", "{0} - floor_quotient({0}, {1}) * {1}"),
    "FusedBatchNormV3": _batch_normalized,
    "GatherV2": lambda op, table, x, _: _gathered(op, table, x, op.fixed(2), op.attribute("batch_dims")),
    "IdentityN": lambda op, *inputs: list(inputs),
    "L2Loss": lambda op, x: op.apply(
        "{0} / 2", op.reduced(SUM, op.apply("{0} * {0}", x), range(len(x.shape)))
    ),
    "LeakyRelu": _leaky("{1} > 0 ? {1} : {0} * {1}"),
    "LeakyReluGrad": _leaky("{2} > 0 ? {1} : {0} * {1}"),
    "LogSoftmax": _log_softmax,
    "MatMul": _product("transpose_a", "transpose_b"),
    "MaxPool": lambda op, images: _pooled(op, LARGEST, images, -np.inf),
    "Mean": _mean,
    "OneHot": _one_hot,
    "Pack": _stacked,
    "Pad": _pad,
    "PadV2": _pad,
    "ResourceApplyAdam": _adam,
    "ResourceGather": lambda op, table, x: _gathered(op, table, x, 0, 0),
    "ReverseV2": _reversed,
    "Select": _select,
    "Slice": lambda op, x, *_: indexed(x, *_box(op.fixed(1), op.shape)),
    "Softmax": _softmax,
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
    "Split": lambda op, _, x: _split(op, x, op.fixed(0)),
    "SplitV": lambda op, x, *_: _split(op, x, op.fixed(2)),
    "StatelessMultinomial": _categorical,
    "StatelessRandomGetKeyCounter": _key_and_counter,
    "StatelessRandomNormal": _noise("normal_float"),
    "StatelessRandomNormalV2": _noise("normal_float"),
    "StatelessRandomUniform": _noise("uniform_float"),
    "StatelessRandomUniformV2": _noise("uniform_float"),
    "StridedSlice": lambda op, x, *_: indexed(x, *_slices(op, 1)),
    "StridedSliceGrad": _slice_gradient,
    "Tile": _tiled,
    "Transpose": lambda op, x, _: transposed(x, op.fixed(1)),
    "Unpack": lambda op, x: [along(x, op.attribute("axis"), i) for i in range(len(op.shapes))],
    "UnsortedSegmentSum": _segment_sums,
}
