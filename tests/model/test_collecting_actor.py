"""Collecting runs small networks in NumPy. It must act as the graph does, on the weights of the moment."""

import numpy as np
import pytest

from rl_estimator.config.resolving import resolve
from rl_estimator.envs.batches import concatenate, select
from rl_estimator.model.acting import CollectingActor, GraphActor, build_acting
from rl_estimator.model.agent import Agent
from rl_estimator.model.row_runner import RowRunner
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input
from rl_estimator.system.compat import tf
from tests.model.graphs import plan
from tests.model.ops.tensors import new_session
from tests.support import tiny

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
    return actors_for(config, spec)


def actors_for(config, spec):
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
    return np.concatenate([actor.greedy(select(one, np.newaxis), NO_STATE)[0] for one in OBSERVATIONS])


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
            found, expected = (
                actor.perturbed(0, select(OBSERVATIONS[0], np.newaxis), NO_STATE)[0]
                for actor in (quick, plain)
            )
            assert_same(found, expected)
            seen.append(expected.tobytes())
    assert len(set(seen)) == 4


def test_dict_observations_and_masks_by_dimension():
    inputs = (
        Input("level", "box", (2, 2), "float64"),
        Input("place", "categorical", (2,), "int64", sizes=(3, 4), start=(1, 0)),
        Input("action_mask", "mask", (200,), "bool"),
    )
    spec = EnvSpec(inputs, DiscreteActions((50,) * 4, (0,) * 4))
    plain, quick = actors_for(resolve(tiny(None, "dqn").choices(), spec), spec)
    random = np.random.default_rng(0)
    seen = [
        {
            "level": random.normal(size=(2, 2)),
            "place": random.integers((1, 0), (4, 4)),
            "action_mask": random.random(200) < 0.3,
        }
        for _ in range(30)
    ]
    expected = plain.greedy(concatenate([select(one, np.newaxis) for one in seen]), NO_STATE)[0]
    quick.greedy(select(seen[0], np.newaxis), NO_STATE)
    plain.set_weights(new_weights(plain, seed=3))  # Only NumPy goes on with the old ones.
    assert_same(
        np.concatenate([quick.greedy(select(one, np.newaxis), NO_STATE)[0] for one in seen]), expected
    )


@pytest.mark.parametrize(
    "algo, space",
    [
        ("sac", BoxActions((-1.0, -1.0), (1.0, 1.0), (2,))),
        ("ppo", BoxActions((-1.0, -1.0), (1.0, 1.0), (2,))),
        ("ppo", DiscreteActions((5,), (0,))),
        ("sac", DiscreteActions((9,) * 4, (0,) * 4)),
    ],
)
def test_sampled_actions_follow_the_graphs_distribution_and_the_seed(algo, space):
    spec = EnvSpec((Input("observation", "box", (3,), "float32"),), space)
    plain, quick = actors_for(resolve(tiny(None, algo).choices(), spec), spec)
    count, seen = 4000, {"observation": np.float32([[0.2, -0.1, 0.3]])}
    seeds = np.random.default_rng(0).integers(2**53, size=count).tolist()
    expected = plain.sample(select(seen, [0] * count), NO_STATE, 0)[0].reshape(count, -1)
    first = quick.sample(seen, NO_STATE, seeds[-1])[0]
    plain.set_weights(new_weights(plain, seed=3))
    found = np.array([quick.sample(seen, NO_STATE, seed)[0].ravel() for seed in seeds])
    assert found.dtype == expected.dtype and np.array_equal(found[-1], first.ravel())
    # Two samples of 4,000 from one distribution differ by this much less than once in a thousand times.
    for ours, graphs in zip(found.T, expected.T):
        assert len(np.unique(graphs)) > 1
        shares_below = [(draws <= graphs[:500, None]).mean(axis=1) for draws in (ours, graphs)]
        assert np.abs(np.subtract(*shares_below)).max() < 0.045
    assert np.abs(np.corrcoef(found.T) - np.eye(found.shape[1])).max() < 0.06


def test_the_two_draws_of_a_mixed_action_are_independent():
    seed = tf.placeholder(tf.int64, [])
    draws = [tf.random.stateless_normal([1, 1], tf.stack([seed, second])) for second in (0, 1)]
    scale = tf.Variable([1.0], use_resource=True)
    session = new_session()
    session.run(scale.initializer)
    runner = RowRunner.if_possible(session, [seed], [scale * tf.concat(draws, axis=1)])
    seeds = np.random.default_rng(0).integers(2**53, size=10_000)
    found = np.concatenate([runner.run([np.array(one)])[0] for one in seeds])
    np.testing.assert_allclose(found.mean(axis=0), 0, atol=0.04)
    np.testing.assert_allclose(np.cov(found.T), np.eye(2), atol=0.05)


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
    result = build(x * tf.Variable([1.0], use_resource=True))
    assert RowRunner.if_possible(new_session(), [x], [result]) is None


def test_a_piece_without_weights_is_left_to_the_graph():
    x = tf.placeholder(tf.float32, [None, 2])
    assert RowRunner.if_possible(new_session(), [x], [tf.tanh(x)]) is None
