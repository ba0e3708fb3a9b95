import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.model.graphs import Rounds, plan, random_batch
from tests.model.ops.tensors import assert_close
from tests.model.tasks import Noisy, Watcher, part, same, variable_values
from tests.support import checkpoint_values, tiny

NOISE = {"exploration.kind": "parameter_noise", "exploration.initial_parameter_scale": 0.5}


def noisy_rounds(algo, settings, torso_fn=None):
    config, spec = plan(algo, {**NOISE, **settings})
    features = random_batch(config, spec, 1, 64)
    return Rounds(config, spec, features, torso_fn), features


def perturbations(rounds, env=0):
    """By the name of the online weight."""
    values = rounds.values()
    names = [name for name in values if name.startswith("online/")]
    noisy = part(values, f"perturbed_{env}/")
    return {name: value - values[name] for name, value in zip(names[-len(noisy) :], noisy)}


@pytest.mark.parametrize("algo", ["dqn", pytest.param("ddpg", marks=pytest.mark.long)])
@pytest.mark.parametrize("goal, factor", [(1e-6, 1 / 1.03), (2, 1.03)])
def test_the_scale_falls_above_the_goal_distance_and_rises_below_it(algo, goal, factor):
    rounds, features = noisy_rounds(
        algo, {"exploration.parameter_distance": goal, "exploration.initial_parameter_scale": 2}
    )
    results = [rounds.run(features) for _ in range(2)]
    assert all(0 < result["parameter_distance"] < 2 for result in results)
    assert_close([result["parameter_scale"] for result in results], [2 * factor, 2 * factor**2])


@pytest.mark.parametrize("algo", ["dqn", "ddpg"])
def test_the_distance_is_between_clean_and_noisy_actions(algo):
    rounds, features = noisy_rounds(algo, {})
    distance = rounds.run(features)["parameter_distance"]
    # Give the acting copy the weights that the distance was measured with.
    variables = {v.op.name: v for v in rounds.session.graph.get_collection("variables")}
    for variable, value in zip(part(variables, "perturbed_0/"), part(rounds.values(), "probe/")):
        rounds.load(variable, value)
    observations = {"observation": features["observation"][0, :, 0]}
    clean = rounds.actor.greedy(observations, [])[0]
    noisy = rounds.actor.perturbed(0, observations, None)[0]
    assert distance > 0
    assert_close(distance, np.mean(clean != noisy) if algo == "dqn" else np.mean((clean - noisy) ** 2) ** 0.5)


def test_each_environment_has_noise_of_the_stated_scale_but_none_in_layer_norm():
    rounds, _ = noisy_rounds("dqn", {"env.num_envs": 2, "network.hidden": [64, 64]})
    rounds.actor.perturb(0, 1)
    assert not any(noise.any() for noise in perturbations(rounds, 1).values())
    rounds.actor.perturb(1, 2)
    first, second = (perturbations(rounds, env)["online/q/hidden_1/kernel"].ravel() for env in (0, 1))
    assert_close([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [0, 0.5, 0], 0.04)
    clean = {name.rpartition("/")[2] for name, noise in perturbations(rounds).items() if not noise.any()}
    assert clean == {"gain", "offset"}


@pytest.mark.long
def test_a_keras_torso_is_perturbed_but_for_frozen_and_normalising_layers():
    def torso():
        layers = tf.keras.layers
        frozen = layers.Dense(4, trainable=False, name="frozen", input_shape=[3])
        norms = [layers.BatchNormalization(), layers.LayerNormalization(), rle.RunningNormalization()]
        return tf.keras.Sequential([frozen, layers.Dense(4, name="free"), *norms])

    rounds, _ = noisy_rounds("dqn", {}, torso)
    rounds.actor.perturb(0, 1)
    moved = [name for name, noise in perturbations(rounds).items() if noise.any() and "/torso/" in name]
    assert len(moved) == 2 and all("/free/" in name for name in moved)


@pytest.mark.long
def test_with_a_core_the_noisy_policy_carries_the_clean_state():
    rounds, _ = noisy_rounds("ddpg", {"network.core": "gru"})
    rounds.actor.perturb(0, 1)
    observation, state = {"observation": np.float32([[1, 2, 3]])}, np.full((1, 8), 0.5, np.float32)
    clean, noisy = rounds.actor.greedy(observation, state), rounds.actor.perturbed(0, observation, state)
    assert np.array_equal(clean[1], noisy[1]) and not np.allclose(clean[0], noisy[0])


def test_acting_weights_last_an_episode_and_never_reach_evaluation_or_the_export(tmp_path):
    # A round after every step, in episodes of five steps.
    settings = {
        "train.warmup_steps": 11,
        "train.collect_steps": 1,
        "train.env_steps": 24,
        "network.hidden": [],
        "agent.dueling": False,
        "agent.normalize_rewards": False,
    }
    config = tiny(None, "dqn", {**NOISE, **settings, "network.normalize_observations": False})
    run, watcher = rle.Experiment(config, tmp_path / "run", env_fn=Noisy), Watcher(variable_values)
    run.train(hooks=[watcher])
    pairs = list(zip(watcher.seen, watcher.seen[1:]))
    assert all(a["parameter_noise_scale"] != b["parameter_noise_scale"] for a, b in pairs)
    redrawn = [i for i, (a, b) in enumerate(pairs) if not same(part(a, "perturbed"), part(b, "perturbed"))]
    assert len(redrawn) == 2 and redrawn[1] - redrawn[0] == 5

    values, observations = checkpoint_values(run.model_dir), np.eye(3)
    clean = values["online/q/output/kernel"] + values["online/q/output/bias"]
    assert_close(rle.load_policy(run.export(tmp_path / "export")).predict(observations)["q_values"], clean)
    arrays = dict(observation=observations, next_observation=observations, action=clean.argmax(axis=1))
    scores = run.estimator.evaluate(run.input_fn({**arrays, "reward": [0] * 3, "terminated": [True] * 3}))
    assert_close([scores["action_agreement"], scores["mean_value"]], [1, clean.max(axis=1).mean()])
