"""Puts rewards and values on one scale, whatever the task's units.

The networks learn (value - offset) / scale. That only renames the values, so it changes no optimal policy: a
step's reward becomes (reward - (1 - discount) * offset) / scale, where the discount is 0 after termination.
`offset` is the one value for all states that fits the steps seen, and `scale` follows from how badly it fits.

Nothing here adds a constant to a reward or compares one with a constant, so rewards times a power of two give
the networks the very same numbers.
"""

from typing import Any, List, Optional

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.model.ops.recency import old_and_new_weights
from rl_estimator.system.compat import Tensor, Tensors, tf

_DEVIATIONS_A_UNIT = 3.0
_LONGEST_HORIZON = 1000  # Keeps the offset finite at discount 1.
_FINEST_SCALE = 1e-4  # As a share of the offset. Below it, float32's rounding would pass for reward.
_SUSPECTS = 3  # The largest rewards are kept apart, since all but the least of them may be glitches.
_OUTLIER_FACTOR = 10.0
_NO_BOUND = float(np.finfo(np.float32).max)


class RewardNormalizer:
    """A step is the row (1, reward, 1 - discount), and `products` sums those rows' weighted outer products.

    A suspect holds its weight in place of the 1.
    """

    def __init__(self) -> None:
        def statistic(name: str, initial: Any, dtype: Any) -> Any:
            with tf.name_scope("statistics/reward/"):
                return tf.Variable(initial, trainable=False, name=name, dtype=dtype, use_resource=True)

        self._products = statistic("products", np.zeros((3, 3)), tf.float64)
        self._suspects = statistic("suspects", np.zeros((_SUSPECTS, 3)), tf.float64)
        self._bound = statistic("bound", _NO_BOUND, tf.float32)
        self._has_terminated = statistic("has_terminated", 0.0, tf.float32)
        self.offset = statistic("offset", 0.0, tf.float32)
        self.scale = statistic("scale", 1.0, tf.float32)

    @property
    def variables(self) -> List[Any]:
        return [self._products, self._suspects, self._bound, self._has_terminated, self.offset, self.scale]

    def update(
        self, rewards: Tensor, discounts: Tensor, recency: float = 0.0, stretch: Optional[Tensor] = None
    ) -> Any:
        """The op that takes in some steps, which may be none. Both are [N].

        The offset and the scale are for discounts `stretch` times as large as these, and as all earlier ones.
        """
        rewards, discounts = tf.cast(rewards, tf.float64), tf.cast(discounts, tf.float64)
        products, suspects, weights = self._products, self._suspects, tf.ones_like(rewards)
        if recency:
            old_count = products[0, 0] + tf.reduce_sum(suspects[:, 0])
            kept, weight = old_and_new_weights(old_count, tf.reduce_sum(weights), recency)
            products, weights = products * kept, weights * weight
            suspects = suspects * tf.stack([kept, np.float64(1), np.float64(1)])
        steps = tf.concat([suspects, tf.stack([weights, rewards, 1 - discounts], 1)], 0)
        # The suspects start as rows of zeros, which count for nothing.
        sizes, order = tf.math.top_k(tf.abs(steps[:, 1]), tf.shape(steps)[0])
        suspects, trusted = tf.gather(steps, order[:_SUSPECTS]), tf.gather(steps, order[_SUSPECTS:])
        products = products + _outer_products(trusted)
        sizes = sizes[:_SUSPECTS]
        bound = tf.reduce_min(tf.where_v2(sizes > 0, _OUTLIER_FACTOR * sizes, np.float64(_NO_BOUND)))
        limits = tf.stack([np.float64(_NO_BOUND), bound, np.float64(1)])
        totals = products + _outer_products(tf.clip_by_value(suspects, -limits, limits))
        if stretch is not None:  # 1 - stretch * discount = (1 - stretch) + stretch * (1 - discount).
            change = np.eye(3) + (1 - stretch) * np.array([[0.0, 0, 0], [0, 0, 0], [1, 0, -1]])
            totals = tf.matmul(tf.matmul(change, totals), change, transpose_b=True)

        count = tf.maximum(totals[0, 0], 1)
        offset = totals[0, 1] / tf.maximum(totals[0, 2], count / _LONGEST_HORIZON)
        misfit = (totals[1, 1] - 2 * offset * totals[1, 2] + tf.square(offset) * totals[2, 2]) / count
        scale = _DEVIATIONS_A_UNIT * tf.sqrt(tf.maximum(misfit, 0))
        scale = tf.maximum(scale, _FINEST_SCALE * tf.abs(offset))
        scale = tf.where(scale > 0, scale, np.float64(1))  # Every reward so far is 0, in any unit.
        has_terminated = tf.logical_or(self.has_seen_termination(), tf.reduce_any(tf.equal(discounts, 0)))
        values = [products, suspects, tf.minimum(bound, _NO_BOUND), has_terminated, offset, scale]
        with tf.control_dependencies(values):
            return tf.group(
                [
                    variable.assign(tf.cast(value, variable.dtype), read_value=False)
                    for variable, value in zip(self.variables, values)
                ]
            )

    def normalize(self, reward: Tensor, discount: Tensor, steps: Tensor) -> Tensor:
        """`reward` sums at most `steps` steps, and `discount` weighs the value that follows them."""
        bound = self._bound * steps
        return (tf.clip_by_value(reward, -bound, bound) - (1 - discount) * self.offset) / self.scale

    def has_seen_termination(self) -> Tensor:
        return tf.identity(self._has_terminated) > 0

    def restore(self, value: Tensor) -> Tensor:
        """A network's value in the task's units."""
        return value * self.scale + self.offset


def _outer_products(steps: Tensor) -> Tensor:
    rows = steps * np.array([0.0, 1, 1]) + np.array([1.0, 0, 0])
    return tf.matmul(rows * steps[:, :1], rows, transpose_a=True)


class RewardUnits:
    """Batches come clipped and times `agent.reward_scale`. Normalising keeps that factor."""

    def __init__(self, config: Config) -> None:
        self._agent, self._recency = config.agent, config.replay.recency
        self.normalizer = RewardNormalizer() if config.agent.normalize_rewards else None

    def update(self, fresh: Tensors, current_discount: Optional[Tensor] = None) -> List[Any]:
        """The ops that take new steps into the statistics. Those steps come with `agent.discount`."""
        if self.normalizer is None:
            return []
        stretch = None if current_discount is None else current_discount / self._agent.discount
        return [self.normalizer.update(fresh["reward"], fresh["discount"], self._recency, stretch)]

    def for_networks(self, batch: Tensors) -> Tensors:
        normalizer, factor = self.normalizer, self._agent.reward_scale
        if normalizer is None:
            return batch
        rewards = batch["reward"] / factor
        changed = {"reward": normalizer.normalize(rewards, batch["discount"], self._agent.n_step)}
        if "return" in batch:
            # What follows a time-out is a mere baseline only while no action can end an episode.
            tail = batch["return_discount"] * tf.cast(~normalizer.has_seen_termination(), tf.float32)
            steps = 1 / max(1 - (self._agent.long_discount or self._agent.discount), 1e-6)
            changed["return"] = normalizer.normalize(batch["return"] / factor, tail, steps)
        return {**batch, **{name: x * factor for name, x in changed.items()}}

    def value(self, value: Tensor) -> Tensor:
        """A network's value in the task's units."""
        value = value / self._agent.reward_scale
        return self.normalizer.restore(value) if self.normalizer else value

    def error(self, error: Tensor) -> Tensor:
        """A TD error in the task's units, where rewards are normalised and the error has a unit."""
        if self.normalizer is None or self._agent.distribution != "none" or self._agent.value_rescaling:
            return error
        return error * (self.normalizer.scale / self._agent.reward_scale)

    def reported(self, metrics: Tensors) -> Tensors:
        """What changes in a round's metrics."""
        if self.normalizer is None:
            return {}
        return {
            "mean_value": self.value(metrics["mean_value"]),
            "td_error": self.error(metrics["td_error"]),
            "value_offset": tf.identity(self.normalizer.offset),
            "value_scale": tf.identity(self.normalizer.scale),
        }
