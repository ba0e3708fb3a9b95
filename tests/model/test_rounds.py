import json
import math

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.model.graphs import Rounds, plan, random_batch, updates
from tests.model.ops.tensors import assert_close
from tests.model.tasks import Noisy, Watcher, part, same, variable_values
from tests.support import cases, checkpoint_values, tiny

LINEAR = {
    "network.hidden": [],
    "agent.double_q": False,
    "agent.dueling": False,
    "agent.loss": "squared",
    "agent.target_every_updates": 3,
    "agent.target_rate": 0.5,
}


def batch_norm_torso():
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [layers.Dense(4, use_bias=False, input_shape=[3]), layers.BatchNormalization(momentum=0.5)]
    )


RAINBOW = {
    "agent.distribution": "c51",
    "agent.atoms": 5,
    "agent.dueling": True,
    "agent.double_q": True,
    "exploration.kind": "noisy_net",
}
VARIANTS = {
    "rainbow": ("dqn", RAINBOW, None),
    "td3": ("td3", {"agent.actor_every_updates": 2}, None),
    "sac": ("sac", {}, None),
    "lstm": ("dqn", {"network.core": "lstm", "replay.burn_in": 1}, None),
    "batch_norm": ("dqn", {"agent.double_q": True}, batch_norm_torso),
    "gtrxl": ("dqn", {"network.core": "gtrxl"}, None),
}


def linear_dqn_by_hand(config, weights, features, learning_rates):
    """`weights` is the kernel above the bias. Adam's epsilon is added before bias correction."""
    agent, target = config.agent, weights.copy()
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for number, learning_rate in enumerate(learning_rates, 1):
        batch = {name: x[number - 1] for name, x in features.items()}
        gradient = np.zeros_like(weights)
        for row, importance in enumerate(batch["weight"]):
            now, later = (np.append(batch[name][row], 1) for name in ("observation", "next_observation"))
            action = batch["action"][row, 0]
            goal = batch["reward"][row, 0] + batch["discount"][row, 0] * max(later @ target)
            gradient[:, action] += importance * (now @ weights[:, action] - goal) * now / len(batch["weight"])
        gradient *= min(1, (agent.max_gradient_norm or math.inf) / np.linalg.norm(gradient))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = learning_rate * math.sqrt(1 - 0.999**number) / (1 - 0.9**number)
        weights = weights - step * mean / (np.sqrt(square) + agent.adam_epsilon)
        if number % agent.target_every_updates == 0:
            target += agent.target_rate * (weights - target)
    return weights, target


def linear_weights(values, scope):
    return np.vstack([values[f"{scope}/q/output/kernel"], values[f"{scope}/q/output/bias"]]).astype(float)


@pytest.mark.parametrize("max_gradient_norm", [None, 0.1, 2.0])
def test_adam_clipping_and_targets_match_a_twin_in_numpy(max_gradient_norm):
    # A large epsilon, since Adam would otherwise hide the gradient's scale.
    settings = {"agent.max_gradient_norm": max_gradient_norm, "agent.adam_epsilon": 0.01}
    config, spec = plan("dqn", {**LINEAR, **settings})
    features = random_batch(config, spec, 8, 6)
    features["weight"] = np.random.default_rng(0).uniform(0.1, 1, (8, 6)).astype(np.float32)
    rounds = Rounds(config, spec, updates(features, 0, 4))
    start = linear_weights(rounds.values(), "online")
    rounds.run(updates(features, 0, 4), learning_rate=0.1)
    rounds.run(updates(features, 4, 4), learning_rate=0.03)
    online, target = linear_dqn_by_hand(config, start, features, [0.1] * 4 + [0.03] * 4)
    assert_close(linear_weights(rounds.values(), "online"), online, 1e-4)
    assert_close(linear_weights(rounds.values(), "target"), target, 1e-4)


@pytest.mark.parametrize(
    "schedule, fractions",
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("linear", [0.8, 0.6, 0.4, 0.2, 0.2]),
        ("cosine", [0.6 + 0.4 * 0.5**0.5, 0.6, 0.6 - 0.4 * 0.5**0.5, 0.2, 0.2]),
    ],
)
def test_the_schedule_sets_the_size_of_adams_steps(tmp_path, schedule, fractions):
    # A far target and Huber's loss keep the clipped gradient steady, so Adam moves by its step size.
    settings = {
        "agent.loss": "huber",
        "agent.learning_rate": 0.01,
        "agent.learning_rate_schedule": schedule,
        "agent.final_learning_rate_fraction": 0.2,
        "agent.schedule_steps": 128,
        "agent.normalize_rewards": False,
        "agent.dueling": True,
        "agent.max_gradient_norm": None,
        "train.warmup_steps": 32,
        "train.updates": 1,
        "train.log_every_steps": 32,
    }
    watcher = Watcher(lambda session: variable_values(session)["online/q/output/bias"][0])
    config = tiny(overrides={**LINEAR, **settings})
    rle.Experiment(config, tmp_path, env_fn=lambda: Noisy(reward=1000)).train(hooks=[watcher])
    assert_close(np.diff(watcher.seen) / 0.01, fractions[1:], 1e-3)
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert_close([line["learning_rate"] / 0.01 for line in lines], fractions)


def run_variant(variant, per_round, xla):
    """Six updates. Gives the final variables, the mean loss and the priorities."""
    algo, settings, torso_fn = VARIANTS[variant]
    shared = {"agent.target_every_updates": 4, "agent.target_rate": 0.5, "agent.adam_epsilon": 1e-4}
    config, spec = plan(algo, {**shared, **settings, "train.xla": xla})
    features, random = random_batch(config, spec, 6, 4), np.random.default_rng(0)
    features["weight"] = random.uniform(0.1, 1, (6, 4)).astype(np.float32)
    features["noise"] = random.standard_normal((6, 200)).astype(np.float32)
    rounds = Rounds(config, spec, updates(features, 0, per_round), torso_fn)
    assert rounds.compiled == xla
    if torso_fn:  # Keras seeds a weight by its place in the graph.
        for variable in rounds.session.graph.get_collection("variables"):
            if "dense" in variable.op.name and not variable.op.name.startswith("adam"):
                rounds.load(variable, np.arange(12).reshape(3, 4) % 5 - 2)
    results = [rounds.run(updates(features, start, per_round)) for start in range(0, 6, per_round)]
    return {
        **rounds.values(),
        "loss": np.mean([result["loss"] for result in results]),
        "priorities": np.concatenate([result["priorities"] for result in results]),
    }


@pytest.fixture(scope="module")
def plain_rounds():
    done = {}
    return lambda variant: done.get(variant) or done.setdefault(variant, run_variant(variant, 3, False))


def assert_agree(found, expected, tolerance):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, False, name)


@pytest.mark.parametrize("variant", cases(quick=["rainbow"], long=VARIANTS))
def test_a_round_of_three_updates_equals_three_rounds_of_one(plain_rounds, variant):
    assert_agree(run_variant(variant, 1, False), plain_rounds(variant), 1e-5)


@pytest.mark.parametrize("variant", cases(quick=["rainbow"], long=VARIANTS))
def test_compiled_and_plain_rounds_agree(plain_rounds, variant):
    assert_agree(run_variant(variant, 3, True), plain_rounds(variant), 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("munchausen", [False, True])
def test_compiling_keeps_masks_and_large_offsets_exact(munchausen):
    """XLA's fast maths may regroup sums, which matters where huge numbers meet small ones."""
    settings = {
        "agent.munchausen": munchausen,
        "agent.dueling": True,
        "agent.value_rescaling": True,
        "agent.adam_epsilon": 1e-3,
        "network.normalize_observations": True,
    }
    results = []
    for xla in (False, True):
        config, spec = plan("dqn", {**settings, "train.xla": xla}, masked=True)
        features, random = random_batch(config, spec, 2, 32), np.random.default_rng(0)
        choices = np.array([[False, False], [True, False], [False, True], [True, True]])
        features["action_mask"] = choices[
            np.where(random.random((2, 32, 1)) < 0.5, features["action"] + 1, 3)
        ]
        features["next_action_mask"] = choices[random.integers(1, 4, (2, 32, 1)) * (features["discount"] > 0)]
        for name in ("observation", "next_observation"):
            features[name] += 1e6
        features["fresh_observation"] = features["observation"].reshape(-1, 3)
        features["weight"] = np.ones((2, 32), np.float32)
        rounds = Rounds(config, spec, features)
        results.append({**rounds.run(features), **rounds.values()})
    assert_agree(*results, 1e-4)


def test_the_actor_waits_its_turn_and_trains_nothing_but_itself():
    histories = []
    for rate in (0.01, 0.05):
        settings = {"agent.learning_rate": 0.01, "agent.actor_learning_rate": rate}
        config, spec = plan("td3", {**settings, "agent.actor_every_updates": 2, "network.core": "gru"})
        features = random_batch(config, spec, 1, 4)
        rounds = Rounds(config, spec, features)
        history = [rounds.values()]
        for _ in range(2):
            rounds.run(features)
            history.append(rounds.values())
        start, first, second = (part(values, "online/actor/output/bias") for values in history)
        assert same(start, first)
        assert_close(np.abs(second[0] - first[0]), [rate] * 2, 1e-4)  # Adam's first step is its step size.
        histories.append(history)
    for scope in ("online/critic", "online/core", "online/before_core"):
        assert same(*(part(history[2], scope) for history in histories))
        assert not same(part(histories[0][0], scope), part(histories[0][2], scope))


def test_targets_keep_their_period_across_rounds_environments_and_a_restart(tmp_path):
    settings = {
        "agent.target_every_updates": 5,
        "agent.target_rate": 1,
        "train.updates": 3,
        "env.num_envs": 4,
    }
    watcher = Watcher(variable_values)
    for total in (160, 352):
        config = tiny(overrides={**settings, "train.env_steps": total})
        rle.Experiment(config, tmp_path, env_fn=Noisy).train(hooks=[watcher])
    online, target = ([part(values, scope) for values in watcher.seen] for scope in ("online/", "target/"))
    assert [values["updates"] for values in watcher.seen] == list(range(3, 31, 3))
    assert [3 * (i + 1) for i in range(1, 10) if not same(target[i], target[i - 1])] == [
        6,
        12,
        15,
        21,
        27,
        30,
    ]
    assert [3 * (i + 1) for i in range(10) if same(target[i], online[i])] == [15, 30]


@pytest.mark.long
def test_reward_scaling_and_clipping_affect_training_only(tmp_path):
    settings = {"agent.reward_clip": 2, "agent.reward_scale": 0.25}
    shaped = rle.Experiment(tiny(overrides=settings), tmp_path / "shaped", env_fn=lambda: Noisy(reward=7))
    plain = rle.Experiment(
        tiny(overrides={"agent.reward_scale": 1}), tmp_path / "plain", env_fn=lambda: Noisy(reward=0.5)
    )
    shaped.train()
    plain.train()
    assert same(*(part(checkpoint_values(run.model_dir), "online/") for run in (shaped, plain)))
    assert shaped.evaluate(episodes=2)["return_mean"] == 35
    lines = (shaped.model_dir / "metrics.jsonl").read_text().splitlines()
    assert {json.loads(line)["return_mean"] for line in lines} == {35}
    scaled, raw = (run.policy().predict([1, 2, 3])["q_values"] for run in (shaped, plain))
    assert_close(scaled, raw / 0.25)
