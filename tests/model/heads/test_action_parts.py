"""Several choices in one action, and choices beside numbers, against values worked by hand."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rl_estimator.specs import BoxActions, DiscreteActions, NestedActions
from rl_estimator.system.compat import tf
from tests.model.heads.linear import LinearHeads, discrete, floats, rows

WIDE = DiscreteActions((2, 3, 1000), (0, 0, 0), (3,))
MIXED = NestedActions((discrete(2), BoxActions((-1.0,), (1.0,), (1,))))
ONE_STEP = {"agent.dueling": False, "network.layer_norm": False}


def utilities(first, second, last):
    """The third dimension has one choice that is worth anything: number 7."""
    return np.concatenate([first, second, np.eye(1000)[7] * last])


def wide_dqn(online, target=None, **settings):
    weights = [{"q/output/bias": values} for values in (online, online if target is None else target)]
    return LinearHeads("dqn", {**ONE_STEP, **settings}, WIDE, 1, *weights)


def test_each_dimension_takes_its_best_allowed_choice():
    heads = wide_dqn(utilities([10, 20], [1, 3, 2], 5))
    free = heads.run(heads.online.act(floats([[0]]), None))
    assert free["action"].tolist() == [[1, 1, 7]]
    assert_allclose(free["q_values"][0, :6], [18, 28, 26, 28, 27, 23])
    mask = np.ones((1, 1005))
    mask[0, 3] = 0
    masked = heads.run(heads.online.act(floats([[0]]), floats(mask)))
    assert masked["action"].tolist() == [[1, 2, 7]]
    assert_allclose(masked["q_values"][0, :2], [17, 27])


def test_the_target_sums_what_the_target_network_gives_the_online_choices():
    heads = wide_dqn(utilities([10, 20], [1, 3, 2], 5), utilities([9, 4], [8, 2, 0], 1))
    features = {name: [[0]] for name in ("features", "next_features", "target_next_features")}
    found = heads.loss(action=[[0, 2, 3]], reward=[1.0], discount=[0.5], **features)
    assert_allclose(found.value, [10 + 2 + 0])
    assert_allclose(found.error, [12 - (1 + 0.5 * (4 + 2 + 1))])


def test_dueling_centres_each_dimension_on_its_own():
    heads = wide_dqn([100, *utilities([10, 20], [1, 3, 2], 1000)], **{"agent.dueling": True})
    assert_allclose(heads.run(heads.online.act(floats([[0]]), None))["q_values"].max(), 100 + 5 + 1 + 999)


def discrete_sac(**settings):
    """It chooses with probabilities 1/4 and 3/4, between actions that are worth 2 and 6."""
    weights = {
        "actor/output/bias": [0, math.log(3)],
        "actor/log_discrete_temperature": math.log(0.5),
        "critic_0/output/bias": [4, -2, 2],
    }
    return LinearHeads("sac", {"agent.twin_critics": False, **settings}, discrete(2), 1, weights)


ENTROPY = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
FEATURES = {name: [[0]] for name in ("features", "next_features", "target_next_features")}


def test_discrete_sac_averages_over_its_next_choices_exactly():
    heads = discrete_sac()
    free = heads.loss(action=[0], reward=[1.0], discount=[0.5], **FEATURES)
    assert_allclose(free.error, [1 + 0.5 * (5 + 0.5 * ENTROPY) - 2], rtol=1e-6)
    forced = heads.loss(action=[1], reward=[1.0], discount=[0.5], next_action_mask=[[1, 0]], **FEATURES)
    assert_allclose(forced.error, [6 - (1 + 0.5 * 2)], rtol=1e-6)


def test_discrete_sac_takes_the_lower_critic_for_each_action_before_the_mean():
    weights = {
        "critic_0/output/bias": [5, -5, 5],
        "critic_1/output/bias": [5, 5, -5],
        "actor/log_discrete_temperature": -50,
    }
    heads = LinearHeads("sac", {"agent.twin_critics": True}, discrete(2), 1, weights)
    # The critics give (0, 10) and (10, 0), so the target is 0, and their errors on action 0 are 0 and 10.
    assert_allclose(heads.loss(action=[0], reward=[0.0], discount=[1.0], **FEATURES).loss, [50])
    loss = heads.run(heads.online.actor_loss(rows([0], features=[[0]]), heads.target))
    assert_allclose(loss, [-50 * 0.75 * math.log(2)], rtol=1e-5)  # The temperature's loss alone.


@pytest.mark.parametrize("rescaling", [False, True])
def test_over_several_dimensions_that_mean_and_its_gradient_are_those_of_all_combinations(rescaling):
    random, count = np.random.default_rng(0), 40_000
    actions = NestedActions((DiscreteActions((2, 3), (0, 0), (2,)), BoxActions((-1.0,), (1.0,), (1,))))
    weights = {f"critic_{i}/output/bias": random.normal(size=6) for i in range(2)}
    weights.update({f"critic_{i}/output/kernel": random.normal(size=(2, 6)) for i in range(2)})
    weights["actor/output/bias"] = [*random.normal(size=5), 0, 0]
    settings = {"agent.twin_critics": True, "agent.value_rescaling": rescaling}
    heads = LinearHeads("sac", settings, actions, 1, weights)
    head, features = heads.online, floats(np.zeros((count, 1)))
    noise = {"choices": random.normal(size=(count, 5, 2))}
    draw = head._draw(features, None, features)
    found = tf.reduce_mean(head._value(head.critics, features, draw, rows([0], noise, features=[[0]])))
    first, second = tf.nn.softmax(draw.logits[0, :2]), tf.nn.softmax(draw.logits[0, 2:])
    exact = sum(
        first[i] * second[j] * head.critics.lowest(features[:1], draw.continuous[:1], floats([taken]))[0]
        for i in range(2)
        for j in range(3)
        for taken in [[*np.eye(2)[i], *np.eye(3)[j]]]
    )
    assert_allclose(*heads.run([found, exact]), atol=0.02)
    assert_allclose(*(heads.gradients(x)["online/actor/output/bias"] for x in (found, exact)), atol=0.02)


def test_the_discrete_temperature_follows_a_share_of_the_entropy_that_the_mask_allows():
    heads, name = discrete_sac(), "online/actor/log_discrete_temperature"
    free = heads.online.actor_loss(rows([0], features=[[0]]), heads.target)
    assert_allclose(heads.gradients(free)[name], ENTROPY - 0.25 * math.log(2), rtol=1e-5)
    forced = heads.online.actor_loss(rows([0], features=[[0]], action_mask=[[0, 1]]), heads.target)
    assert_allclose(heads.gradients(forced)[name], 0, atol=1e-7)


def test_a_mixed_critic_gives_each_choice_its_own_slope_in_the_numbers():
    weights = {"critic_0/output/kernel": [[0, 0, 0], [0, 4, -4]], "critic_0/output/bias": [10, 0, 0]}
    heads = LinearHeads("sac", {"agent.twin_critics": False}, MIXED, 1, weights)
    features = {name: [[0], [0]] for name in FEATURES}
    found = heads.loss(
        action=[[0, 0.5], [1, 0.5]],
        reward=[0, 0],
        discount=[0, 0],
        noise={"next_action": [[0], [0]]},
        **features,
    )
    assert_allclose(found.value, [12, 8])


def test_reinforce_multiplies_the_chances_of_a_choice_and_a_number():
    weights = {"policy/output/bias": [0, math.log(3), 0.25], "log_deviation": math.log(0.5)}
    heads = LinearHeads("reinforce", {"agent.baseline": "none"}, MIXED, 1, weights)
    found = heads.loss(action=[[1, 0.75]], features=[[0]], discounted_return=[2])
    density = math.exp(-0.5) / (0.5 * math.sqrt(2 * math.pi))
    assert_allclose(found.loss, [-2 * math.log(0.75 * density)], rtol=1e-5)


def test_sampled_choices_follow_their_chances_and_not_each_other():
    bias = np.concatenate([np.log([1, 3]), np.log([1, 1, 2]), np.zeros(1000)])
    heads = LinearHeads("reinforce", {"agent.baseline": "none"}, WIDE, 1, {"policy/output/bias": bias})
    drawn = heads.run(heads.online.act(tf.zeros([4000, 1]), None, tf.constant([3, 0], tf.int64)))["action"]
    shares = np.bincount(3 * drawn[:, 0] + drawn[:, 1]) / 4000
    assert_allclose(shares, np.outer([0.25, 0.75], [0.25, 0.25, 0.5]).ravel(), atol=0.025)
