"""The fits that choose: their gradients, weights and folds."""

import numpy as np
import pytest

from rl_estimator.offline.choosing.folds import folds_of_rows, split
from rl_estimator.offline.choosing.networks import Features, Network, Recipe
from rl_estimator.offline.choosing.values import inverse_probabilities, link_for
from rl_estimator.offline.log import Log


def single_steps(actions, rewards, probabilities=None):
    count = len(actions)
    return Log(
        None,
        {},
        np.array(actions),
        np.float32(rewards),
        np.arange(count + 1),
        np.ones(count, bool),
        probabilities,
    )


@pytest.mark.parametrize("hidden, is_dueling", [((), True), ((4, 3), True), ((4,), False)])
def test_the_gradients_are_those_of_finite_differences(hidden, is_dueling):
    random, rows = np.random.default_rng(0), np.arange(6)
    features = Features(random.normal(size=(6, 2)), random.integers(3, size=(6, 1)), 3)
    network = Network(features, 2, Recipe(hidden, 0, 0, 1, 6, 0.1), is_dueling, random.normal(size=(6, 2)))
    weights, upstream = network._weights, random.normal(size=(6, 2))
    weights[:] = random.normal(size=len(weights))
    found = np.zeros_like(weights)
    network._backward(rows, network._forward(rows)[0], upstream, network._views(found))
    for index, weight in enumerate(weights.copy()):
        sums = []
        for step in (1e-3, -1e-3, 0):
            weights[index] = weight + step
            sums.append(np.sum(upstream * network(rows)))
        assert found[index] == pytest.approx((sums[0] - sums[1]) / 2e-3, rel=0.01, abs=0.01)


def test_unlikely_rows_count_for_more_but_none_for_too_much():
    log = single_steps([0, 0, 0, 0, 1], np.zeros(5), np.array([0.5, 0.5, 0.8, 0.25, 0.01]))
    np.testing.assert_allclose(inverse_probabilities(log), [2, 2, 1.25, 5 / 4**0.5, 5], rtol=1e-6)


def test_under_a_strong_linear_penalty_a_network_learns_only_what_the_actions_share():
    x = np.linspace(-2, 2, 200, dtype=np.float32)[:, None]
    features, rows = Features(x, np.zeros((200, 0), np.int64), 0), np.arange(200)
    shared, advantages = np.abs(x) - 1, np.cos(2 * x) * np.float32([0.3, -0.3])
    for penalty, wanted in [(100, shared + 0 * advantages), (0, shared + advantages)]:
        network = Network(features, 2, Recipe((32,), penalty, 1e-4, 1000, 50, 0.01), True, 0 * x)
        network.fit(rows, lambda outputs, own: outputs - (shared + advantages)[own], 0)
        assert np.abs(network(rows) - wanted).mean() < 0.06


def test_rewards_of_0_or_1_get_a_logistic_regression():
    link = link_for(single_steps([0] * 10, [1] + [0] * 9), 0.99)
    assert link == pytest.approx((0, 0.1, 1, 0.3)) and link.logit(0) == pytest.approx(np.log(1 / 9))


@pytest.mark.parametrize("cycle", [2, 5, 7])
def test_folds_and_held_out_episodes_follow_no_cycle_of_the_log(cycle):
    log = single_steps(np.arange(7000) % cycle, np.arange(7000))
    counts = np.bincount(folds_of_rows(log, 5) * cycle + log.actions)
    np.testing.assert_allclose(counts, 1400 / cycle, rtol=0.03)
    kept, held_out = split(log, 0.2)
    assert sorted([*kept.rewards, *held_out.rewards]) == list(range(7000)) and abs(held_out.steps - 1400) < 3
