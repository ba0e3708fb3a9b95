"""Matrix products and convolutions, arranged for TensorFlow's CPU kernels. The sums are the usual ones."""

from typing import Any, Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf

_LARGE = 100_000


def matmul(x: Tensor, kernel: Any) -> Tensor:
    """Kernels read a transposed operand slowly, so a large product's gradient transposes the small side."""
    rows = tf.TensorShape(x.shape).as_list()[0]
    inputs, outputs = kernel.shape.as_list()
    if rows is None or inputs * max(rows, outputs) < _LARGE:
        return tf.matmul(x, kernel)

    @tf.custom_gradient
    def product(x: Tensor, kernel: Tensor) -> Tuple[Tensor, Any]:
        def gradients(upstream: Tensor) -> Tuple[Tensor, Tensor]:
            flipped = tf.transpose(upstream)
            if rows < outputs:
                return tf.transpose(tf.matmul(kernel, flipped)), tf.matmul(tf.transpose(x), upstream)
            return tf.matmul(upstream, kernel, transpose_b=True), tf.transpose(tf.matmul(flipped, x))

        return tf.matmul(x, kernel), gradients

    return product(x, tf.convert_to_tensor(kernel))


def convolve_input(images: Tensor, kernel: Any, stride: int) -> Tensor:
    """An unpadded convolution of images that need no gradient, as one product of their patches.

    With few channels, as in a first layer, that learns several times faster than the stock op.
    """
    _, height, width, channels = images.shape.as_list()
    size, _, _, filters = kernel.shape.as_list()
    group = stride if width % stride == size % stride == 0 else 1  # Neighbouring pixels fetched as one piece.
    tops, lefts = np.arange(0, height - size + 1, stride), np.arange(0, width - size + 1, stride)
    corners = (tops[:, None] * width + lefts).reshape(-1, 1)
    offsets = (np.arange(size)[:, None] * width + np.arange(0, size, group)).reshape(1, -1)
    pieces = tf.reshape(images, [-1, height * width // group, group * channels])
    patches = tf.gather(pieces, ((corners + offsets) // group).astype(np.int32).ravel(), axis=1)
    depth = size * size * channels
    outputs = matmul(tf.reshape(patches, [-1, depth]), tf.reshape(kernel, [depth, filters]))
    return tf.reshape(outputs, [-1, len(tops), len(lefts), filters])
