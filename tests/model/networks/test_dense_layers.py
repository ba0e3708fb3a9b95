import numpy as np
import pytest

from rl_estimator.model.networks.layers import Mlp
from rl_estimator.model.networks.weights import Weights
from rl_estimator.system.compat import tf
from tests.model.networks.by_hand import dense, layer_norm
from tests.model.ops.tensors import assert_close, new_session
from tests.support import tiny


def plain(weights, x):
    return dense(weights, "hidden_1", dense(weights, "hidden_0", x).clip(0)).clip(0)


def normalised(weights, x):
    for name in ("hidden_0", "hidden_1"):
        x = layer_norm(weights, name, dense(weights, name, x)).clip(0)
    return x


def residual(weights, x):
    x = dense(weights, "hidden_0", x).clip(0)
    inner = dense(weights, "hidden_1/inner", layer_norm(weights, "hidden_1", x)).clip(0)
    x = x + dense(weights, "hidden_1/outer", inner)
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights["gain"] + weights["offset"]


@pytest.mark.parametrize("by_hand", [plain, normalised, residual])
def test_hidden_layers_follow_their_equations(by_hand):
    settings = {"hidden": [6, 6], "layer_norm": by_hand is normalised, "residual": by_hand is residual}
    random, values = np.random.default_rng(0), {}
    rows = random.normal(size=(4, 3))
    with tf.Graph().as_default(), new_session():
        weights = Weights("mlp", 0)
        outputs = Mlp(weights, tiny(overrides={"network": settings}).network, 3, 2)(
            tf.constant(rows, tf.float32)
        )
        for variable in weights.variables:
            value = values[variable.op.name[len("mlp/") :]] = random.normal(size=variable.shape.as_list())
            variable.load(value)
        assert_close(outputs.eval(), [dense(values, "output", by_hand(values, row)) for row in rows], 1e-4)
