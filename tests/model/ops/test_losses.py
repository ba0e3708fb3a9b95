from math import log

import numpy as np
import pytest

from rl_estimator.model.ops import losses
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import assert_close, compute, gradients, new_session

ATOMS = np.float32([-1, 0, 1])


def test_huber_is_quadratic_within_one_and_linear_beyond():
    errors = [-3, -1, -0.5, 0, 0.5, 2]
    assert_close(compute(losses.huber, errors), [2.5, 0.5, 0.125, 0, 0.125, 1.5])
    assert_close(gradients(losses.huber, errors)[0], [-1, -1, -0.5, 0, 0.5, 1])


def test_squared_loss_is_halved_so_that_its_gradient_is_the_error():
    assert_close(compute(losses.squared, [-3, 0.5]), [4.5, 0.125])
    assert_close(gradients(losses.squared, [-3, 0.5])[0], [-3, 0.5])


def test_td_error_trains_the_value_alone():
    value, reward, discount, next_value = arguments = [1, 2], [1, -1], [0.9, 0], [10, 99]
    assert_close(compute(losses.td_error, value, reward, discount, next_value), [9, -3])
    by_value, *others = gradients(losses.td_error, *arguments)
    assert_close(by_value, [-1, -1])
    assert others == [None] * 3


def test_a_rescaled_td_error_squashes_the_whole_target():
    # The target is 3 + 0.5 * 10 = 8, and h(8) = 3 - 1 + 0.008.
    assert_close(compute(losses.td_error, [0.5], [3], [0.5], [10], True), [1.508])


@pytest.mark.parametrize("wrong", [[[1], [2]], [1, 2, 3], [1]])
@pytest.mark.parametrize("position", range(4))
def test_td_error_refuses_to_broadcast(position, wrong):
    arguments = [[1, 2]] * 4
    arguments[position] = wrong
    with pytest.raises(ValueError):
        compute(losses.td_error, *arguments)


def test_rescaling_and_its_inverse():
    assert_close(compute(losses.rescale, [-8, 0, 3, 99]), [-2.008, 0, 1.003, 9.099])
    values = [sign * 10.0**power for sign in (-1, 1) for power in range(-6, 8)]
    np.testing.assert_allclose(compute(lambda x: losses.unrescale(losses.rescale(x)), values), values, 1e-5)
    assert_close(gradients(losses.unrescale, [0])[0], [1 / 0.501])


@pytest.mark.parametrize(
    "reward, discount, target",
    [
        (0, 1, [0.2, 0.3, 0.5]),  # Every atom lands on an atom.
        (0.25, 0.5, [0.05, 0.5, 0.45]),  # They land on -0.25, 0.25 and 0.75.
        (-0.5, 0, [0.5, 0.5, 0]),  # Termination.
        (1, 1, [0, 0.2, 0.8]),  # The last lands beyond the range.
        (-50, 1, [1, 0, 0]),
    ],
)
def test_c51_projects_the_target_onto_the_atoms(reward, discount, target):
    predicted = np.array([0.25, 0.25, 0.5])
    arguments = [np.log(predicted).tolist()], [reward], [discount], [[0.2, 0.3, 0.5]], ATOMS
    cross_entropy, divergence = compute(losses.categorical_loss, *arguments)
    assert_close(cross_entropy, [-np.dot(target, np.log(predicted))])
    assert_close(divergence, [sum(t * log(t / p) for t, p in zip(target, predicted) if t)])
    by_logits, *others = gradients(lambda *given: losses.categorical_loss(*given)[0], *arguments)
    assert_close(by_logits, [predicted - target])
    assert others == [None] * 3


def test_c51_agrees_with_the_papers_loop():
    random, atoms = np.random.default_rng(0), np.linspace(-3, 7, 11, dtype=np.float32)
    rewards, discounts = random.normal(0, 3, 20), random.uniform(0, 1, 20)
    following = random.dirichlet(np.ones(11), 20)
    target = np.zeros((20, 11))
    for row, atom in np.ndindex(20, 11):
        place = np.clip(rewards[row] + discounts[row] * atoms[atom], -3, 7) + 3
        lower = min(int(place), 9)
        target[row, lower] += following[row, atom] * (lower + 1 - place)
        target[row, lower + 1] += following[row, atom] * (place - lower)
    arguments = [x.tolist() for x in (np.zeros((20, 11)), rewards, discounts, following)]
    by_logits = gradients(lambda *given: losses.categorical_loss(*given, atoms)[0], *arguments)[0]
    assert_close(by_logits, 1 / 11 - target)


def test_quantile_loss():
    # The targets are 0.5 and 3. Quantile 0 (level 1/4) is off by 0.5 and 3; quantile 1 (3/4) by -0.5 and 2.
    arguments = [[0, 1]], [1], [0.5], [[-1, 4]]
    expected = (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2
    assert_close(compute(losses.quantile_loss, *arguments), [expected])
    by_quantiles, *others = gradients(losses.quantile_loss, *arguments)
    assert_close(by_quantiles, [[-(0.25 * 0.5 + 0.25) / 2, (0.25 * 0.5 - 0.75) / 2]])
    assert others == [None] * 3


def test_munchausen_terms():
    # At temperature 0.5 the first row's policies are (1/4, 3/4) now and (1/2, 1/2) next.
    values, taken = [[0, 0.5 * log(3)], [0, 5]], [[1, 0], [1, 0]]
    arguments = values, taken, [[2, 2], [0, 0.5 * log(3)]], [0.8, 0], 0.9, 0.5
    next_policy, extra = compute(losses.munchausen_terms, *arguments)
    assert_close(next_policy, [[0.5, 0.5], [0.25, 0.75]])
    assert_close(extra, [0.9 * 0.5 * log(0.25) + 0.8 * 0.5 * log(2), -0.9])  # The second is clipped.
    assert gradients(lambda *given: list(losses.munchausen_terms(*given)), *arguments) == [None] * 4


def test_entropy_counts_only_allowed_actions():
    logits, mask = [[0, 0, 0], [0, log(3), 50]], [[1, 1, 1], [1, 1, 0]]

    def entropy(logits, mask):
        return losses.categorical_entropy(losses.masked(logits, mask))

    assert_close(compute(entropy, logits, mask), [log(3), -0.25 * log(0.25) - 0.75 * log(0.75)])
    assert_close(gradients(entropy, logits, mask)[0], [[0, 0, 0], [0.1875 * log(3), -0.1875 * log(3), 0]])


def test_the_temperature_rises_only_while_entropy_is_below_its_target():
    # Entropies of -3 and 2, against a target of -1.
    by_temperature, by_policy = gradients(losses.temperature_loss, [0.5, 0.5], [3, -2], -1.0)
    assert_close(by_temperature, [-2, 3])
    assert by_policy is None


def test_weighted_mean_leaves_out_padding():
    assert compute(losses.weighted_mean, [1, 100, 3], [1, 0, 1]) == 2
    assert compute(losses.weighted_mean, [1, 100, 4], None) == 35
    assert compute(lambda x: losses.weighted_mean(x, tf.zeros(2)), [1, 2]) == 0


def test_masking_keeps_the_allowed_scores_when_compiled():
    with tf.Graph().as_default(), new_session() as session:
        scores, mask = tf.placeholder(tf.float32, [8, 16]), tf.placeholder(tf.float32, [8, 16])
        (compiled,) = tf.xla.experimental.compile(lambda *given: [losses.masked(*given)], [scores, mask])
        values = np.random.default_rng(0).normal(size=(8, 16))
        allowed = values < 0.5
        found = session.run(compiled, {scores: values, mask: allowed})
    assert_close(found[allowed], values[allowed])
    assert (found[~allowed] < -1e19).all()
