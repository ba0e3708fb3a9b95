"""The kernel is the identity, so a row's features are its outputs."""

from math import log

import numpy as np
import pytest

from rl_estimator.specs import DiscreteActions
from rl_estimator.system.compat import tf
from tests.model.heads.linear import LinearHeads, discrete, floats, rows
from tests.model.ops.tensors import assert_close

PLAIN = {"agent.double_q": False, "agent.loss": "squared", "agent.dueling": False}
STEP = dict(
    features=[[1, 2, 3]],
    action=[1],
    reward=[1],
    discount=[0.5],
    next_features=[[9, 0, 1]],
    target_next_features=[[4, 0, 8]],
)


def q_heads(settings, actions=3, outputs=3, **weights):
    weights = {f"q/output/{name}": value for name, value in {"kernel": np.eye(outputs), **weights}.items()}
    return LinearHeads("dqn", {**PLAIN, **settings}, discrete(actions), outputs, weights)


@pytest.mark.parametrize(
    "settings, error, loss",
    [
        ({}, 3, 4.5),  # 1 + 0.5 * 8 - 2
        ({"agent.loss": "huber"}, 3, 2.5),
        ({"agent.double_q": True}, 1, 0.5),  # The online network picks the first action, worth 4.
    ],
)
def test_scalar_loss(settings, error, loss):
    assert_close(q_heads(settings).loss(**STEP), [[loss], [error], [2]])


def test_only_the_action_taken_is_trained():
    heads = q_heads({"agent.double_q": True})
    found = heads.gradients(heads.online.loss(rows(**STEP), heads.target).loss)
    assert set(found) == {"online/q/output/kernel", "online/q/output/bias"}
    assert_close(found["online/q/output/bias"], [0, -1, 0])


@pytest.mark.parametrize("double_q", [False, True])
def test_the_target_ignores_a_forbidden_action(double_q):
    values = [[2, 1, 0]]
    loss = q_heads({"agent.double_q": double_q}).loss(
        features=[[0, 0, 0]],
        action=[1],
        reward=[0],
        discount=[0.9],
        next_features=values,
        target_next_features=values,
        next_action_mask=[[0, 1, 1]],
    )
    assert_close(loss.error, [0.9])


@pytest.mark.parametrize("distribution", ["none", "c51", "quantile"])
@pytest.mark.parametrize("munchausen", [False, True])
def test_a_terminal_step_may_forbid_every_action(distribution, munchausen):
    settings = {"agent.distribution": distribution, "agent.atoms": 2, "agent.munchausen": munchausen}
    width = 3 if distribution == "none" else 6
    heads, features = q_heads(settings, outputs=width), [list(range(width))]
    step = dict(action=[1], reward=[1], discount=[0], action_mask=[[0, 1, 1]])
    step.update(features=features, target_features=features, target_next_features=features)
    loss = heads.online.loss(rows(**step, next_action_mask=[[0, 0, 0]]), heads.target).loss
    assert_close(heads.run(loss), heads.loss(**step, next_action_mask=[[1, 1, 1]]).loss)
    assert all(np.isfinite(gradient).all() for gradient in heads.gradients(loss).values())


def test_acting_is_masked():
    heads = q_heads({})
    outputs = heads.run(heads.online.act(floats([[2, 1, 0]] * 2), floats([[1, 1, 1], [0, 1, 1]])))
    assert outputs["action"].tolist() == [0, 1]
    assert_close(outputs["q_values"], [[2, 1, 0]] * 2)


def test_dueling_centres_the_advantages():
    heads = q_heads({"agent.dueling": True}, outputs=4)
    assert_close(heads.run(heads.online.act(floats([[10, 1, 2, 6]]), None)["q_values"]), [[8, 9, 13]])


def test_dueling_centres_each_quantile():
    settings = {"agent.dueling": True, "agent.distribution": "quantile", "agent.atoms": 2}
    heads = q_heads(settings, actions=2, outputs=6)
    outputs = heads.online.outputs(floats([[10, 20, 1, 0, 3, 8]]), None)
    assert_close(heads.run(outputs), [[[9, 16], [11, 24]]])


def test_value_rescaling_bootstraps_from_true_values():
    # The outputs stand for 3 now and 8 next, so the target is h(11 + 0.5 * 8) = 3.015.
    loss = q_heads({"agent.value_rescaling": True}).loss(
        features=[[0, 1.003, 0]],
        action=[1],
        reward=[11],
        discount=[0.5],
        target_next_features=[[2.008, 0, 0]],
    )
    assert_close(loss, [[2.012**2 / 2], [2.012], [3]])


def test_c51_bootstraps_from_the_action_with_the_best_mean():
    settings = {"agent.distribution": "c51", "agent.atoms": 2, "agent.value_min": 0, "agent.value_max": 4}
    # The next means are 2 and 3. Halved, the second's atoms put (1/4 + 3/8, 3/8) on (0, 4).
    loss = q_heads(settings, actions=2, outputs=4).loss(
        features=[[log(3), 0, 0, 0]],
        action=[0],
        reward=[0],
        discount=[0.5],
        target_next_features=[[9, 9, 0, log(3)]],
    )
    cross_entropy = -0.625 * log(0.75) - 0.375 * log(0.25)
    assert_close(loss, [[cross_entropy], [0.625 * log(0.625 / 0.75) + 0.375 * log(0.375 / 0.25)], [1]])


def test_quantiles_bootstrap_from_the_action_with_the_best_mean():
    loss = q_heads({"agent.distribution": "quantile", "agent.atoms": 2}, actions=2, outputs=4).loss(
        features=[[7, 7, 0, 1]], action=[1], reward=[1], discount=[0.5], target_next_features=[[-9, 9, -1, 4]]
    )
    assert_close(loss, [[0.90625], [0.90625 / 2], [0.5]])  # As worked in test_losses.py.


def test_the_munchausen_target_is_a_soft_maximum_with_a_bonus():
    settings = {"agent.munchausen": True, "agent.munchausen_scale": 0.9, "agent.munchausen_temperature": 0.5}
    loss = q_heads(settings).loss(
        features=[[0, 0, 0]],
        action=[0],
        reward=[1],
        discount=[0.8],
        target_features=[[0, 0.5 * log(3), 50]],
        action_mask=[[1, 1, 0]],
        target_next_features=[[50, 1, 2]],
        next_action_mask=[[0, 1, 1]],
    )
    assert_close(loss.error, [1 + 0.9 * 0.5 * log(0.25) + 0.8 * 0.5 * np.logaddexp(2, 4)])


def noisy_heads():
    settings = {"exploration.kind": "noisy_net"}
    return q_heads(settings, actions=2, outputs=2, kernel_deviation=0.5, bias_deviation=0.1)


def test_noisy_layers_use_factorised_noise():
    # sign(x) sqrt|x| makes (2, -1) for the inputs and (3, -0.5) for the outputs; (1, 1) . (2, -1) is 1.
    heads = noisy_heads()
    outputs = heads.online.outputs(floats([[1, 1]]), floats([4, -1, 9, -0.25]))
    assert_close(heads.run(outputs), [[1 + 0.6 * 3, 1 - 0.6 * 0.5]])


def test_the_target_has_noise_of_its_own_and_evaluation_has_none():
    step = dict(features=[[1, 1]], action=[0], reward=[0], discount=[1], target_next_features=[[1, 1]])
    heads, noise = noisy_heads(), {"taken": [4, -1, 9, -0.25], "following": [4, -1, 0, 1]}
    assert_close(heads.loss(**step, noise=noise).error, [2.8 - 1.6])
    assert_close(heads.loss(**step, noise=noise, training=False).error, [0])


def test_noisy_layers_act_with_noise_only_when_given_a_seed():
    heads = noisy_heads()
    seeds = [None, *(tf.constant([seed, 0], tf.int64) for seed in (1, 1, 2))]
    greedy, first, again, other = heads.run(
        [heads.online.act(floats([[1, 1]]), None, seed)["q_values"] for seed in seeds]
    )
    assert_close(greedy, [[1, 1]])
    assert (first == again).all() and (first != other).all() and (first != greedy).all()


def test_a_factored_value_is_the_sum_of_a_utility_for_each_dimension():
    actions = DiscreteActions((2, 3), (0, 0), (2,))
    heads = LinearHeads("dqn", {**PLAIN, "agent.factored": True}, actions, 5, {"q/output/kernel": np.eye(5)})
    found = heads.run(heads.online.act(floats([[10, 20, 1, 3, 2]]), None))
    assert_close(found["q_values"], [[11, 13, 12, 21, 23, 22]])
    assert actions.to_env(found["action"][0]).tolist() == [1, 1]
