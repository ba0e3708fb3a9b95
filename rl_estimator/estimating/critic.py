"""Fitted Q evaluation (Le et al., 2019), as a head that learns a frozen policy's value for every horizon.

The policy's actions have been written into the log. An observation ends with the logged action and
the policy's. Each action is its choices, dimension by dimension, and then its numbers.
"""

import math
from typing import Any, List, NamedTuple, Optional

import numpy as np

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, NoiseShapes, Rows
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import factors, losses
from rl_estimator.specs import Actions

_HORIZONS_SHOWN = 8


def horizons_shown(longest: int) -> np.ndarray:
    return np.unique(np.geomspace(1, longest, _HORIZONS_SHOWN).round())


class _Seen(NamedTuple):
    state: Tensor
    logged: Tensor
    own: Tensor


class FrozenPolicyCritic(Head):
    """A step is learned from under a horizon that is drawn anew each time, since it holds under any."""

    def __init__(
        self,
        weights: Weights,
        config: Config,
        actions: Actions,
        features: int,
        choices: List[int],
        numbers: int,
        horizon: int,
        mean_reward: float,
    ) -> None:
        super().__init__(weights, config, actions, features)
        self._choices, self._numbers, self._horizon = choices, numbers, horizon
        self._usual_rate = mean_reward
        width = len(choices) + numbers
        self._widths = [features - 2 * width, width, width]
        self._network = self.mlp("critic", self._widths[0] + sum(choices) + width + 2, 2, output_gain=0.1)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        seen = self._split(features)
        horizons = horizons_shown(self._horizon)
        ones = tf.ones_like(features[:, :1])

        def values(action: Tensor) -> Tensor:
            return tf.concat([self._value(seen.state, action, ones * steps) for steps in horizons], axis=1)

        return {
            "action": tf.zeros_like(features[:, 0], tf.int32),
            "logged": values(seen.logged),
            "own": values(seen.own),
        }

    def loss(self, rows: Rows, target: Any) -> Loss:
        now, following = self._split(rows.features), self._split(rows.target_next_features)
        uniform = 0.5 + 0.5 * tf.math.erf(rows.noise["horizon"] / math.sqrt(2))
        steps_left = tf.maximum(tf.math.ceil(uniform * self._horizon), 1.0)
        discount = rows.discount[:, None] * tf.minimum(steps_left - 1, 1.0)
        wanted = rows.reward[:, None] + discount * target._value(
            following.state, following.own, steps_left - 1
        )
        value = self._value(now.state, now.logged, steps_left)[:, 0]
        errors = tf.stop_gradient(wanted[:, 0]) - value
        return Loss(losses.squared(errors), tf.abs(errors), value)

    def noise_shapes(self) -> NoiseShapes:
        return {"horizon": (None, 1)}

    def _split(self, features: Tensor) -> _Seen:
        return _Seen(*tf.split(features, self._widths, axis=1))

    def _value(self, state: Tensor, action: Tensor, steps_left: Tensor) -> Tensor:
        """A rate for each step that is left, and a lump. Both count for nothing once no step is left."""
        span = self._span(steps_left)
        times = [
            2 * span / self._span(tf.constant(float(self._horizon))) - 1,
            2 / tf.maximum(steps_left, 1.0),
        ]
        rate, lump = tf.split(self._network(tf.concat([state, *self._encoded(action), *times], 1)), 2, 1)
        return span * (self._usual_rate + rate) + tf.minimum(steps_left, 1.0) * lump

    def _span(self, steps: Tensor) -> Tensor:
        """So many steps, discounted."""
        discount = self.agent.discount
        if discount in (0, 1):
            return steps if discount else tf.minimum(steps, 1.0)
        return (1 - tf.exp(steps * math.log(discount))) / (1 - discount)

    def _encoded(self, action: Tensor) -> List[Tensor]:
        """Choices are often amounts, so they come by rank as well."""
        if not self._choices:
            return [action]
        choices, numbers = action[:, : len(self._choices)], action[:, len(self._choices) :]
        ranks = 2 * choices / np.float32(self._choices) - 1
        codes = factors.one_hot(tf.cast(choices, tf.int32), self._choices)
        return [codes, ranks, *[numbers] * bool(self._numbers)]
