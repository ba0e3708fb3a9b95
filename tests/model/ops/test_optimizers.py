import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.ops.optimizers import OPTIMIZERS
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import assert_close, new_session

ADAM = 0.1 + 0.1  # With a steady gradient, each of its steps is the rate.
RMSPROP = 0.1 / 0.01**0.5 + 0.1 / (0.99 * 0.01 + 0.01) ** 0.5


@pytest.mark.parametrize(
    "name, kernel, bias",
    [
        ("sgd", 1 - 2 * 0.1 * 3, 1 - 2 * 0.1 * 3),
        ("rmsprop", 1 - RMSPROP, 1 - RMSPROP),
        ("adam", 1 - ADAM, 1 - ADAM),
        ("adamw", (1 * 0.95 - 0.1) * 0.95 - 0.1, 1 - ADAM),
    ],
)
def test_two_steps_down_a_slope_of_three(name, kernel, bias):
    settings = rle.load_config({"agent.weight_decay": 0.5}).agent
    with tf.Graph().as_default(), new_session() as session:
        variables = [tf.Variable(value, use_resource=True) for value in (np.float32([[1]]), np.float32([1]))]
        step = tf.placeholder(tf.int64, [])
        loss = 3 * sum(tf.reduce_sum(variable) for variable in variables)
        update = OPTIMIZERS[name](variables, settings).minimize(loss, tf.constant(0.1), step)
        session.run(tf.global_variables_initializer())
        for number in (1, 2):
            session.run(update, {step: number})
        assert_close([value.item() for value in session.run(variables)], [kernel, bias], 1e-4)
