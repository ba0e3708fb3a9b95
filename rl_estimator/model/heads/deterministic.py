"""Deterministic actors that climb a critic: DDPG, TD3 and TD3+BC."""

import math
from typing import List, Optional

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.base import Head, Loss, NoiseShapes, Objective, Rows
from rl_estimator.model.heads.values import Critics, actor_objective
from rl_estimator.model.networks.items import Features
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf


class DeterministicHead(Head):
    """DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018), which adds three settings to it."""

    policy_kind = "deterministic"
    narrows_its_noise = True  # Targets that are smoothed more widely than the good actions lie hide those.

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._dimensions = actions.dimensions
        self._actor = self.actor_mlp("actor", features, self._dimensions)
        self.critics = Critics(weights, config, actions, features)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        action = self.action(features, named)
        return {"action": action, "value": self.critics.first(features, action)}

    def action(self, features: Tensor, named: Named = None) -> Tensor:
        return tf.tanh(self._actor(features, named=named))

    def loss(self, rows: Rows, target: "DeterministicHead") -> Loss:
        next_action = target.action(rows.target_next_features)
        if self.agent.target_noise:
            bound = self.agent.target_noise_clip
            smoothing = tf.clip_by_value(self.agent.target_noise * rows.noise["smoothing"], -bound, bound)
            next_action = tf.clip_by_value(next_action + smoothing, -1.0, 1.0)
        return self.critics.loss(rows, target.critics.lowest(rows.target_next_features, next_action))

    def actor_loss(self, rows: Rows, target: "DeterministicHead") -> Tensor:
        raw = self._actor(rows.features)
        loss = -self.critics.first(rows.features, tf.tanh(raw))
        if self.agent.saturation_penalty:
            loss += self.agent.saturation_penalty * losses.saturation(raw)
        return loss

    def objectives(self) -> List[Objective]:
        return [
            Objective("critic", self.loss),
            actor_objective(self.actor_loss, self._actor.variables, self.agent),
        ]

    def noise_shapes(self) -> NoiseShapes:
        return {"smoothing": (None, self._dimensions)} if self.agent.target_noise else {}


class Td3BcHead(DeterministicHead):
    """TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor is also drawn towards the logged actions."""

    def actor_loss(self, rows: Rows, target: DeterministicHead) -> Tensor:
        """The critic's pull is scaled to `agent.departure` times the log's spread, in any unit of reward."""
        raw = self._actor(rows.features)
        action = tf.tanh(raw)
        held = tf.stop_gradient(action)
        (slope,) = tf.gradients(self.critics.first(rows.features, held), held)

        def size(x: Tensor) -> Tensor:
            return tf.sqrt(losses.weighted_mean(tf.reduce_sum(tf.square(x), axis=1), rows.valid) + 1e-20)

        # The actor's distance from the log holds the spread and, at right angles to it, the departure itself.
        spread = size(held - rows.action) / math.hypot(1, self.agent.departure)
        pull = slope * (self.agent.departure * spread / size(slope))
        loss = tf.reduce_sum(losses.squared(action - tf.stop_gradient(rows.action + pull)), axis=1)
        return loss + self.agent.saturation_penalty * losses.saturation(raw)
