"""The rearranged products against TensorFlow's own."""

import numpy as np
import pytest

from rl_estimator.model.networks import layers
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import assert_close, compute


def assert_same_with_gradients(ours, stock, *shapes):
    random = np.random.default_rng(0)

    def build():
        inputs = [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]
        outputs = [function(*inputs) for function in (ours, stock)]
        upstream = tf.constant(random.normal(size=outputs[1].shape.as_list()), tf.float32)
        return [[output, *tf.gradients(output, inputs, upstream)] for output in outputs]

    for found, expected in zip(*compute(build)):
        assert_close(found, expected, 1e-3)


@pytest.mark.parametrize("rows, inputs, outputs", [(3, 4, 5), (8, 400, 300), (300, 400, 8), (320, 320, 320)])
def test_matmul(rows, inputs, outputs):
    assert_same_with_gradients(layers.matmul, tf.matmul, (rows, inputs), (inputs, outputs))
