"""Collecting runs small networks in NumPy. It must act as the graph does, on the weights of the moment."""

import numpy as np
import pytest

from rl_estimator.agent.agent import Agent
from rl_estimator.compat import tf
from rl_estimator.inference.graph_actor import CollectingActor, GraphActor, build_acting
from rl_estimator.inference.row_runner import RowRunner
from rl_estimator.specs import DiscreteActions, EnvSpec
from tests.agent.graphs import plan
from tests.ops.tensors import new_session

NO_STATE = np.zeros(0, np.float32)
OBSERVATIONS = [{"observation": row} for row in np.random.default_rng(0).normal(0, 3, (60, 3)).astype("f4")]


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


def actors(algo, settings):
    config, spec = plan(algo, settings)
    if algo == "dqn":  # Among many actions, random weights do not always choose the same one.
        spec = EnvSpec(spec.inputs, DiscreteActions((20,), (0,)))
    build_acting(Agent(config, spec), explores=True)
    session = new_session()
    session.run(tf.global_variables_initializer())
    plain, quick = GraphActor(session), CollectingActor(session)
    plain.set_weights(new_weights(plain, seed=1))
    return plain, quick


def new_weights(actor, seed):
    random = np.random.default_rng(seed)
    return [random.normal(0, 0.5, np.shape(weight)) for weight in actor.get_weights()]


def actions(actor):
    return np.concatenate([actor.greedy([one], [NO_STATE])[0] for one in OBSERVATIONS])


def assert_same(found, expected):
    assert found.dtype == expected.dtype and len(np.unique(expected)) > 1
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("algo", ["dqn", "td3"])
@pytest.mark.parametrize(
    "option", [None, "network.layer_norm", "network.residual", "network.normalize_observations"]
)
def test_it_acts_as_the_graph_and_reads_the_weights_only_when_told(algo, option):
    plain, quick = actors(algo, {"network.layer_norm": False, **({option: True} if option else {})})
    before = actions(plain)
    assert_same(actions(quick), before)

    plain.set_weights(new_weights(plain, seed=3))
    assert not np.allclose(actions(plain), before)
    assert_same(actions(quick), before)
    quick.forget_weights()
    assert_same(actions(quick), actions(plain))


def test_it_follows_weights_and_noise_that_it_sets_itself():
    plain, quick = actors("ddpg", {"exploration.kind": "parameter_noise"})
    seen = []
    for seed in (2, 3):
        quick.set_weights(new_weights(plain, seed))
        assert_same(actions(quick), actions(plain))
        for noise_seed in (0, 1):
            quick.perturb(0, noise_seed)
            found, expected = (actor.perturbed(0, OBSERVATIONS[0], NO_STATE)[0] for actor in (quick, plain))
            assert_same(found, expected)
            seen.append(expected.tobytes())
    assert len(set(seen)) == 4


def test_a_wide_network_stays_in_the_graph():
    plain, quick = actors("td3", {"network.hidden": [96, 96]})
    actions(quick)
    plain.set_weights(new_weights(plain, seed=2))
    np.testing.assert_array_equal(actions(quick), actions(plain))


def test_a_row_by_hand():
    x = tf.placeholder(tf.float32, [None, 2])
    kernel = tf.Variable([[1.0, -1.0, 2.0], [0.5, 0.0, 1.0]], use_resource=True)
    first, rest = tf.split(tf.nn.relu(tf.matmul(x, kernel)), [1, 2], axis=1)
    session = new_session()
    session.run(kernel.initializer)
    runner = RowRunner.if_possible(session, [x], [first * (rest - tf.reduce_mean(rest, 1, keepdims=True))])
    # The product is [4, -2, 8], and so this is 4 * ([0, 8] - 4).
    assert runner.run([np.float32([[2, 4]])])[0].tolist() == [[-16, 16]]


def test_it_overflows_in_silence_and_leaves_numpys_settings_alone():
    x = tf.placeholder(tf.float32, [None, 1])
    scale = tf.Variable([2.0], use_resource=True)
    session = new_session()
    session.run(scale.initializer)
    runner = RowRunner.if_possible(session, [x], [x * scale])
    with np.errstate(over="raise"):
        assert runner.run([np.float32([[3e38]])])[0].tolist() == [[np.inf]]
        assert np.geterr()["over"] == "raise"


@pytest.mark.parametrize(
    "build",
    [
        tf.sin,
        lambda x: tf.matmul(x, np.float32([[1, 2], [3, 4]]), transpose_b=True),
        lambda x: tf.reduce_mean(x, 0, keepdims=True),
        lambda x: tf.argmax(x, 0),
        lambda x: x + tf.random.normal([1, 2]),
        lambda x: x + tf.placeholder(tf.float32, [1, 2]),
    ],
)
def test_what_it_does_not_know_is_left_to_the_graph(build):
    x = tf.placeholder(tf.float32, [None, 2])
    assert RowRunner.if_possible(new_session(), [x], [build(x)]) is None
