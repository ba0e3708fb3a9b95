"""Proximal policy optimisation (Schulman et al., 2017), with a clipped objective and GAE."""

from typing import Any, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, Rows
from rl_estimator.heads.stochastic_policy import StochasticPolicy
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import losses, policy_gradients
from rl_estimator.specs import Actions

_VALUE_GAIN = 4.0  # A value sums many normalised rewards, and small steps would be slow to reach its size.
_ROUNDING = 1e-4  # Normalised, the usual reward is 0 within this.
_LARGEST_LOG_RATIO = 20.0  # Keeps one very unlikely action from making the loss infinite.


class PpoHead(Head):
    has_target = False

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._policy = StochasticPolicy(self, actions, features)
        self._critic = self.mlp("critic", features, 1, output_gain=0.1)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        return {**self._policy.act(features, action_mask, seed, named), "value": self._value(features)}

    def prepare(self, rows: Rows) -> Tensors:
        value = self._value(rows.features)
        errors = losses.td_error(value, rows.reward, rows.discount, self._value(rows.next_features))
        decay = self.agent.gae_lambda * rows.discount * rows.continues
        advantage = policy_gradients.advantages(errors, decay)
        # Where all steps are alike, advantages are the critic's noise, and following it stops exploration.
        has_signal = tf.maximum(
            *(policy_gradients.varies(x, rows.valid) for x in (rows.reward, rows.discount))
        )
        # Unless they pay better than usual, something better lies where the policy has seldom been.
        is_poor = tf.cast(losses.weighted_mean(rows.reward, rows.valid) < _ROUNDING, tf.float32)
        novelty = policy_gradients.novelty_gained(rows.features, rows.next_features, rows.valid)
        followed = has_signal * advantage + (1 - has_signal) * is_poor * policy_gradients.advantages(
            novelty, decay
        )
        return {
            "log_probability": self._policy.assess(rows.features, rows.action_mask, rows.action)[0],
            "advantage": policy_gradients.standardized(followed, rows.valid),
            "value": value,
            "return": value + advantage,
        }

    def loss(self, rows: Rows, target: Any) -> Loss:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
        value = self._value(rows.features)
        error = rows.prepared["return"] - value
        surrogate = policy_gradients.clipped_surrogate(
            self._log_ratio(log_probability, rows), rows.prepared["advantage"], self.agent.clip_range
        )
        value_loss = losses.squared(error / _VALUE_GAIN)
        loss = surrogate + value_loss - self.agent.entropy_bonus * entropy
        return Loss(loss, tf.abs(error), value)

    def review(self, rows: Rows) -> Tensors:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
        log_ratio, returns = self._log_ratio(log_probability, rows), rows.prepared["return"]
        by_row = {
            "kl_divergence": tf.expm1(log_ratio) - log_ratio,
            "clipped_share": tf.cast(tf.abs(tf.expm1(log_ratio)) > self.agent.clip_range, tf.float32),
            "entropy": entropy + tf.zeros_like(log_ratio),
        }
        return {
            **{name: losses.weighted_mean(values, rows.valid) for name, values in by_row.items()},
            "explained_variance": policy_gradients.explained_variance(
                rows.prepared["value"], returns, rows.valid
            ),
        }

    def _value(self, features: Tensor) -> Tensor:
        return tf.reshape(self._critic(features), [-1]) * _VALUE_GAIN

    @staticmethod
    def _log_ratio(log_probability: Tensor, rows: Rows) -> Tensor:
        # Padding holds no action of the policy's, and its ratio could overflow.
        difference = log_probability - rows.prepared["log_probability"]
        return tf.minimum(difference if rows.valid is None else difference * rows.valid, _LARGEST_LOG_RATIO)
