"""REINFORCE (Williams, 1992) on the reward-to-go."""

from typing import Any, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, Rows
from rl_estimator.heads.stochastic_policy import StochasticPolicy
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import distributions, losses
from rl_estimator.specs import Actions

_LONGEST_HORIZON = 100


class ReinforceHead(Head):
    has_target = False

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._policy = StochasticPolicy(self, actions, features)
        self._baseline = None
        if self.agent.baseline == "value":
            self._baseline = self.mlp("baseline", features, 1, output_gain=0.1)
        # With one update a round, the baseline would take most of a run to grow to the size of a return.
        self._horizon = 1 / max(1 - self.agent.discount, 1 / _LONGEST_HORIZON)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        outputs = self._policy.act(features, action_mask, seed, named)
        return outputs if self._baseline is None else {"value": self._value(features), **outputs}

    def loss(self, rows: Rows, target: Any) -> Loss:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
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
