"""The least-squares fit against exact values, and the doubly robust weights by hand."""

import numpy as np
import pytest

from rl_estimator.offline.estimates import estimate, least_squares
from rl_estimator.offline.estimates.fitted_q import horizon_shares
from rl_estimator.offline.estimates.least_squares import Pair
from rl_estimator.offline.log import Log

STATES, LENGTH, DISCOUNT = 4, 8, 0.9
MOVES = np.random.default_rng(0).dirichlet(np.ones(STATES), (STATES, 2))
PAY = np.arange(2 * STATES).reshape(STATES, 2) % 3 * 5.0
ENDS = 0.3  # The chance that action 1 ends the episode.
POLICY = np.array([0, 1, 0, 0])


def true_value():
    values, states = np.zeros(STATES), np.arange(STATES)
    for _ in range(LENGTH):
        values = PAY[states, POLICY] + DISCOUNT * (1 - ENDS * POLICY) * (MOVES[states, POLICY] @ values)
    return values[0]


def logged(seed, episodes, choose):
    random, rows, bounds, terminated = np.random.default_rng(seed), [], [0], []
    for _ in range(episodes):
        state, has_ended = 0, False
        for age in range(LENGTH + 1):
            action = choose(state, random)
            rows.append((state, action, (PAY[state, action] + random.normal()) * (age < LENGTH)))
            has_ended = age < LENGTH and random.random() < ENDS * action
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
    errors = estimate.errors_of(log, *fit.values, DISCOUNT)
    return fit, estimate.corrected_returns(log, fit.values.own, fit.direct * errors + fit.influence)


@pytest.mark.long
def test_the_interval_covers_the_true_value_about_as_often_as_it_says():
    samples = [estimates(*logged(seed, 150, lambda _, random: random.integers(2)))[1] for seed in range(60)]
    misses = [(each.mean() - true_value()) / (each.std() / 150**0.5) for each in samples]
    assert abs(np.mean(misses)) < 0.4 and 0.7 < np.std(misses) < 1.3


def test_the_estimate_is_the_rewards_under_the_fits_weights():
    log, features = logged(0, 100, lambda _, random: random.integers(2))
    fit, each = estimates(log, features)
    assert each.mean() == pytest.approx(fit.weights @ log.rewards / 100, rel=0.01)


def test_a_policy_at_the_logs_edge_is_valued_by_the_steps_near_it():
    doses = np.linspace(0, 1, 2001)
    log = Log(None, {}, doses, doses**4, np.arange(len(doses) + 1), np.ones(len(doses), bool))
    features = Pair(*(np.vander(x, 3, increasing=True) for x in (doses, np.full_like(doses, 0.97))))
    true, plain = 0.97**4, np.polyval(np.polyfit(doses, doses**4, 2), 0.97)
    assert true - plain > 0.06
    assert estimates(log, features)[1].mean() == pytest.approx(true, abs=0.03)


def test_the_policy_that_made_the_log_gains_nothing_in_any_episode():
    log, features = logged(0, 50, lambda state, _: POLICY[state])
    np.testing.assert_allclose(estimates(log, features)[1], log.returns(DISCOUNT), atol=1e-6)


def test_doubly_robust_weights_by_hand():
    chances = np.array([0.5, 0.25, 0.25, 0.5, 0.5])
    log = Log(None, {}, None, np.zeros(5), np.array([0, 2, 4, 5]), np.ones(3, bool), chances)
    weights = estimate.weights_by_probability(log, np.array([True, True, True, False, True]))
    # The ratios are 2 and 8; 4 and 0; and 2, which the last episode keeps once it has ended.
    np.testing.assert_allclose(weights, 3 * np.array([2 / 8, 8 / 10, 4 / 8, 0, 2 / 8]))


def episodes_of(rewards, terminated):
    bounds = np.cumsum([0, *map(len, rewards)])
    return Log(None, {}, np.zeros(bounds[-1]), np.concatenate(rewards), bounds, np.array(terminated))


@pytest.mark.parametrize("growth, is_exact", [(1, True), (2, False)])
def test_a_fit_whose_values_run_away_says_so(growth, is_exact):
    log = episodes_of([np.ones(21)] * 10, [False] * 10)
    sign = np.repeat([1.0, -1.0] * 5, 21)
    features = Pair(*(np.column_stack([np.ones(210), factor * sign]) for factor in (1, growth)))
    assert least_squares.fit(log, features, DISCOUNT).is_exact == is_exact


@pytest.mark.parametrize(
    "terminated, estimated, kept",
    [(False, [9, 11], 3), (False, [1, 3], 2), (False, [0, 0], 1.5), (True, [0, 0], 1)],
)
def test_an_estimate_stays_within_what_the_rewards_allow(terminated, estimated, kept):
    """Two steps at discount 0.5 count 1.5 times. Only an ending lets a policy take fewer."""
    log = episodes_of([[1.0, 2.0, 0.0], [2.0, 1.0] + [0.0] * (not terminated)], [False, terminated])
    found = estimate.within_reach(log, np.array(estimated, float), 0.5)
    assert found.mean() == kept and np.ptp(found) == np.ptp(estimated)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_the_critics_horizons_are_mixed_so_that_a_steady_reward_is_exact(discount):
    steps_left, shown = np.arange(129), 2.0 ** np.arange(8)
    expected = [sum(discount**step for step in range(steps)) for steps in steps_left]
    found = horizon_shares(steps_left, discount) @ estimate.span_of(shown, discount)
    np.testing.assert_allclose(found, expected, atol=1e-4)
