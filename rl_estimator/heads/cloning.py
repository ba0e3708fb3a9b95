"""Behaviour cloning: the log's actions, predicted from its observations."""

from typing import Any, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, Rows
from rl_estimator.heads.imitation import Imitator
from rl_estimator.networks.layers import Named
from rl_estimator.networks.weights import Weights
from rl_estimator.specs import Actions


class CloningHead(Head):
    has_target = False

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._actor = Imitator(self, actions, features)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        return self._actor.act(features, action_mask, seed, named)

    def loss(self, rows: Rows, target: Any) -> Loss:
        loss = self._actor.loss(rows)
        return Loss(loss, loss, tf.zeros_like(loss))
