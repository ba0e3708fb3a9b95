from math import e, inf, log, pi, tanh

import numpy as np
import pytest

from rl_estimator.model.ops import distributions
from tests.model.ops.tensors import assert_close, compute, gradients


def test_categorical_log_probability_allows_impossible_classes():
    arguments = [[0, log(3), -inf], [0, 0, 0]], np.int32([1, 2])
    assert_close(compute(distributions.categorical_log_probability, *arguments), [log(0.75), log(1 / 3)])
    (by_logits,) = gradients(distributions.categorical_log_probability, *arguments)
    assert_close(by_logits, [[-0.25, 0.25, 0], [-1 / 3, -1 / 3, 2 / 3]])


def test_gaussian_density_and_entropy():
    density = compute(distributions.gaussian_log_density, [0, 5], [0, 1], [0, log(2)])
    assert_close(density, [-0.5 * log(2 * pi), -2 - 0.5 * log(8 * pi)])
    assert_close(compute(distributions.gaussian_entropy, [log(2)]), [0.5 * log(2 * pi * e * 4)])


def test_a_squashed_sample_and_its_density():
    action, density = compute(distributions.squashed_gaussian_sample, [[0, 1]], [[0, log(2)]], [[0, -0.25]])
    assert_close(action, [[0, tanh(0.5)]])
    assert_close(density, [-log(2 * pi) - 1 / 32 - log(2) - log(1 - tanh(0.5) ** 2)])


def test_the_squashed_density_integrates_to_one():
    noise = np.linspace(-6, 6, 2001)[:, None].tolist()
    action, density = compute(distributions.squashed_gaussian_sample, [[0.4]], [[-0.5]], noise)
    assert np.trapz(np.exp(density), action[:, 0]) == pytest.approx(1, abs=1e-3)


def test_the_squashed_density_stays_exact_where_tanh_saturates():
    arguments = [[50], [-50]], [[0], [0]], [[0], [0]]
    expected = 100 - log(4) - 0.5 * log(2 * pi)
    assert_close(compute(distributions.squashed_gaussian_sample, *arguments)[1], [expected] * 2)
    by_mean = gradients(lambda *given: distributions.squashed_gaussian_sample(*given)[1], *arguments)[0]
    assert_close(by_mean, [[2], [-2]])


def test_the_score_function_term_sends_no_gradient_to_the_cost():
    by_probability, by_cost = gradients(distributions.score_function_term, [-1, -2], [3, -4])
    assert_close(by_probability, [3, -4])
    assert by_cost is None
    with pytest.raises(ValueError):
        compute(distributions.score_function_term, [-1, -2], [[3], [-4]])
