"""Old weights in new spaces and statistics: they must give the same outputs in the user's units."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rl_estimator as rle
from rl_estimator.config.resolving import resolve
from rl_estimator.errors import UserError
from rl_estimator.model.agent import Agent
from rl_estimator.model.heads.actions import env_actions
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.model.transfer.old_run import OldRun
from rl_estimator.model.transfer.weights import transferred
from rl_estimator.runs.warm_start import resolve_after
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input, NestedActions
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import new_session
from tests.support import tiny

ROWS = 200
READINGS = Input("observation_x", "box", (2,), "float32", ("x",))
THREE, DOSE = DiscreteActions((3,), (0,)), BoxActions((0.0,), (10.0,), (1,))


def town(*labels):
    return Input(
        "observation_town", "categorical", (), "int64", ("town",), (len(labels),), (0,), labels=labels
    )


def readings(mean=0.0, deviation=1.0):
    return np.random.default_rng(0).normal(mean, deviation, (ROWS, 2)).astype(np.float32)


def as_rows(x, rewards=1.0):
    flags = {"age": np.ones(ROWS, int), "terminated": np.zeros(ROWS, bool)}
    return {READINGS.name: x, "reward": rewards + np.zeros(ROWS), **flags}


def run_of(algo, spec, settings=None, torso_fn=None):
    """Its weights are three times as large as new ones, so that its actions vary."""
    config = resolve(tiny(None, algo, {"network.hidden": [32], **(settings or {})}).choices(), spec)
    with tf.Graph().as_default(), new_session() as session:
        agent = Agent(config, spec, torso_fn)
        session.run(tf.global_variables_initializer())
        agent.initializer()(session)
        session.run(agent.rewards.update({"reward": readings(1)[:, 0], "discount": np.full(ROWS, 0.9)}))
        weights = session.run({variable.op.name: variable for variable in agent.learned_variables})
    weights = {name: x * (3 if name.endswith("kernel") else 1) for name, x in weights.items()}
    weights.update({name: np.float64(5e4) for name in weights if name.endswith("/count")})
    return OldRun(config, spec, weights, reward_per_step=1.0)


def carried(old, spec=None, rows=None, torso_fn=None):
    spec = spec or old.spec
    return old._replace(spec=spec, weights=transferred(old, old.config, spec, torso_fn, rows))


def outputs(run, **observation):
    """Of a second step, after the same observations in reverse."""
    with tf.Graph().as_default(), new_session() as session:
        agent = Agent(run.config, run.spec)
        session.run(tf.global_variables_initializer())
        variables = [variable for variable in agent.learned_variables if variable.op.name in run.weights]
        assign_values(session, variables, [run.weights[variable.op.name] for variable in variables])
        inputs = agent.placeholders()
        found = agent.act(inputs)
        found.update(env_actions(run.spec.actions, found.pop("action")))
        state = np.zeros((ROWS, agent.state_size))
        for order in (-1, 1):
            feeds = {inputs[f"observation_{name}"]: x[::order] for name, x in observation.items()}
            values = session.run(found, {**feeds, inputs["state"]: state})
            state = values.get("next_state", state)
        return values


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"network.core": "gru"},
        {"env.frame_stack": 3},
        {"network.history": 2},
        {"exploration.kind": "noisy_net", "network.hidden": []},
    ],
)
def test_parts_columns_and_categories_are_found_by_name(settings):
    spec = EnvSpec((READINGS, town("hull", "leeds", "york")), THREE, ("a", "town", "b"))
    old = run_of("dqn", spec, settings)
    old.weights["statistics/observation_x/mean"] = np.array([1.0, -1.0])
    new = carried(old, EnvSpec((town("York", "bath", "hull", "ely"), READINGS), THREE, ("b", "a", "town")))
    is_york, x = np.arange(ROWS) % 3 == 0, readings()
    before = outputs(old, x=x, town=np.where(is_york, 2, 0))
    after = outputs(new, x=x[:, ::-1], town=np.where(is_york, 0, 2))
    assert_allclose(after["q_values"], before["q_values"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "algo, settings",
    [
        ("dqn", {"agent.dueling": True}),
        ("dqn", {"agent.factored": True, "agent.distribution": "quantile"}),
        ("cql", {"network.history": 2}),
        ("sac", {"network.core": "gru"}),
        ("ppo", {"agent.factored": True}),
        ("iql", {}),
    ],
)
def test_choices_keep_their_values_and_a_new_one_is_not_yet_the_best(algo, settings):
    def spec(**members):
        return EnvSpec((READINGS,), NestedActions(tuple(members.values()), tuple(members)))

    old = run_of(algo, spec(gear=THREE, lane=DiscreteActions((2,), (5,))), settings)
    new = carried(old, spec(lane=DiscreteActions((3,), (5,)), gear=DiscreteActions((5,), (-1,))))
    before, after = outputs(old, x=readings()), outputs(new, x=readings())
    assert len(set(before["action_gear"])) > 1
    for name in ("action_gear", "action_lane"):
        assert_array_equal(after[name], before[name])


def test_both_models_of_fitted_q_iteration_follow_columns_categories_and_choices():
    def spec(towns, offers, columns):
        actions = DiscreteActions((3,), (0,), (), "string", (offers,))
        return EnvSpec((READINGS, town(*towns)), actions, columns)

    settings = {"agent.value_summary": [0, 0.5, 1, 0.25], "agent.support": 0.9, "data.files": ["log.csv"]}
    old = run_of("fqi", spec(("hull", "york"), ("cap", "hat", "tie"), ("a", "b", "town")), settings)
    new = carried(old, spec(("york", "ely", "hull"), ("tie", "cap", "hat"), ("b", "a", "town")))
    is_york, x = np.arange(ROWS) % 3 == 0, readings()
    before = outputs(old, x=x, town=np.where(is_york, 1, 0))
    after = outputs(new, x=x[:, ::-1], town=np.where(is_york, 0, 2))
    assert_allclose(after["q_values"], before["q_values"][:, [2, 0, 1]], rtol=1e-4, atol=1e-4)
    highest = np.array([b"cap", b"hat", b"tie"])[before["q_values"].argmax(axis=1)]
    assert (before["action"] != highest).any()  # The logger's model has a say.
    assert_array_equal(after["action"], before["action"])


def test_earlier_actions_mean_the_same_under_new_bounds():
    old = run_of("td3", EnvSpec((READINGS,), DOSE), {"network.history": 2})
    new = carried(old, EnvSpec((READINGS,), BoxActions((-1.0,), (10.5,), (1,))))
    before, after = (outputs(run, x=readings()) for run in (old, new))
    assert_allclose(after["value"], before["value"], atol=0.05 * before["value"].std())


@pytest.mark.parametrize(
    "algo, low, high",
    [
        ("td3", 0, 100),
        pytest.param("sac", 0, 6, marks=pytest.mark.long),
        pytest.param("iql", 4, 30, marks=pytest.mark.long),
        pytest.param("ppo", -50, 100, marks=pytest.mark.long),
        pytest.param("reinforce", 3, 8, marks=pytest.mark.long),
    ],
)
def test_continuous_actions_stay_as_far_as_the_new_bounds_allow(algo, low, high):
    old = run_of(algo, EnvSpec((READINGS,), DOSE))
    old.weights.update({name: 10 * x for name, x in old.weights.items() if name.endswith("output/kernel")})
    new = carried(old, EnvSpec((READINGS,), BoxActions((low,), (high,), (1,))))
    before, after = (outputs(run, x=readings())["action"] for run in (old, new))
    assert before.std() > 0.9 and np.abs(after - np.clip(before, low, high)).mean() < 0.2


@pytest.mark.long
def test_a_critic_values_the_same_action_the_same_under_narrower_bounds():
    old = run_of("sac", EnvSpec((READINGS,), NestedActions((THREE, DOSE))))
    new = carried(old, EnvSpec((READINGS,), NestedActions((THREE, BoxActions((1,), (10,), (1,))))))
    before, after = outputs(old, x=readings()), outputs(new, x=readings())
    assert np.median(np.abs(after["value"] - before["value"])) < 0.02 * before["value"].std()


@pytest.mark.parametrize("mean, deviation", [(5, 1), (0, 8), (0.5, 0.01)])
def test_readings_that_the_old_policy_could_read_get_new_statistics_and_the_same_values(mean, deviation):
    old, x = run_of("dqn", EnvSpec((READINGS,), THREE), {"env.frame_stack": 2}), readings(mean, deviation)
    new = carried(old._replace(reward_per_step=None), rows=as_rows(x))
    assert_allclose(new.weights["statistics/observation_x/mean"], x.mean(axis=0), rtol=1e-4)
    x = np.clip(x, -10, 10)
    assert_allclose(outputs(new, x=x)["q_values"], outputs(old, x=x)["q_values"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("zero, unit", [(273, 1), (0, 1000), (0, 0.001)])
def test_readings_that_it_could_not_read_are_taken_for_other_units(zero, unit, caplog):
    old, x = run_of("dqn", EnvSpec((READINGS,), THREE)), readings()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    new = carried(old._replace(reward_per_step=None), rows=as_rows(zero + unit * x))
    assert_allclose(outputs(new, x=zero + unit * x)["q_values"], outputs(old, x=x)["q_values"], atol=1e-2)
    assert "other units" in caplog.text


def test_a_reading_that_never_varied_does_not_sway_the_policy_once_it_does():
    old, x = run_of("dqn", EnvSpec((READINGS,), THREE)), readings()
    old.weights["statistics/observation_x/variance"] = np.array([1.0, 0.0])
    old.weights["statistics/observation_x/inverse_deviation"] = np.array([1.0, 1e4])
    after = outputs(carried(old, rows=as_rows(x)), x=x)
    assert_allclose(after["q_values"], outputs(old, x=x * [1, 0])["q_values"], rtol=1e-4, atol=1e-4)


def test_a_good_policy_on_its_old_task_sees_little_variety_and_yet_nothing_changes():
    old = run_of("sac", EnvSpec((READINGS,), DOSE))._replace(reward_per_step=0.001)
    new = carried(old, rows=as_rows(readings(0, 0.002), readings(0.001, 0.001)[:, 0]))
    assert new.weights.keys() == old.weights.keys()
    for name, value in old.weights.items():
        assert_array_equal(new.weights[name], value, name)


def test_the_statistics_of_a_long_run_can_move_again():
    old = run_of("dqn", EnvSpec((READINGS,), THREE))
    old.weights["statistics/observation_x/count"] = np.float64(1e9)
    assert carried(old, rows=as_rows(readings())).weights["statistics/observation_x/count"] == 100_000


@pytest.mark.parametrize("bonus, factor", [(0, 0.001), (0, 1000), (1000, 1)])
def test_rewards_in_other_units_get_statistics_of_their_own(bonus, factor):
    old, rewards = run_of("dqn", EnvSpec((READINGS,), THREE)), bonus + factor * readings(1)[:, 0]
    new = carried(old, rows=as_rows(readings(), rewards))
    assert_allclose(new.weights["statistics/reward/scale"], 3 * rewards.std(), rtol=0.01 + bonus / 400)
    assert_allclose(new.weights["statistics/reward/offset"], rewards.mean() / 0.01, rtol=0.01)


def test_an_image_with_a_higher_bound_gives_the_same_values():
    grid = Input("observation_x", "image", (5, 5), "uint8", ("x",), scale=4.0)
    old = run_of("dqn", EnvSpec((grid,), THREE))
    new = carried(old, EnvSpec((dataclasses.replace(grid, scale=9.0),), THREE))
    x = np.random.default_rng(0).integers(5, size=(ROWS, 5, 5))
    assert_allclose(outputs(new, x=x)["q_values"], outputs(old, x=x)["q_values"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "inputs, actions, message",
    [
        ((READINGS,), BoxActions((20,), (30,), (1,)), "action ran from 0 to 10, and runs from 20 to 30"),
        ((READINGS,), THREE, r"discrete dimensions were \[\], and are \[action\]"),
        ((dataclasses.replace(READINGS, shape=(3,)),), DOSE, r"observation_x was box of shape \[2\].*\[3\]"),
        ((READINGS, town("hull")), DOSE, r"parts were \[x\], and are \[x, town\]"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_part_and_the_remedy(inputs, actions, message):
    with pytest.raises(UserError, match=f"{message}.*leave out train.warm_start_from"):
        carried(run_of("sac", EnvSpec((READINGS,), DOSE)), EnvSpec(inputs, actions))


def test_a_torso_of_the_users_cannot_follow_other_categories():
    def torso():
        return tf.keras.Sequential([tf.keras.layers.Dense(4)])

    old = run_of("dqn", EnvSpec((town("hull", "york"),), THREE), torso_fn=torso)
    with pytest.raises(UserError, match="observation_town has other categories"):
        carried(old, EnvSpec((town("york", "hull"),), THREE), torso_fn=torso)


def test_a_run_on_logs_does_not_inherit_the_trial_of_a_longer_horizon(tmp_path):
    discounts = {"agent.discount": 0.9, "agent.long_discount": 0.99}
    run = rle.Experiment(tiny("CartPole-v1", "dqn", {**discounts, "train.env_steps": 64}), tmp_path)
    run.train()
    spec = EnvSpec((READINGS,), THREE)
    requested = tiny(None, "cql", {"data.files": ["log.csv"], "train.warm_start_from": str(tmp_path)})
    agent = resolve_after(requested, spec, run.config, spec).agent
    assert (agent.discount, agent.long_discount) == (0.9, None)
