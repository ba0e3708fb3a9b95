"""`run.estimator.evaluate` and `.predict` on a user's experience."""

import numpy as np
import pytest

import rl_estimator as rle
from tests.model.ops.tensors import assert_close
from tests.model.tasks import Noisy, box, gym
from tests.support import tiny

# The last update copies the target, so that the policy's values are the target's too.
SETTINGS = {
    "agent.discount": 0.5,
    "agent.loss": "squared",
    "agent.target_every_updates": 1,
    "agent.target_rate": 1,
    "agent.n_step": 3,
}


def transitions(count=7):
    random = np.random.default_rng(0)
    return {
        "observation": random.normal(size=(count, 3)),
        "action": random.integers(2, size=count),
        "reward": random.normal(size=count).tolist(),
        "next_observation": random.normal(size=(count, 3)),
        "terminated": np.arange(count) % 3 == 0,
    }


def trained(folder, algo="dqn", settings=None, env_fn=Noisy):
    run = rle.Experiment(tiny(None, algo, {**SETTINGS, **(settings or {})}), folder, env_fn=env_fn)
    run.train()
    return run


@pytest.fixture(scope="module", params=["none", "gru"])
def run(request, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"), settings={"network.core": request.param})


@pytest.fixture
def untrained(tmp_path):
    return rle.Experiment(tiny(), tmp_path, env_fn=Noisy)


def test_predict_keeps_every_row_in_order_with_a_short_last_batch(run):
    policy, observations = run.policy(), transitions()["observation"]
    state = np.random.default_rng(1).normal(size=(7, policy.state_size))
    for given, used in (({}, 0 * state), ({"state": state}, state)):
        input_fn = run.input_fn({"observation": observations, **given}, batch_size=3)
        rows, expected = list(run.estimator.predict(input_fn)), policy.predict(observations, used)
        for name in expected:
            assert_close([row[name] for row in rows], expected[name])


@pytest.mark.parametrize(
    "batch_size", [4, pytest.param(1, marks=pytest.mark.long), pytest.param(100, marks=pytest.mark.long)]
)
def test_evaluate_weighs_every_transition_alike(run, batch_size):
    policy, arrays = run.policy(), transitions()
    now = policy.predict(arrays["observation"], policy.initial_state(7))
    state = policy.record_action(now.get("next_state"), arrays["action"])
    later = policy.predict(arrays["next_observation"], state)
    values = now["q_values"][np.arange(7), arrays["action"]]
    errors = arrays["reward"] + 0.5 * ~arrays["terminated"] * later["q_values"].max(axis=1) - values
    scores = run.estimator.evaluate(run.input_fn(arrays, batch_size))
    assert_close(scores["loss_per_step"], np.mean((run.config.agent.reward_scale * errors) ** 2) / 2)
    assert_close(scores["td_error"], np.abs(errors).mean())
    assert_close(scores["mean_value"], values.mean())
    assert_close(scores["action_agreement"], np.mean(now["action"] == arrays["action"]))


@pytest.mark.parametrize("algo", ["sac", pytest.param("reinforce", marks=pytest.mark.long)])
def test_dict_observations_and_actions_come_in_the_environments_units(tmp_path, algo):
    def make_env():
        env = Noisy(gym.spaces.Dict(a=box(1), b=box(2)))
        env.action_space = gym.spaces.Box(10, 30, (1,))
        return env

    run, parts = trained(tmp_path, algo, env_fn=make_env), transitions()
    for name in ("observation", "next_observation"):
        parts[name] = {"a": parts[name][:, :1], "b": parts[name][:, 1:]}
    actions = np.array([row["action"] for row in run.estimator.predict(run.input_fn(parts, batch_size=4))])
    assert actions.shape == (7, 1) and (actions >= 10).all() and (actions <= 30).all()
    actions[:2] += np.where(actions[:2] > 20, -5, 5)
    scores = run.estimator.evaluate(run.input_fn({**parts, "action": actions}, batch_size=4))
    assert_close(scores["action_agreement"], 5 / 7)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"rewards": [0] * 7}, "Did you mean reward"),
        ({"reward": None}, "needs reward"),
        ({"reward": [0] * 6}, "one length"),
        ({"reward": [np.nan] * 7}, "reward.*finite"),
        ({"action": [2] * 7}, "outside its range"),
        ({"observation": np.zeros((7, 2))}, "observation has shape"),
        ({"next_observation": np.zeros((7, 2))}, "next_observation.*has shape"),
        ({"state": np.zeros((7, 0))}, "empty memory"),
    ],
)
def test_bad_arrays_are_refused_by_name(untrained, changes, message):
    arrays = {name: x for name, x in {**transitions(), **changes}.items() if x is not None}
    with pytest.raises(rle.UserError, match=message):
        untrained.estimator.evaluate(untrained.input_fn(arrays))


def test_without_a_checkpoint_nothing_comes_from_random_weights(untrained):
    input_fn = untrained.input_fn(transitions())
    with pytest.raises(rle.UserError, match="no checkpoint"):
        untrained.estimator.evaluate(input_fn)
    with pytest.raises(rle.UserError, match="no checkpoint"):
        list(untrained.estimator.predict(input_fn))


def test_training_on_arrays_points_to_prefill(untrained):
    with pytest.raises(rle.UserError, match="replay.prefill"):
        untrained.estimator.train(untrained.input_fn(transitions()))
