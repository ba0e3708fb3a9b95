"""REINFORCE (Williams, 1992) on the reward-to-go."""

from typing import Any, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, Rows
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import distributions, losses
from rl_estimator.specs import Actions, DiscreteActions

_INITIAL_LOG_DEVIATION = -0.5
_LONGEST_HORIZON = 100


class ReinforceHead(Head):
    """Continuous actions are Gaussian. They are stored as drawn, and clipped only for the environment."""

    has_target = False

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._log_deviation = None
        if isinstance(actions, DiscreteActions):
            outputs = actions.count
        else:
            outputs = actions.agent_shape[0]
            self._log_deviation = self.variable("log_deviation", [_INITIAL_LOG_DEVIATION] * outputs)
        self._policy = self.mlp("policy", features, outputs, output_gain=0.1)
        self._baseline = None
        if self.agent.baseline == "value":
            self._baseline = self.mlp("baseline", features, 1, output_gain=0.1)
        # With one update a round, the baseline would take most of a run to grow to the size of a return.
        self._horizon = 1 / max(1 - self.agent.discount, 1 / _LONGEST_HORIZON)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        scores = losses.masked(self._policy(features, named=named), action_mask)
        outputs = {} if self._baseline is None else {"value": self._value(features)}
        if self._log_deviation is not None:
            if seed is not None:
                scores += tf.exp(self._log_deviation) * tf.random.stateless_normal(tf.shape(scores), seed)
            return {**outputs, "action": scores}
        if seed is None:
            action = tf.argmax(scores, axis=1, output_type=tf.int32)
        else:
            action = tf.random.stateless_categorical(scores, 1, seed, tf.int32)[:, 0]
        return {**outputs, "action": action, "probabilities": tf.nn.softmax(scores)}

    def loss(self, rows: Rows, target: Any) -> Loss:
        scores = losses.masked(self._policy(rows.features), rows.action_mask)
        if self._log_deviation is None:
            log_probability = distributions.categorical_log_probability(scores, rows.action)
            entropy = losses.categorical_entropy(scores)
        else:
            densities = distributions.gaussian_log_density(rows.action, scores, self._log_deviation)
            log_probability = tf.reduce_sum(densities, axis=1)
            entropy = tf.reduce_sum(distributions.gaussian_entropy(self._log_deviation))
        returns = rows.discounted_return
        if self.agent.baseline == "standardize":
            value = losses.weighted_mean(returns, rows.valid) + tf.zeros_like(returns)
        else:
            value = tf.zeros_like(returns) if self._baseline is None else self._value(rows.features)
        advantage = error = returns - value
        if self.agent.baseline == "standardize":
            advantage *= tf.rsqrt(losses.weighted_mean(tf.square(error), rows.valid) + 1e-8)
        loss = (
            distributions.score_function_term(log_probability, -advantage)
            - self.agent.entropy_bonus * entropy
        )
        if self._baseline is not None:
            loss += losses.squared(error) / self._horizon
        return Loss(loss, tf.abs(error), value)

    def _value(self, features: Tensor) -> Tensor:
        assert self._baseline is not None
        return tf.reshape(self._baseline(features), [-1]) * self._horizon**0.5
