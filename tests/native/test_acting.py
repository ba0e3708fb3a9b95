"""Compiled acting takes the weights of the moment, and treats each row by itself."""

import numpy as np
import pytest

from rl_estimator.model.acting import GraphActor, NativeActor, build_acting, compile_acting
from rl_estimator.model.agent import Agent
from rl_estimator.system.compat import tf
from tests.model.graphs import plan
from tests.model.ops.tensors import assert_close, new_session

ROWS = np.random.default_rng(0).normal(0, 3, (40, 3)).astype(np.float32)
NO_STATE = np.zeros((40, 0), np.float32)


def actors(algo, settings):
    config, spec = plan(algo, settings)
    with tf.Graph().as_default() as graph:
        build_acting(Agent(config, spec), explores=True)
        session = new_session()
        session.run(tf.global_variables_initializer())
    compile_acting(graph, config)
    plain = GraphActor(session)
    plain.set_weights(new_weights(plain, seed=1))
    return plain, NativeActor(session)


def new_weights(actor, seed):
    random = np.random.default_rng(seed)
    return [random.normal(0, 0.5, np.shape(weight)) for weight in actor.get_weights()]


def greedy(actor, rows=ROWS):
    return actor.greedy({"observation": rows}, NO_STATE)[0]


def test_it_acts_as_the_graph_and_reads_the_weights_only_when_told():
    plain, quick = actors("ddpg", {"exploration.kind": "parameter_noise", "network.layer_norm": True})
    before = greedy(plain)
    assert_close(greedy(quick), before)
    np.testing.assert_array_equal(greedy(quick, ROWS[7:8]), greedy(quick)[7:8])

    plain.set_weights(new_weights(plain, seed=3))
    assert not np.allclose(greedy(plain), before)
    assert_close(greedy(quick), before)
    quick.forget_weights()
    assert_close(greedy(quick), greedy(plain))

    quick.set_weights(new_weights(plain, seed=4))
    assert_close(greedy(quick), greedy(plain))
    seen = set()
    for seed in (0, 1):
        quick.perturb(0, seed)
        found, expected = (actor.perturbed(0, {"observation": ROWS}, NO_STATE)[0] for actor in (quick, plain))
        assert_close(found, expected, 1e-4)
        seen.add(expected.tobytes())
    assert len(seen) == 2


@pytest.mark.long
def test_a_row_draws_as_the_graph_and_the_rows_of_a_batch_draw_apart():
    plain, quick = actors("sac", {})
    one, same = {"observation": ROWS[:1]}, {"observation": ROWS[[0] * 40]}
    expected = [plain.sample(one, NO_STATE, seed)[0][0] for seed in range(5, 45)]
    assert len(np.unique(expected, axis=0)) == 40
    assert_close(quick.sample(one, NO_STATE, 5)[0][0], expected[0])
    assert_close(quick.sample(same, NO_STATE, 5)[0], expected)
