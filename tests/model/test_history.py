"""Acting, which carries earlier steps in its state, must see what replay cuts from its rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rl_estimator.config.resolving import resolve
from rl_estimator.memory.windows import make_windows
from rl_estimator.model.acting import GraphActor, build_acting
from rl_estimator.model.agent import Agent
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input, NestedActions
from rl_estimator.specs.recorded import RecordedActions
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import new_session
from tests.support import cases, tiny

INPUTS = (
    Input("observation_x", "box", (2,), "float32", ("x",)),
    Input("observation_k", "categorical", (), "int64", ("k",), (3,), (1,)),
)
GEAR, DOSE = DiscreteActions((3,), (-1,)), BoxActions((0.0, 10.0), (100.0, 20.0), (2,))
ACTIONS = {
    "discrete": GEAR,
    "combined": DiscreteActions((2, 3), (0, 5), (2,)),
    "continuous": DOSE,
    "mixed": NestedActions((DOSE, GEAR), ("dose", "gear")),
}
AGES = np.int32([0, 1, 2, 3, 4, 5, 0, 1, 2])


def test_a_record_is_in_the_environments_units_and_order():
    states = RecordedActions(ACTIONS["mixed"]).written_into(np.full((1, 4), 7), np.float32([[2, -0.5, 1]]))
    assert states.tolist() == [[7, 25, 20, 1]]
    assert RecordedActions(ACTIONS["combined"]).written_into(np.zeros((1, 2)), [4]).tolist() == [[1, 6]]


@pytest.mark.parametrize(
    "kind, settings",
    cases(
        quick=[
            ("mixed", {"network.history": 3}),
            ("discrete", {"network.history": 1, "env.frame_stack": 4}),
            ("combined", {"network.core": "gru", "replay.burn_in": 0, "replay.sequence_length": 9}),
        ],
        long=[("continuous", {"network.history": 1}), ("combined", {"network.history": 2})],
    ),
)
def test_acting_sees_what_training_sees(kind, settings):
    spec, random = EnvSpec(INPUTS, ACTIONS[kind]), np.random.default_rng(0)
    config, recorded = resolve(tiny(None, "sac", settings).choices(), spec), RecordedActions(spec.actions)
    rows = {
        "observation_x": np.float32(random.normal(size=(9, 2))),
        "observation_k": random.integers(1, 4, 9),
        "action": np.array([spec.actions.random(random) for _ in AGES], spec.actions.agent_dtype),
        "reward": np.zeros(9),
        "age": AGES,
        "terminated": AGES < 0,
    }
    with tf.Graph().as_default(), new_session() as session:
        agent = Agent(config, spec)
        build_acting(agent, explores=False)
        inputs = agent.placeholders()
        seen = agent.observe(inputs)[0]
        session.run(tf.global_variables_initializer())
        agent.initializer()(session)
        windows = make_windows(config, spec, agent.core_state_size, 20, 1)
        windows.store.write(0, rows)
        items = np.arange(1 if config.has_memory else 9)
        batch = {name: tf.constant(x) for name, x in windows.gather(0 * items, items).items()}
        expected = session.run(agent.features(agent.online, batch)[0])

        actor = GraphActor(session)
        state = np.zeros((1, agent.state_size), np.float32)
        for row, age in enumerate(AGES):
            state = recorded.written_into(state, rows["action"][[row]]) * bool(age)
            observation = {field.name: rows[field.name][[row]] for field in INPUTS}
            feeds = {inputs[name]: x for name, x in {**observation, "state": state}.items()}
            assert_allclose(session.run(seen, feeds)[0], expected[row], atol=1e-5)
            action, state = actor.greedy(observation, state)
            assert_allclose(state, recorded.written_into(state, action), atol=1e-4)
