"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math
from typing import List, Optional, Tuple

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, NoiseShapes, Objective, Rows
from rl_estimator.heads.critics import Critics, actor_objective
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import losses
from rl_estimator.ops.distributions import squashed_gaussian_sample
from rl_estimator.specs import Actions

_LOG_DEVIATION_RANGE = (-20.0, 2.0)


class SacHead(Head):
    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._dimensions = actions.agent_shape[0]  # type: ignore[misc]
        self._actor = self.mlp("actor", features, 2 * self._dimensions, output_gain=0.1)
        self._log_temperature = self.variable(
            "actor/log_temperature", math.log(self.agent.initial_temperature)
        )
        self.critics = Critics(weights, config, features + self._dimensions)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        mean, log_deviation = self._policy(features, named)
        if seed is None:
            action = tf.tanh(mean)
        else:
            action, _ = squashed_gaussian_sample(
                mean, log_deviation, tf.random.stateless_normal(tf.shape(mean), seed)
            )
        return {"action": action, "value": self.critics.lowest(features, action)}

    def loss(self, rows: Rows, target: "SacHead") -> Loss:
        action, log_probability = self._sample(rows.next_features, rows.noise["next_action"])
        next_value = target.critics.lowest(rows.target_next_features, action)
        return self.critics.loss(rows, next_value - tf.exp(self._log_temperature) * log_probability)

    def actor_loss(self, rows: Rows, target: "SacHead") -> Tensor:
        action, log_probability = self._sample(rows.features, rows.noise["action"])
        log_temperature = tf.convert_to_tensor(self._log_temperature)
        target_entropy = -self._dimensions if self.agent.target_entropy is None else self.agent.target_entropy
        temperature = tf.stop_gradient(tf.exp(log_temperature))
        policy_loss = temperature * log_probability - self.critics.lowest(rows.features, action)
        return policy_loss + losses.temperature_loss(log_temperature, log_probability, target_entropy)

    def objectives(self) -> List[Objective]:
        variables = [*self._actor.variables, self._log_temperature]
        return [Objective("critic", self.loss), actor_objective(self.actor_loss, variables, self.agent)]

    def noise_shapes(self) -> NoiseShapes:
        return {"next_action": (None, self._dimensions), "action": (None, self._dimensions)}

    def gauges(self) -> Tensors:
        return {"temperature": tf.exp(self._log_temperature)}

    def _policy(self, features: Tensor, named: Named = None) -> Tuple[Tensor, Tensor]:
        mean, log_deviation = tf.split(self._actor(features, named=named), 2, axis=1)
        return mean, tf.clip_by_value(log_deviation, *_LOG_DEVIATION_RANGE)

    def _sample(self, features: Tensor, noise: Tensor) -> Tuple[Tensor, Tensor]:
        mean, log_deviation = self._policy(features)
        return squashed_gaussian_sample(mean, log_deviation, noise)
