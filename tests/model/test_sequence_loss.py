import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.specs import Input
from rl_estimator.system.compat import tf
from tests.model.graphs import constants, plan, random_agent, random_batch, stepper
from tests.model.ops.tensors import assert_close
from tests.model.tasks import Noisy, box
from tests.support import cases, tiny

CORES = ["lstm", "gru", "gtrxl"]
NINE_INTEGERS = Input("observation", "box", (9,), "int32")
WIDE_LSTM = {
    "network.core": "lstm",
    "network.before_core": [40],
    "network.core_size": 50,
    "network.hidden": [40],
    "replay.sequence_length": 5,
}


@pytest.fixture
def own_graph():
    with tf.Graph().as_default():
        yield


def stepped_values(agent, session, network, batch):
    """Q for every row of every sequence, by acting one step at a time."""
    step, state, values = stepper(agent, session, network), batch["state"], []
    observations = np.concatenate([batch["observation"], batch["next_observation"]], axis=1)
    for time in range(observations.shape[1]):
        outputs = step(observation=observations[:, time], state=state * ~batch["is_first"][:, time, None])
        state = outputs["next_state"]
        values.append(outputs["q_values"])
    return np.stack(values, axis=1)[:, agent.config.replay.burn_in :]


def check_against_a_loop(settings, batch_size):
    config, spec = plan("dqn", {"agent.double_q": True, **settings}, NINE_INTEGERS)
    agent, session = random_agent(config, spec)
    batch = random_batch(config, spec, batch_size)
    online, target = (stepped_values(agent, session, net, batch) for net in (agent.online, agent.target))
    errors = np.zeros(batch["reward"].shape)
    for item, time in zip(*np.nonzero(batch["valid"])):
        later = time + batch["steps_ahead"][item, time]
        next_value = target[item, later, online[item, later].argmax()]
        goal = batch["reward"][item, time] + batch["discount"][item, time] * next_value
        errors[item, time] = abs(goal - online[item, time, batch["action"][item, time]])
    losses = np.where((errors > 1) & (config.agent.loss == "huber"), errors - 0.5, errors**2 / 2)
    priorities = 0.9 * errors.max(axis=1) + 0.1 * errors.sum(axis=1) / batch["valid"].sum(axis=1)
    weights = np.linspace(0.1, 1, batch_size, dtype=np.float32)
    for given, factors in (({}, 1), ({"weight": weights}, weights[:, None])):
        assessed = agent.assess(constants({**batch, **given}), training=True)
        assert_close(session.run(assessed.loss()), (losses * factors).sum() / batch["valid"].sum(), 1e-4)
        assert_close(session.run(assessed.priorities), priorities, 1e-4)


@pytest.mark.parametrize(
    "batch_size, loss", cases(quick=[(16, "huber")], long=[(16, "squared"), (5, "huber"), (5, "squared")])
)
def test_any_batch_size_goes_with_any_length(own_graph, batch_size, loss):
    check_against_a_loop({**WIDE_LSTM, "agent.loss": loss, "agent.n_step": 3}, batch_size)


@pytest.mark.parametrize(
    "core, n_step, burn_in, length", [("gru", 1, 0, 4), ("gtrxl", 2, 4, 4), ("lstm", 2, 1, 1)]
)
def test_training_sees_what_acting_would(own_graph, core, n_step, burn_in, length):
    settings = {"agent.n_step": n_step, "replay.burn_in": burn_in, "replay.sequence_length": length}
    check_against_a_loop({"network.core": core, **settings}, 1 if length == 1 else 4)


@pytest.mark.long
@pytest.mark.parametrize(
    "batch_size, loss, prioritized",
    [(16, "huber", True), (5, "squared", False)],
)
def test_a_recurrent_run_trains_on_integer_features(tmp_path, batch_size, loss, prioritized):
    settings = {"train.batch_size": batch_size, "agent.loss": loss, "replay.prioritized": prioritized}
    config = tiny(overrides={**WIDE_LSTM, **settings})
    run = rle.Experiment(config, tmp_path, env_fn=lambda: Noisy(box(9, dtype=np.int32)))
    assert run.train()["updates"] == 8


@pytest.mark.parametrize("core", cases(quick=["lstm"], long=CORES))
def test_burn_in_warms_the_state_and_gets_no_gradient(own_graph, core):
    config, spec = plan("dqn", {"network.core": core, "replay.burn_in": 2})
    agent, session = random_agent(config, spec)
    batch = random_batch(config, spec, 4)
    batch["is_first"][:], batch["valid"][:] = False, True
    tensors = constants(batch)
    loss = agent.assess(tensors, training=True).loss()
    by_state, by_observation, by_next = tf.gradients(
        loss, [tensors[name] for name in ("state", "observation", "next_observation")]
    )
    assert by_state is None
    by_observation, by_next = session.run([by_observation, by_next])
    assert np.abs(by_observation).sum(axis=(0, 2)).astype(bool).tolist() == [False] * 2 + [True] * 4
    assert not by_next.any()
    for name in ("state", "observation"):
        changed = batch[name].copy()
        changed[:, -1 if name == "state" else 1] += 1
        assert session.run(loss, {tensors[name]: changed}) != session.run(loss)


@pytest.mark.parametrize(
    "algo, core",
    cases(
        quick=[("dqn", "lstm")],
        long=[
            ("dqn", "gru"),
            ("dqn", "gtrxl"),
            ("ddpg", "gru"),
            ("reinforce", "gru"),
        ],
    ),
)
def test_padding_changes_neither_loss_nor_gradient(algo, core):
    settings = {"network.core": core, "agent.n_step": 1, "replay.burn_in": 0, "agent.baseline": "standardize"}
    padded = random_batch(*plan(algo, {**settings, "replay.sequence_length": 5}), 4)
    padded["valid"][:] = np.arange(5) < 3
    exact = {name: x if name == "state" else x[:, :3] for name, x in padded.items()}
    exact.update(next_observation=padded["observation"][:, 3:4], is_first=padded["is_first"][:, :4])
    results = []
    for batch in (padded, exact):
        with tf.Graph().as_default():
            length = {"replay.sequence_length": batch["reward"].shape[1]}
            agent, session = random_agent(*plan(algo, {**settings, **length}))
            assessed = agent.assess(constants(batch), training=True)
            loss = assessed.loss()
            found = [x for x in tf.gradients(loss, agent.online.weights.trainable) if x is not None]
            results.append(session.run([loss, assessed.priorities, *found]))
    assert all(np.any(x) for x in results[0])
    for with_padding, without in zip(*results):
        assert_close(with_padding, without)


@pytest.mark.parametrize("algo", ["dqn", "td3", "sac"])
def test_no_gradient_reaches_the_target_or_the_next_observation(own_graph, algo):
    config, spec = plan(algo, {})
    agent, _ = random_agent(config, spec)
    batch = {**constants(random_batch(config, spec, 4)), "noise": tf.zeros([16])}
    loss = agent.assess(batch, training=True).loss()
    untouched = [batch["next_observation"], batch["reward"], *agent.target.weights.variables]
    by_observation, *others = tf.gradients(loss, [batch["observation"], *untouched])
    assert by_observation is not None and others == [None] * len(untouched)
