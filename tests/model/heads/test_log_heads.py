"""The losses of BC, CQL, FQI, TD3+BC and IQL, by hand."""

from math import atanh, exp, log, sqrt

import numpy as np
import pytest

from tests.model.heads.linear import CONTINUOUS, LinearHeads, discrete, floats, rows
from tests.model.ops.tensors import assert_close

STILL = {"features": [[0], [0]], "next_features": [[0], [0]], "target_next_features": [[0], [0]]}
STILL_ONE = {"features": [[0]], "next_features": [[0]]}


def test_cloning_is_cross_entropy_on_choices_and_squared_distance_on_numbers():
    heads = LinearHeads("bc", {}, discrete(2), 1, {"actor/output/bias": [0, log(3)]})
    given = rows([0, 1], features=[[0], [0]])
    assert_close(heads.run(heads.online.loss(given, None)).loss, [log(4), log(4 / 3)])


def test_cloning_numbers():
    heads = LinearHeads("bc", {}, CONTINUOUS, 1, {"actor/output/bias": atanh(0.5)})
    given = rows([[1.0], [-1.0]], features=[[0], [0]])
    assert_close(heads.run(heads.online.loss(given, None)).loss, [0.25, 2.25])


def test_cql_adds_a_soft_maximum_less_the_logged_actions_value():
    settings = {"agent.conservatism": 2, "agent.loss": "squared", "agent.dueling": False}
    heads = LinearHeads("cql", settings, discrete(2), 1, {"q/output/bias": [0, 0.1 * log(3)]})
    found = heads.loss(action=[0, 1], reward=[1, 0.1 * log(3)], discount=[0, 0], **STILL)
    assert_close(found.loss, [0.5 + 2 * 0.1 * log(4), 2 * 0.1 * log(4 / 3)])


@pytest.mark.parametrize("support, action, best", [(0.3, 1, 0.75), (0.4, 0, 0.5)])
def test_fqi_takes_and_looks_ahead_to_the_best_action_that_the_logger_covers(support, action, best):
    """Values lie between 0 and 1, with a slope of 1 in the logit. They are 0.5 and 0.75."""
    settings = {"agent.value_summary": [0, 0.5, 1, 0.25], "agent.support": support, "data.files": ["log.csv"]}
    settings.update({"agent.discount": 0.8, "agent.planning_discount": 0.4, "agent.linear_penalty": 2})
    weights = {"q/linear/output/bias": [log(3) / 2, 0, log(3)], "logger/linear/output/bias": [log(3), 0]}
    heads = LinearHeads("fqi", settings, discrete(2), 1, weights)
    acted = heads.run(heads.online.act(floats([[0]]), None))
    assert acted["action"] == [action]
    assert_close(acted["q_values"], [[0.5, 0.75]])
    found = heads.loss(action=[1], reward=[0.1], discount=[0.8], importance=[3], **STILL_ONE)
    wanted, penalty = 0.1 + 0.4 * best, 0.04 * 2 * (1.25 * log(3) ** 2) / 2
    entropy = -wanted * log(0.75) - (1 - wanted) * log(0.25)
    assert_close(found.loss, [3 * 0.25 * 4 * entropy + log(4) + penalty])  # The logger's model gives 0.25.


def test_td3_bc_aims_beside_the_logged_action_however_steep_the_critic_is():
    weights = {"critic_0/output/kernel": [[0], [1000]]}
    heads = LinearHeads("td3_bc", {"agent.departure": 0.75}, CONTINUOUS, 1, weights)
    given = rows([[0.1], [-0.7]], features=[[0], [0]])
    # The actor gives 0. The log lies 0.5 from that, which is 1.25 spreads of 0.4, so the aims move by 0.3.
    assert_close(heads.run(heads.online.actor_loss(given, heads.target)), [0.4**2 / 2, 0.4**2 / 2])


@pytest.mark.parametrize("departure", [0, 0.8, 1])
def test_td3_bc_comes_to_rest_as_many_spreads_from_the_log_as_its_setting_says(departure):
    mean, spread = -0.2, 0.1
    weights = {"critic_0/output/kernel": [[0], [3]], "actor/output/bias": atanh(mean + departure * spread)}
    heads = LinearHeads("td3_bc", {"agent.departure": departure}, CONTINUOUS, 1, weights)
    given = rows([[mean - spread], [mean + spread]], features=[[0], [0]])
    gradients = heads.gradients(heads.online.actor_loss(given, heads.target))
    assert abs(gradients["online/actor/output/bias"]) < 1e-6


def test_iql_takes_an_expectile_and_favours_the_better_action():
    settings = {"agent.loss": "squared", "agent.twin_critics": False, "agent.advantage_weight": 0.5}
    online = {"state_value/output/bias": 1, "critic_0/output/bias": 2}
    target = {"critic_0/output/kernel": [[0], [4]], "critic_0/output/bias": 2}
    heads = LinearHeads("iql", settings, CONTINUOUS, 1, online, target)
    given = rows([[0.5], [-0.5]], reward=[1, 4], discount=[0.5, 0], target_features=[[0], [0]], **STILL)
    # The target critic gives 4 and 0, so the advantages are 3 and -1. The critic's errors are -0.5 and 2.
    loss = heads.run(heads.online.loss(given, heads.target)).loss
    assert_close(loss, [0.25 / 2 + 0.7 * 9, 4 / 2 + 0.3 * 1])
    weights = np.array([exp(0.5 * 3 / sqrt(5)), exp(-0.5 / sqrt(5))])
    assert_close(heads.run(heads.online.actor_loss(given, heads.target)), 0.25 * weights)
