"""Runs tensor functions on plain numbers."""

import numpy as np

from rl_estimator.model.sessions import session_config
from rl_estimator.system.compat import tf


def new_session():
    return tf.Session(config=session_config(1))


def compute(function, *arguments):
    """Lists become float32 tensors. Anything else is passed as it is."""
    with tf.Graph().as_default(), new_session() as session:
        return session.run(function(*map(_tensor, arguments)))


def gradients(function, *arguments):
    """Of the summed result, for each list among the arguments. None where no gradient flows."""
    with tf.Graph().as_default(), new_session() as session:
        tensors = [_tensor(argument) for argument in arguments]
        found = tf.gradients(function(*tensors), [x for x in tensors if tf.is_tensor(x)])
        return [None if gradient is None else session.run(gradient) for gradient in found]


def assert_close(found, expected, tolerance=1e-5):
    """Shapes must agree too, so that broadcasting hides nothing."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def _tensor(value):
    return tf.constant(value, tf.float32) if isinstance(value, list) else value
