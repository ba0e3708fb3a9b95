import numpy as np
import pytest

from rl_estimator.model.reward_units import RewardNormalizer
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import new_session


class Fed:
    def __init__(self, recency=0.0, stretch=None):
        with tf.Graph().as_default():
            self.normalizer = RewardNormalizer()
            self._steps = tf.placeholder(tf.float32, [None]), tf.placeholder(tf.float32, [None])
            self._update = self.normalizer.update(
                *self._steps, recency, stretch and tf.constant(stretch, tf.float64)
            )
            self._normalized = self.normalizer.normalize(*self._steps, 1)
            self._session = new_session()
            self._session.run(tf.global_variables_initializer())

    def see(self, rewards, discounts=0.9):
        self._session.run(self._update, self._feeds(rewards, discounts))
        return self

    def normalized(self, rewards, discounts=0.9):
        return self._session.run(self._normalized, self._feeds(rewards, discounts))

    def units(self):
        return self._session.run([self.normalizer.offset, self.normalizer.scale])

    def _feeds(self, rewards, discounts):
        return dict(zip(self._steps, np.broadcast_arrays(rewards, discounts)))


REWARDS = np.random.default_rng(0).normal(2, 1, 1000).astype(np.float32)


def test_worked_values():
    # A mean of 2 for ever, at discount 0.9, is worth 20. Rewards lie 1 from their mean.
    fed = Fed().see([1, 3, 1, 3, 1, 3])
    assert fed.units() == pytest.approx([20, 3], 1e-5)
    assert fed.normalized([5, 5], [0.9, 0]) == pytest.approx([(5 - 2) / 3, (5 - 20) / 3], 1e-5)


def test_the_order_and_the_cuts_of_the_steps_do_not_matter():
    pieces = Fed()
    for piece in np.split(REWARDS[::-1], [0, 1, 3, 500]):
        pieces.see(piece)
    assert pieces.units() == pytest.approx(Fed().see(REWARDS).units(), 1e-6)


def test_stretched_statistics_are_those_of_the_longer_discount():
    goes_on = np.arange(1000) % 7 > 0
    stretched = Fed(stretch=0.99 / 0.9).see(REWARDS, 0.9 * goes_on)
    assert stretched.units() == pytest.approx(Fed().see(REWARDS, 0.99 * goes_on).units(), 1e-5)


def test_with_recency_the_first_half_counts_for_a_sixteenth_even_its_largest_rewards():
    fed = Fed(recency=3).see([16, 16, 16, 16]).see([0, 0, 0, 0])
    assert fed.units() == pytest.approx([10, 3 * 15**0.5], 1e-5)


def test_it_only_renames_the_values_of_episodes_that_terminate():
    fed = Fed().see(REWARDS, np.where(np.arange(1000) % 7, 0.9, 0))
    offset, scale = fed.units()
    for length in (1, 2, 30):
        weights, discounts = 0.9 ** np.arange(length), [0.9] * (length - 1) + [0]
        learned = weights @ fed.normalized(REWARDS[:length], discounts)
        assert learned * scale + offset == pytest.approx(weights @ REWARDS[:length], 1e-4)


def test_a_constant_changes_nothing_where_episodes_do_not_terminate():
    shifted = Fed().see(REWARDS + 100).normalized(REWARDS + 100)
    np.testing.assert_allclose(shifted, Fed().see(REWARDS).normalized(REWARDS), atol=1e-4)


def test_until_something_is_paid_nothing_is_divided_by_zero():
    fed = Fed().see(np.zeros(1000))
    assert fed.units() == [0, 1]
    # One reward in 1,001 steps lies the root of 1,000 deviations from the mean.
    assert fed.see([1e-6]).normalized([1e-6]) == pytest.approx([1000**0.5 / 3], 1e-3)


def test_one_huge_outlier_neither_flattens_the_others_nor_reaches_the_network():
    plain, disturbed = Fed().see(REWARDS), Fed().see(REWARDS).see([1e12])
    assert disturbed.units()[1] < 2.5 * plain.units()[1]
    assert disturbed.normalized([1e12]) < 10


def test_the_scale_follows_rewards_that_grow_a_hundredfold():
    fed = Fed().see(REWARDS).see(100 * REWARDS[:100])
    late = fed.normalized(100 * REWARDS)
    assert 0.2 < late.std() < 1 and len(np.unique(late)) > 990  # Not clipped either.
