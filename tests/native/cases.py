"""A use of each op that the translator knows, on inputs whose shapes and values come from a seed."""

import numpy as np

from rl_estimator.system.compat import tf


class Inputs:
    """Makes placeholders, and keeps their values."""

    def __init__(self, seed):
        self.random, self.values = np.random.default_rng(seed), {}

    def sizes(self, count):
        """On both sides of a vector's width."""
        return [int(size) for size in self.random.choice([1, 2, 3, 5, 8, 16, 19, 33], count)]

    def given(self, values):
        tensor = tf.placeholder(values.dtype, values.shape)
        self.values[tensor] = values
        return tensor

    def floats(self, *shape, dtype=np.float32):
        return self.given(np.asarray(self.random.normal(0, 2, shape), dtype))

    def integers(self, low, high, *shape, dtype=np.int32):
        return self.given(np.asarray(self.random.integers(low, high, shape), dtype))

    def with_gradients(self, result, *sources):
        found = tf.gradients(result, sources, self.floats(*result.shape.as_list()))
        return [result, *map(tf.convert_to_tensor, found)]


def smooth_functions(make):
    shape, nn = make.sizes(2), tf.nn
    anywhere = [tf.abs, tf.atan, tf.cos, tf.erf, tf.exp, tf.expm1, tf.negative, tf.sigmoid, tf.sin, tf.square]
    anywhere += [tf.tanh, nn.elu, nn.leaky_relu, nn.relu, nn.relu6, nn.selu, nn.softplus, nn.softsign]
    x, positive = make.floats(*shape), tf.abs(make.floats(*shape)) + 0.1
    for function in anywhere:
        yield make.with_gradients(function(x), x)
    for function in (tf.log, tf.log1p, tf.reciprocal, tf.rsqrt, tf.sqrt):
        yield make.with_gradients(function(positive), positive)
    yield tf.raw_ops.SoftplusGrad(gradients=positive, features=x)
    yield tf.atanh(tf.sin(x) / 2), tf.exp(20 * x), tf.tanh(20 * x), tf.tanh(x / 1000) * 1000
    odd = make.given(np.float32([0, -1, -2, np.inf, np.nan, 1, 1e-9, 1e-35, 1e35, 0.999, 1.414, 1.415] * 2))
    yield tf.log(odd), tf.log1p(odd), tf.log1p(x / 1e6) * 1e6, tf.log(tf.exp(8 * x))
    yield tf.asin(tf.sin(x) / 2), tf.acos(tf.sin(x) / 2), tf.tan(tf.sin(x)), tf.sinh(x), tf.cosh(x)
    doubles = make.floats(*shape, dtype=np.float64)
    yield tf.exp(doubles), tf.tanh(doubles), tf.sqrt(tf.abs(doubles))


def pairs(make):
    a, b, c = make.sizes(3)
    x, y = make.floats(a, 1, c), make.floats(b, c)
    for function in (tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.squared_difference):
        yield make.with_gradients(function(x, y), x, y)
    yield make.with_gradients(x / (tf.abs(y) + 0.5), x, y)
    yield make.with_gradients(tf.pow(tf.abs(x) + 0.5, y / 4), x, y)
    yield make.with_gradients(tf.nn.bias_add(x, y[0]), x, y)
    whole = tf.round(x)
    yield tf.div_no_nan(y, whole), tf.math.multiply_no_nan(y, whole), tf.add_n([x, whole, x])
    yield tf.math.xdivy(whole + 0 * y, y + 0 * x), tf.math.xlogy(whole + 0 * y, tf.abs(y + 0 * x))
    yield tf.atan2(x, y), tf.raw_ops.Add(x=x, y=y), tf.raw_ops.AddV2(x=x, y=y)


def logic_and_integers(make):
    shape = make.sizes(2)
    x, m, n = make.floats(*shape), make.integers(-9, 9, *shape), make.integers(1, 4, *shape)
    yield [compare(m, n) for compare in (tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater_equal)]
    yield (m > 0) & (x > 0), (m > 0) | ~(x > 0), tf.abs(m), tf.sign(m), tf.maximum(m, n), m * n - n
    yield tf.floor(x), tf.ceil(x), tf.rint(x), tf.round(tf.cast(m, tf.float32) / 2), tf.sign(x)
    yield m // (n + 1), m // -(n + 1), m % (n + 1), x % 1.5, x % -1.5, tf.floor_div(x, 1.5)
    yield [tf.cast(x, dtype) for dtype in (tf.int32, tf.int64, tf.float64)], tf.cast(m, tf.bool)
    yield tf.cast(make.integers(0, 256, *shape, dtype=np.uint8), tf.float32), tf.cast(m > 0, tf.float32)
    yield [tf.cast(tf.cast(x * size, tf.float16), tf.float32) / size for size in (1e-7, 1, 3e4)]
    y = make.floats(*shape)
    yield make.with_gradients(tf.where(m > 0, x, y), x, y), tf.where(m[:, 0] > 0, x, y)
    yield tf.where_v2(m[:1] > 0, x, 2.7), tf.clip_by_value(x, -1, 1.3)
    odd = make.given(make.random.choice([np.nan, np.inf, -np.inf, 0, 1], shape).astype(np.float32))
    yield tf.is_nan(odd), tf.is_inf(odd), tf.is_finite(odd), tf.where(tf.is_nan(odd), x, odd)


def reductions(make):
    shape = make.sizes(3)
    x, m = make.floats(*shape), make.integers(-3, 3, *shape)
    for function in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min):
        axes = make.random.permutation(3)[: make.random.integers(1, 4)].tolist()
        yield make.with_gradients(function(x, axes, keepdims=make.random.random() < 0.5), x)
        yield function(m, -1)
    axis = int(make.random.integers(-3, 3))
    yield tf.reduce_prod(tf.cos(x), axis), tf.reduce_all(m > -3, axis), tf.reduce_any(m > 1, axis)
    yield tf.argmax(x, axis), tf.argmin(x, axis, output_type=tf.int32), tf.nn.l2_loss(x)
    yield tf.cumsum(x, axis), tf.cumsum(x, axis, exclusive=True, reverse=True)
    for function in (tf.nn.softmax, tf.nn.log_softmax, lambda y: tf.reduce_logsumexp(y, axis)):
        yield make.with_gradients(function(x), x)
    logits, labels = make.floats(*shape[:2]), make.integers(0, shape[1], shape[0])
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    yield make.with_gradients(loss, logits)
    yield tf.nn.softmax_cross_entropy_with_logits_v2(tf.nn.softmax(make.floats(*shape[:2])), logits)


def movements(make):
    a, b, c = (size + 1 for size in make.sizes(3))
    x, axis = make.floats(a, b, c), int(make.random.integers(-3, 3))
    order = make.random.permutation(3).tolist()
    for function in (
        lambda y: tf.reshape(tf.transpose(y * 2, order), [b, -1]),
        lambda y: tf.squeeze(tf.expand_dims(y, 1)[1:, :, None, ::-2], 1) + 1,
        lambda y: tf.exp(y)[..., -1],
        lambda y: tf.slice(y, [1, 0, 1], [-1, b - 1, 1]),
        lambda y: tf.concat([y, tf.sin(y), y[:, :, :]], axis),
        lambda y: tf.stack(tf.unstack(y[:2, :2, :2], axis=axis)[::-1], 1),
        lambda y: tf.split(y, [1, b - 1], 1)[1] * tf.split(y[:2], 2)[1][:, :1],
        lambda y: tf.tile(y + 1, [2, 1, 3]),
        lambda y: tf.pad(y, [[1, 0], [0, 0], [2, 1]]),
        lambda y: tf.reverse(y, [0, 2]),
        lambda y: tf.broadcast_to(y[:, :1], [2, a, 4, c]),
        lambda y: tf.stop_gradient(y) * tf.identity_n([y, y])[1] * tf.ensure_shape(tf.identity(y), y.shape),
    ):
        yield make.with_gradients(function(x), x)
    yield tf.pad(x, [[1, 1], [0, 2], [0, 0]], constant_values=0.3), tf.fill([2, 3], x[0, 0, 0])
    yield tf.concat([x[:0], x], 0), tf.placeholder_with_default(x, None), tf.raw_ops.Snapshot(input=x)
    yield tf.raw_ops.PreventGradient(input=x) * tf.cast(tf.shape(x)[1], tf.float32) + tf.ones_like(x)


def lookups(make):
    a, b, c = make.sizes(3)
    x = make.floats(a, b, c)
    yield make.with_gradients(tf.gather(x, make.integers(0, a, 7, 2)), x)
    yield make.with_gradients(tf.gather(x + 1, make.integers(0, b, 4, dtype=np.int64), axis=1), x)
    yield make.with_gradients(tf.gather(x, make.integers(0, b, a, 3), batch_dims=1), x)
    yield tf.gather(x, [0, c - 1], axis=-1), tf.gather(x, make.integers(3, 3 + a) - 3)
    yield tf.raw_ops.GatherV2(params=x, indices=make.integers(0, c, a, 2), axis=2, batch_dims=1)
    codes = make.integers(-1, 5, a, b)
    yield tf.one_hot(codes, 4), tf.one_hot(codes, 3, 0.3, -1.0, axis=1), tf.unsorted_segment_sum(x, codes, 5)


def products(make):
    for _ in range(4):
        rows, depth, columns = (size * int(make.random.choice([1, 2, 4])) for size in make.sizes(3))
        flips = (make.random.random(2) < 0.5).tolist()
        x, y = (
            make.floats(*[rows, depth][:: -1 if flips[0] else 1]),
            make.floats(*[depth, columns][:: -1 if flips[1] else 1]),
        )
        yield make.with_gradients(tf.matmul(x, tf.tanh(y), *flips), x, y)
    a, b, c = make.sizes(3)
    x, y = make.floats(2, 3, a, b), make.floats(3, c, b)
    yield make.with_gradients(tf.matmul(x, y, adjoint_b=True), x, y)
    yield tf.raw_ops.BatchMatMul(x=y, y=y, adj_x=True)
    yield tf.matmul(make.floats(26, 1100) / 8, make.floats(1100, 40) / 8)
    yield tf.matmul(make.floats(a, b, dtype=np.float64), make.floats(b, c, dtype=np.float64))


def images(make):
    for padding in ("VALID", "SAME"):
        channels, filters = make.sizes(2)
        window, steps = make.random.integers(1, 4, (2, 2)).tolist()
        x, kernel = make.floats(2, 7, 8, channels), make.floats(*window, channels, filters) / 4
        yield make.with_gradients(tf.nn.conv2d(x, kernel, [1, *steps, 1], padding), x, kernel)
        yield tf.nn.max_pool(x, [1, *window, 1], [1, *steps, 1], padding)
        yield tf.nn.avg_pool(x, [1, *window, 1], [1, *steps, 1], padding)
        gain, offset, mean, variance = (tf.abs(make.floats(channels)) for _ in range(4))
        yield tf.nn.fused_batch_norm(x, gain, offset, mean, variance, is_training=False)[0]


def draws(make):
    seed, shape = make.integers(-(2**62), 2**62, 2, dtype=np.int64), make.sizes(2)
    yield tf.random.stateless_normal(shape, seed), tf.random.stateless_uniform(shape, seed)
    yield tf.random.stateless_normal(shape, make.integers(-9, 9, 2))
    for number in range(4):
        logits = tf.concat([make.floats(1, shape[1]), [[-np.inf, 0.0]]], 1)
        yield tf.random.stateless_categorical(logits, 3, seed + number)


GROUPS = [
    smooth_functions,
    pairs,
    logic_and_integers,
    reductions,
    movements,
    lookups,
    products,
    images,
    draws,
]


def built(group, seed):
    """The feeds' values, and the results."""
    make = Inputs(seed)
    results = [tf.identity(result) for result in tf.nest.flatten(list(group(make)))]
    return make.values, results
