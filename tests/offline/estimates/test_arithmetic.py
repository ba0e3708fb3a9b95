"""The least-squares fit against exact values, and the intervals and the doubly robust weights by hand."""

import numpy as np
import pytest

from rl_estimator.offline.estimates import least_squares, many_steps, valuation
from rl_estimator.offline.estimates.least_squares import Pair
from rl_estimator.offline.estimates.valuation import Valuation
from rl_estimator.offline.log import Log

STATES, LENGTH, DISCOUNT = 4, 8, 0.9
MOVES = np.random.default_rng(0).dirichlet(np.ones(STATES), (STATES, 2))
PAY = np.arange(2 * STATES).reshape(STATES, 2) % 3 * 5.0
ENDS = 0.3  # The chance that action 1 ends the episode.
POLICY = np.array([0, 1, 0, 0])


def true_value(length=LENGTH):
    values, states = np.zeros(STATES), np.arange(STATES)
    for _ in range(length):
        values = PAY[states, POLICY] + DISCOUNT * (1 - ENDS * POLICY) * (MOVES[states, POLICY] @ values)
    return values[0]


def logged(seed, episodes, choose, watch=lambda _: LENGTH):
    random, rows, bounds, terminated = np.random.default_rng(seed), [], [0], []
    for _ in range(episodes):
        state, has_ended, length = 0, False, watch(random)
        for age in range(length + 1):
            action = choose(state, random)
            rows.append((state, action, (PAY[state, action] + random.normal()) * (age < length)))
            has_ended = age < length and random.random() < ENDS * action
            if has_ended:
                break
            state = random.choice(STATES, p=MOVES[state, action])
        bounds.append(len(rows))
        terminated.append(has_ended)
    states, actions, rewards = map(np.array, zip(*rows))
    log = Log(None, {}, actions, rewards, np.array(bounds), np.array(terminated))
    codes = np.eye(2 * STATES)
    codes[:, 0] = 1
    return log, Pair(codes[2 * states + actions], codes[2 * states + POLICY[states]])


def estimates(log, features):
    fit = least_squares.fit(log, features, DISCOUNT)
    return fit, fit.returns


@pytest.mark.long
def test_the_interval_covers_the_true_value_about_as_often_as_it_says():
    samples = [estimates(*logged(seed, 150, lambda _, random: random.integers(2)))[1] for seed in range(60)]
    misses = [(each.mean() - true_value()) / (each.std() / 150**0.5) for each in samples]
    assert abs(np.mean(misses)) < 0.4 and 0.7 < np.std(misses) < 1.3


def test_the_estimate_is_the_rewards_under_the_fits_weights():
    log, features = logged(0, 100, lambda _, random: random.integers(2))
    fit, each = estimates(log, features)
    assert each.mean() == pytest.approx(fit.weights @ log.rewards / 100, rel=0.01)


def test_episodes_that_are_cut_at_random_count_for_as_long_as_they_were_watched():
    log, features = logged(
        0, 1500, lambda _, random: random.integers(2), lambda random: random.choice([2, LENGTH])
    )
    np.testing.assert_allclose(least_squares.watched_shares(log), [1, 1] + [0.5] * 6, atol=0.04)
    each = estimates(log, features)[1]
    assert each.mean() == pytest.approx((true_value(2) + true_value()) / 2, abs=3 * each.std() / 1500**0.5)
    assert true_value() - each.mean() > 0.4


def test_episodes_that_the_clock_ends_count_in_full_though_no_feature_tells_the_time():
    actions = np.random.default_rng(0).integers(2, size=1500)
    log = Log(None, {}, actions, 1.0 + actions, np.arange(0, 1501, 5), np.ones(300, bool))
    features = Pair(np.column_stack([np.ones(1500), actions]), np.ones((1500, 2)))
    for emphasis in (None, actions + 0.05):
        assert least_squares.fit(log, features, 1.0, emphasis).returns.mean() == pytest.approx(10, rel=0.02)


def test_the_policy_that_made_the_log_gains_nothing_in_any_episode():
    log, features = logged(0, 50, lambda state, _: POLICY[state])
    np.testing.assert_allclose(estimates(log, features)[1], log.returns(DISCOUNT), atol=1e-4)


def test_doubly_robust_weights_by_hand():
    chances = np.array([0.5, 0.25, 0.25, 0.5, 0.5])
    log = Log(None, {}, None, np.zeros(5), np.array([0, 2, 4, 5]), np.ones(3, bool), chances)
    weights = many_steps.weights_by_probability(log, np.array([True, True, True, False, True]))
    # The ratios are 2 and 8; 4 and 0; and 2, which the last episode keeps once it has ended.
    np.testing.assert_allclose(weights, 3 * np.array([2 / 8, 8 / 10, 4 / 8, 0, 2 / 8]))


def test_an_interval_joins_the_samples_luck_with_the_error_of_the_fit():
    steady = Valuation(np.full(100, 5.0))
    assert steady.interval() == [5, 5]
    unsure = steady._replace(refits=np.array([3, -3, 3]) / 3.18, shared_error=4, slack=1)
    assert unsure.interval() == pytest.approx([-1, 11])
    assert unsure.minus(unsure._replace(slack=0)).interval() == pytest.approx([-1, 1])
    assert unsure.minus(Valuation(doubts=("a reason",))).interval() is None


def test_a_hundred_rows_without_a_rare_reward_do_not_rule_it_out():
    stakes = np.where(np.arange(1000) < 100, 10.0, 0)
    assert Valuation(np.zeros(1000), stakes=stakes).interval()[1] == pytest.approx(3 / 100, rel=0.1)


@pytest.mark.parametrize(
    "ratios, share, reason",
    [
        ([4, 0, 0, 0], 0, None),
        ([1, 0], 0.5, "leaves what the log covers"),
        ([10, 0], 0, "do not fit the log"),
    ],
)
def test_probability_ratios_show_what_the_logger_never_does(ratios, share, reason):
    found, doubts = valuation.missing_share(np.tile(ratios, 500))
    assert found == share and [reason in doubt for doubt in doubts] == [True] * bool(reason)
