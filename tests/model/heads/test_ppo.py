"""PPO's arithmetic by hand, and that it learns from the very policy that acted."""

from math import log

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.config.resolving import resolve
from rl_estimator.envs.registries import import_gym
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.model.heads.on_policy import PpoHead
from rl_estimator.model.ops import losses
from rl_estimator.system.compat import tf
from tests.memory.naive import SPEC, Stream, as_columns
from tests.model.heads.linear import LinearHeads, discrete, floats, rows
from tests.model.ops.tensors import assert_close, compute, gradients
from tests.runs.walks import metrics
from tests.support import tiny

gym = import_gym()


def test_advantages_are_those_of_a_loop_backwards():
    random = np.random.default_rng(0)
    errors, carry = random.normal(size=77), random.choice([0, 0.9, 0.9, 0.9, 0.9, 0.9], 77)
    expected = np.zeros(78)
    for row in reversed(range(77)):
        expected[row] = errors[row] + carry[row] * expected[row + 1]
    assert_close(compute(losses.advantages, errors.tolist(), carry.tolist()), expected[:-1])


def test_gae_by_hand_with_a_termination_a_time_out_and_the_rollouts_end():
    heads = LinearHeads("ppo", {"agent.gae_lambda": 0.5}, discrete(2), 1, {"critic/output/kernel": 0.25})
    given = rows(
        [0] * 5,
        features=[[1], [2], [3], [4], [5]],  # Each is its own value.
        next_features=[[2], [9], [4], [8], [6]],
        reward=[1, 4, 3, 2, 1],
        discount=[0.5, 0, 0.5, 0.5, 0.5],
        continues=[1, 0, 1, 0, 0],
    )
    found = heads.run(heads.online.prepare(given))
    # The errors are 1, 2, 2, 2 and -1.
    advantages = np.array([1 + 0.25 * 2, 2, 2 + 0.25 * 2, 2, -1])
    assert_close(found["return"], [1, 2, 3, 4, 5] + advantages)
    assert_close(found["advantage"], (advantages - advantages.mean()) / advantages.std())
    assert_close(found["log_probability"], [log(0.5)] * 5)


@pytest.mark.parametrize("last_discount, moves", [(0.5, False), (0, True)])
def test_steps_that_are_all_alike_do_not_move_the_policy(last_discount, moves):
    heads = LinearHeads("ppo", {}, discrete(2), 1, {"critic/output/kernel": 0.25})
    seen = {"features": [[1], [5], [2]], "next_features": [[5], [2], [7]], "continues": [1, 1, 0]}
    given = rows([0] * 3, reward=[1] * 3, discount=[0.5, 0.5, last_discount], **seen)
    assert heads.run(heads.online.prepare(given))["advantage"].any() == moves


def test_steps_that_all_cost_alike_lead_towards_unusual_observations_with_the_novelty_bonus():
    settings = {"agent.gae_lambda": 0.5, "agent.novelty_bonus": True}
    heads = LinearHeads("ppo", settings, discrete(2), 1, {"critic/output/kernel": 0.25})
    seen = {"features": [[2], [3], [4]], "next_features": [[3], [4], [1]], "continues": [1, 1, 0]}
    given = rows([0] * 3, reward=[-1] * 3, discount=[0.5] * 3, **seen)
    # The squared distances from 3 grow by -1, 1 and 3.
    expected = np.array([-1 + 0.25 * 1.75, 1 + 0.25 * 3, 3])
    assert_close(
        heads.run(heads.online.prepare(given))["advantage"], (expected - expected.mean()) / expected.std()
    )


def test_the_clipped_loss_and_where_it_has_no_gradient():
    arguments = [log(1.5), log(1.5), log(0.5), log(0.5), log(1.1)], [2, -2, 2, -2, 2], 0.2
    assert_close(compute(losses.clipped_surrogate, *arguments), [-2.4, 3, -1, 1.6, -2.2])
    by_ratio, by_advantage = gradients(losses.clipped_surrogate, *arguments)
    assert_close(by_ratio, [0, 3, -1, 0, -2.2])
    assert by_advantage is None


def test_the_whole_loss_and_the_metrics_by_hand():
    settings = {"agent.entropy_bonus": 0.1}
    heads = LinearHeads("ppo", settings, discrete(2), 1, {"policy/output/bias": [0, log(3)]})
    prepared = {"log_probability": [log(0.5), log(0.25)], "advantage": [1, -1], "return": [4, 8]}
    prepared = {name: floats(values) for name, values in {**prepared, "value": [4, 6]}.items()}
    given = rows([1, 0], features=[[0], [0]])._replace(prepared=prepared)
    entropy = -0.75 * log(0.75) - 0.25 * log(0.25)
    # The ratios are 1.5 and 1. The critic's errors count in quarters.
    loss = heads.run(heads.online.loss(given, None)).loss
    assert_close(loss, np.array([-1.2 + 0.5, 1 + 2]) - 0.1 * entropy)
    assert heads.run(heads.online.review(given)) == pytest.approx(
        {
            "kl_divergence": (0.5 - log(1.5)) / 2,
            "clipped_share": 0.5,
            "entropy": entropy,
            "explained_variance": 0.75,
        },
        abs=1e-5,
    )


def test_a_rollout_holds_each_new_step_once_and_each_epoch_visits_all():
    config = resolve(tiny(None, "ppo", {"train.updates": 4, "train.batch_size": 3}).choices(), SPEC)
    replay, stream = EpisodicContents(config, SPEC, state_size=0), Stream(config)

    def rollout(*ends):
        replay.append(0, as_columns([row for end in ends for row in stream.add(1.0, end)]))
        return replay.next_round(0)

    first = rollout(None, "terminated", None, "truncated", None, None)
    assert first["observation"].ravel().tolist() == [0, 1, 3, 4, 6, 7]
    assert first["continues"].ravel().tolist() == [True, False, True, False, True, False]
    assert (first["discount"].ravel() > 0).tolist() == [True, False, True, True, True, True]
    assert np.sort(first["minibatches"].reshape(2, 6)).tolist() == [[*range(6)]] * 2
    assert rollout(None, None)["observation"].ravel().tolist() == [8, 9]


class Drifting(gym.Env):
    """Its observations keep growing, so that their statistics move in every round."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(self.steps, 5, 2), {}

    def step(self, action):
        self.steps += 1
        terminated, truncated = self.np_random.random(2) < 0.05
        return self.np_random.normal(self.steps, 5, 2), float(action[0]), terminated, truncated, {}


class Recording(PpoHead):
    """Every action is another number, which tells the steps apart."""

    action_kinds, exploration, sampling = ("continuous",), ("policy",), "rollouts"
    acted, learned = {}, []

    def act(self, features, action_mask, seed=None, named=None):
        outputs = super().act(features, action_mask, seed, named)
        if seed is not None:
            with self.noting(self.acted.update, features, outputs["action"], None):
                outputs["action"] = tf.identity(outputs["action"])
        return outputs

    def loss(self, rows, target):
        with self.noting(self.learned.append, rows.features, rows.action, rows.valid):
            return super().loss(rows._replace(features=tf.identity(rows.features)), target)

    def noting(self, keep, features, action, valid):
        def note(actions, log_probabilities, is_step):
            keep(dict(zip(actions[is_step > 0, 0].tolist(), log_probabilities[is_step > 0].tolist())))

        log_probability = self._policy.assess(features, None, action)[0]
        valid = tf.ones_like(log_probability) if valid is None else valid
        return tf.control_dependencies([tf.py_func(note, [action, log_probability, valid], [])])


@pytest.mark.parametrize(
    "overrides",
    [
        {"env.num_envs": 3, "env.frame_stack": 2},
        pytest.param({"network.core": "gru"}, marks=pytest.mark.long),
        pytest.param({"network.core": "lstm", "env.num_envs": 3}, marks=pytest.mark.long),
        pytest.param({"network.core": "gtrxl"}, marks=pytest.mark.long),
    ],
)
def test_the_first_minibatch_has_the_probabilities_that_acted(tmp_path, overrides):
    Recording.acted.clear()
    Recording.learned.clear()
    settings = {"agent.algo": f"{__name__}:Recording", "agent.learning_rate": 0.03, "train.xla": False}
    rle.Experiment(tiny(None, "ppo", {**settings, **overrides}), tmp_path, env_fn=Drifting).train()
    departures = [
        max(abs(np.expm1(now - Recording.acted[action])) for action, now in batch.items())
        for batch in Recording.learned
    ]
    assert len(departures) >= 8
    assert max(departures[::2]) < 1e-5 < min(departures[1::2])
    line = metrics(tmp_path, "train")[1]
    assert line["kl_divergence"] > 0 and 0 <= line["clipped_share"] <= 1 and line["explained_variance"] <= 1
