"""Implicit Q-learning (Kostrikov et al., 2022), which never asks the value of an action outside the log."""

import math
from typing import List, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, Objective, Rows
from rl_estimator.heads.choices import split_action
from rl_estimator.heads.critics import Critics, actor_objective
from rl_estimator.heads.imitation import Imitator
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import losses
from rl_estimator.specs import Actions

_EXPECTILE = 0.7  # The paper's, for locomotion.
_LARGEST_WEIGHT = 100


class IqlHead(Head):
    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._actions = actions
        self._actor = Imitator(self, actions, features)
        self._critics = Critics(weights, config, actions, features)
        self._value_network = self.mlp("state_value", features, 1)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        return {**self._actor.act(features, action_mask, seed, named), "value": self._value(features)}

    def loss(self, rows: Rows, target: "IqlHead") -> Loss:
        learned = self._critics.loss(rows, self._value(rows.next_features))
        value_loss = losses.expectile(self._advantage(rows, target), _EXPECTILE)
        return learned._replace(loss=learned.loss + value_loss)

    def actor_loss(self, rows: Rows, target: "IqlHead") -> Tensor:
        advantage = self._advantage(rows, target)
        deviations = advantage * tf.rsqrt(losses.weighted_mean(tf.square(advantage), rows.valid) + 1e-20)
        weights = tf.exp(tf.minimum(self.agent.advantage_weight * deviations, math.log(_LARGEST_WEIGHT)))
        return tf.stop_gradient(weights) * self._actor.loss(rows)

    def objectives(self) -> List[Objective]:
        return [
            Objective("critic", self.loss),
            actor_objective(self.actor_loss, self._actor.variables, self.agent),
        ]

    def _value(self, features: Tensor) -> Tensor:
        return tf.reshape(self._value_network(features), [-1])

    def _advantage(self, rows: Rows, target: "IqlHead") -> Tensor:
        choices, numbers = split_action(self._actions, rows.action)
        taken = None if choices is None else self._actor.choices.one_hot(choices)
        value = target._critics.lowest(rows.target_features, numbers, taken)
        return tf.stop_gradient(value) - self._value(rows.features)
