from math import e, log, pi

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.system.compat import tf
from tests.model.heads.linear import CONTINUOUS, LinearHeads, discrete, floats, rows
from tests.model.ops.tensors import assert_close
from tests.model.tasks import Counter
from tests.support import checkpoint_values, tiny

STEPS = dict(features=[[1], [1]], action=[0, 1], discounted_return=[5, 1])


def policy(baseline, settings=None, **weights):
    """It takes its two actions with probabilities 1/4 and 3/4."""
    settings = {"agent.baseline": baseline, "agent.entropy_bonus": 0, **(settings or {})}
    return LinearHeads("reinforce", settings, discrete(2), 1, {"policy/output/bias": [0, log(3)], **weights})


def loss_and_gradients(heads, **steps):
    loss = heads.online.loss(rows(**steps), None).loss
    return heads.run(loss), heads.gradients(loss)


def test_without_a_baseline_the_return_weighs_the_score():
    loss, found = loss_and_gradients(policy("none"), **STEPS)
    assert_close(loss, [-5 * log(0.25), -log(0.75)])
    assert_close(found["online/policy/output/bias"], [-5 * 0.75 + 0.25, 5 * 0.75 - 0.25])


def test_standardised_returns_ignore_padding():
    steps = dict(features=[[1]] * 3, action=[0, 1, 1], discounted_return=[5, 1, 1000], valid=[1, 1, 0])
    assert_close(policy("standardize").loss(**steps).loss[:2], [-log(0.25), log(0.75)])


def test_a_learned_baseline_trains_on_its_own_error_alone():
    # The horizon is 4, so the output is doubled to make a value of 2, and its loss is quartered.
    heads = policy("value", {"agent.discount": 0.75}, **{"baseline/output/bias": 1})
    loss, found = loss_and_gradients(heads, **STEPS)
    assert_close(loss, [-3 * log(0.25) + 9 / 8, log(0.75) + 1 / 8])
    assert_close(found["online/baseline/output/bias"], [-(3 - 1) * 2 / 4])
    assert_close(found["online/policy/output/bias"], [-3 * 0.75 - 0.25, 3 * 0.75 + 0.25])


def test_the_entropy_bonus_lowers_the_loss():
    loss = policy("none", {"agent.entropy_bonus": 0.1}).loss(**{**STEPS, "discounted_return": [0, 0]})
    assert_close(loss.loss, [0.1 * (0.25 * log(0.25) + 0.75 * log(0.75))] * 2)


def test_a_forced_action_teaches_nothing():
    loss, found = loss_and_gradients(policy("none"), **STEPS, action_mask=[[1, 0], [0, 1]])
    assert_close(loss, [0, 0])
    assert_close(found["online/policy/output/bias"], [0, 0])


def test_continuous_actions_are_scored_as_drawn():
    settings = {"agent.baseline": "none", "agent.entropy_bonus": 0.1}
    heads = LinearHeads(
        "reinforce", settings, CONTINUOUS, 1, {"policy/output/bias": 1, "log_deviation": log(2)}
    )
    loss, found = loss_and_gradients(heads, features=[[1]], action=[[5.0]], discounted_return=[3])
    assert_close(loss, [3 * (2 + 0.5 * log(8 * pi)) - 0.1 * 0.5 * log(8 * pi * e)])
    assert_close(found["online/policy/output/bias"], [-3 * 4 / 2**2])
    assert_close(found["online/log_deviation"], [-3 * (2**2 - 1) - 0.1])
    drawn = heads.run(heads.online.act(tf.ones([4000, 1]), None, tf.constant([0, 0], tf.int64))["action"])
    assert_close([drawn.mean(), drawn.std()], [1, 2], 0.05)


def test_actions_are_drawn_by_their_probabilities_within_the_mask():
    heads, seed = policy("none"), tf.constant([0, 0], tf.int64)
    free = heads.run(heads.online.act(tf.ones([4000, 1]), None, seed))
    assert free["action"].mean() == pytest.approx(0.75, abs=0.025)
    assert_close(free["probabilities"][0], [0.25, 0.75])
    assert not heads.run(heads.online.act(tf.ones([100, 1]), floats([[1, 0]] * 100), seed)["action"]).any()


@pytest.fixture
def learn(tmp_path, monkeypatch):
    """Trains, and gives each round's batch with the observations acted on since the round before."""

    def train(settings, **task):
        played, rounds, next_round = [], [], EpisodicContents.next_round

        def record(*arguments):
            rounds.append((next_round(*arguments), list(played)))
            played.clear()
            return dict(rounds[-1][0])

        monkeypatch.setattr(EpisodicContents, "next_round", record)
        # Left unset, each of these is found by a probe, whose steps would be recorded too.
        settings = {"env.single_instance": False, "agent.discount": 0.99, **settings}
        config = tiny(None, "reinforce", {"train.env_steps": 60, "train.collect_steps": 10, **settings})
        rle.Experiment(config, tmp_path, env_fn=lambda: Counter(played=played, **task)).train()
        return rounds

    return train


def test_integer_rewards_give_fractional_returns(learn):
    batch, _ = learn({"agent.discount": 0.5}, length=3, reward=1)[0]
    assert batch["return"][batch["valid"]].tolist() == [1.75, 1.5, 1] * 4


@pytest.mark.parametrize("core, envs", [("none", 1), ("none", 3), ("gru", 2)])
def test_each_step_is_learned_from_once_in_the_round_after_it(learn, core, envs):
    rounds = learn({"network.core": core, "env.num_envs": envs, "replay.burn_in": 0}, length=3)
    assert len(rounds) >= 3
    for batch, played in rounds:
        assert sorted(batch["observation"][..., 0][batch["valid"]]) == sorted(played)


@pytest.mark.parametrize("baseline", ["none", "standardize", "value"])
def test_one_step_episodes_without_reward_leave_the_weights_finite(learn, tmp_path, baseline):
    settings = {"agent.baseline": baseline, "train.collect_steps": 1, "train.env_steps": 4}
    assert len(learn(settings, length=1, reward=0)) == 4
    assert all(np.isfinite(value).all() for value in checkpoint_values(tmp_path).values())


def test_episodes_that_together_outgrow_replay_are_learned_whole(learn):
    settings = {"env.num_envs": 16, "replay.capacity": 200, "train.env_steps": 1400}
    rounds = learn(settings, length=40)
    assert len(rounds) == 2
    for batch, played in rounds:
        assert sorted(batch["observation"][..., 0][batch["valid"]]) == sorted(played) and len(played) == 640
