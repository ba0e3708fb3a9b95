import pytest

from rl_estimator.system.compat import tf


@pytest.fixture(autouse=True)
def own_graph():
    with tf.Graph().as_default():
        yield
