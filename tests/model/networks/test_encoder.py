import numpy as np
import pytest

from rl_estimator.model.networks.encoder import Encoder
from rl_estimator.specs import Input
from rl_estimator.system.compat import tf
from tests.model.graphs import plan
from tests.model.ops.tensors import assert_close, compute


def encode(field, raw, settings=None):
    def build():
        return Encoder(*plan("dqn", settings or {}, field))({field.name: tf.constant(raw, field.dtype)})

    return compute(build)[field.name]


def image(*shape):
    return Input("observation", "image", shape, "uint8", scale=255.0)


def test_categories_become_one_hot_codes_frame_by_frame():
    field = Input("observation", "categorical", (2,), "int64", sizes=(3, 2), start=(-1, 5))
    codes = encode(field, [[[-1, 6], [1, 5]]], {"env.frame_stack": 2})
    assert codes.tolist() == [[1, 0, 0, 0, 1, 0, 0, 1, 1, 0]]


def test_stacked_images_are_scaled_once_and_joined_alike_in_either_channel_order():
    frames, stacked = np.random.default_rng(0).integers(256, size=(1, 2, 6, 8, 3)), {"env.frame_stack": 2}
    expected = np.concatenate([frames[:, 0], frames[:, 1]], axis=3) / 255
    assert_close(encode(image(6, 8, 3), frames, stacked), expected)
    assert_close(encode(image(3, 6, 8), frames.transpose(0, 1, 4, 2, 3), stacked), expected)


@pytest.mark.parametrize(
    "shape, channels, encoded",
    [
        ((5, 5, 8), "auto", (5, 5, 8)),
        ((8, 5, 5), "auto", (5, 5, 8)),
        ((1, 6, 8), "auto", (6, 8, 1)),
        ((6, 8), "auto", (6, 8, 1)),
        ((3, 6, 8), "last", (3, 6, 8)),
        ((6, 8, 3), "first", (8, 3, 6)),
    ],
)
def test_channels_end_up_last(shape, channels, encoded):
    assert (
        encode(image(*shape), np.zeros((1, *shape)), {"network.image_channels": channels}).shape[1:]
        == encoded
    )
