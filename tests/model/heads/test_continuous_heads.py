"""One feature f and one action a. A critic's kernel is (weight of f, weight of a)."""

from math import atanh, log, pi, tanh

import numpy as np
import pytest

from rl_estimator.system.compat import tf
from tests.model.heads.linear import CONTINUOUS, LinearHeads, floats, rows
from tests.model.ops.tensors import assert_close

STEP = dict(
    features=[[1]],
    action=[[0.5]],
    reward=[1],
    discount=[0.5],
    next_features=[[2]],
    target_next_features=[[4]],
)
SQUARED = {"agent.loss": "squared"}


def critics(*kernels):
    return {f"critic_{i}/output/kernel": np.reshape(kernel, (2, 1)) for i, kernel in enumerate(kernels)}


def ddpg(settings=None):
    online = {"actor/output/bias": atanh(0.5), **critics((1, 2))}
    target = {"actor/output/kernel": atanh(0.75) / 4, **critics((1, 4))}
    settings = {**SQUARED, "agent.twin_critics": False, "agent.target_noise": 0, **(settings or {})}
    return LinearHeads("ddpg", settings, CONTINUOUS, 1, online, target)


def td3():
    online = {"actor/output/bias": atanh(0.5), **critics((1, 2), (0, -2))}
    target = {"actor/output/bias": atanh(0.75), **critics((1, 4), (1.5, 0))}
    settings = {**SQUARED, "agent.target_noise": 0.2, "agent.target_noise_clip": 0.5}
    return LinearHeads("td3", settings, CONTINUOUS, 1, online, target)


def sac(settings=None):
    """The online policy has mean f / 4 and deviation 2, at temperature 0.5."""
    actor = {"actor/output/kernel": [[0.25, 0]], "actor/output/bias": [0, log(2)]}
    online = {**actor, "actor/log_temperature": log(0.5), **critics((1, 2), (3, 0))}
    return LinearHeads("sac", {**SQUARED, **(settings or {})}, CONTINUOUS, 1, online, critics((1, 4), (9, 0)))


def sac_log_density(noise, raw):
    return -(noise**2) / 2 - log(2) - log(2 * pi) / 2 - log(1 - tanh(raw) ** 2)


def test_ddpg_bootstraps_from_the_target_actor_and_critic():
    # Q is 2. The target's action is 0.75, worth 7, so the target is 4.5.
    assert_close(ddpg().loss(**STEP), [[2.5**2 / 2], [2.5], [2]])


def test_the_actor_climbs_the_first_critic():
    heads = td3()
    loss = heads.online.actor_loss(rows(**STEP), heads.target)
    assert_close(heads.run(loss), [-2])
    assert_close(heads.gradients(loss)["online/actor/output/bias"], [-2 * (1 - 0.5**2)])


@pytest.mark.parametrize(
    "noise, next_value",
    [
        (0, 6),  # The critics say 7 and 6.
        (-2, 5.4),  # The action falls to 0.35, where the first critic is the lower.
        (-100, 5),  # The noise is clipped at 0.5.
    ],
)
def test_td3_smooths_the_action_and_takes_the_lower_critic(noise, next_value):
    errors = 1 + 0.5 * next_value - np.array([2, -1])
    assert_close(
        td3().loss(**STEP, noise={"smoothing": [[noise]]}), [[sum(errors**2) / 2], [errors.mean()], [2]]
    )


def test_the_smoothed_action_stays_within_its_bounds():
    loss = ddpg({"agent.target_noise": 0.2, "agent.target_noise_clip": 0.5}).loss(
        **STEP, noise={"smoothing": [[2]]}
    )
    assert_close(loss.error, [1 + 0.5 * (4 + 4 * 1) - 2])


def test_sac_bootstraps_from_the_online_policy_with_an_entropy_bonus():
    raw = 2 / 4 + 2 * 0.25
    next_value = 4 + 4 * tanh(raw) - 0.5 * sac_log_density(0.25, raw)
    errors = 1 + 0.5 * next_value - np.array([2, 3])
    assert_close(
        sac().loss(**STEP, noise={"next_action": [[0.25]]}), [[sum(errors**2) / 2], [errors.mean()], [2]]
    )


@pytest.mark.parametrize("setting, target_entropy", [(None, -1), (0, 0)])
def test_sac_trains_the_policy_and_the_temperature_apart(setting, target_entropy):
    heads, raw = sac({"agent.target_entropy": setting}), 0.25 + 2 * 0.25
    found = heads.gradients(heads.online.actor_loss(rows(**STEP, noise={"action": [[0.25]]}), heads.target))
    # d/draw of 0.5 log pi - (f + 2 tanh(raw)); the deviation moves raw by 2 * 0.25, and log pi by -1.
    by_raw = 0.5 * 2 * tanh(raw) - 2 * (1 - tanh(raw) ** 2)
    assert_close(found["online/actor/output/bias"], [by_raw, 0.5 * by_raw - 0.5])
    assert_close(found["online/actor/log_temperature"], -sac_log_density(0.25, raw) - target_entropy)


def test_sac_acts_on_its_mean_unless_given_a_seed():
    heads = sac()
    greedy = heads.run(heads.online.act(floats([[1]]), None))
    assert_close(greedy["action"], [[tanh(0.25)]])
    assert_close(greedy["value"], [1 + 2 * tanh(0.25)])
    drawn = heads.run(heads.online.act(tf.ones([4000, 1]), None, tf.constant([0, 0], tf.int64))["action"])
    assert_close(np.arctanh(np.percentile(drawn, [15.87, 50, 84.13])), [-1.75, 0.25, 2.25], 0.1)


@pytest.mark.parametrize("make", [ddpg, td3, sac])
def test_the_critics_loss_reaches_only_the_online_critics(make):
    heads = make()
    found = heads.gradients(
        heads.online.loss(
            rows(**STEP, noise={"next_action": [[0.25]], "smoothing": [[0.25]]}), heads.target
        ).loss
    )
    assert found and all(name.startswith("online/critic_") for name in found)
    assert all("/actor/" in variable.op.name for variable in heads.online.objectives()[1].variables)


@pytest.mark.parametrize("raw, pull", [(1.5, 0), (-12, -20 * 0.01), (12, 20 * 0.01)])
def test_a_saturated_actor_is_pulled_back_where_its_critic_cannot_reach_it(raw, pull):
    heads = LinearHeads("td3", {"agent.saturation_penalty": 0.01}, CONTINUOUS, 1, {"actor/output/bias": raw})
    found = heads.gradients(heads.online.actor_loss(rows(**STEP), heads.target))
    assert_close(found["online/actor/output/bias"], [pull])
