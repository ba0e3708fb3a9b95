"""Actors that are fitted to logged actions: behaviour cloning and IQL."""

import math
from typing import Any, List, Optional

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.actions import Choices, join_action, other_seed, split_action
from rl_estimator.model.heads.base import Head, Loss, Objective, Rows
from rl_estimator.model.heads.values import Critics, actor_objective
from rl_estimator.model.networks.items import Features
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf

_EXPLORATION_NOISE = 0.2  # On the ±1 scale, where a run goes on in an environment.
_EXPECTILE = 0.7  # The paper's, for locomotion.
_LARGEST_WEIGHT = 100


class Imitator:
    """On continuous actions its weights are shaped and named as TD3's, so that TD3 can start from them."""

    def __init__(self, head: Head, actions: Actions, features: Features) -> None:
        self._actions = actions
        self.choices = Choices(actions, head.agent.factored)
        self._network = head.actor_mlp("actor", features, self.choices.utilities + actions.dimensions)
        self.variables = self._network.variables

    def act(self, features: Tensor, mask: Tensor, seed: Optional[Tensor], named: Named) -> Tensors:
        utilities, raw = self.choices.apart(self._network(features, named=named))
        choices, continuous, outputs = None, None if raw is None else tf.tanh(raw), {}
        if utilities is not None:
            logits = losses.masked(self.choices.scores(utilities), mask)
            choices = self.choices.best(logits, None) if seed is None else self.choices.sample(logits, seed)
            outputs["probabilities"] = self.choices.probabilities(logits)
        if continuous is not None and seed is not None:
            noise = tf.random.stateless_normal(tf.shape(continuous), other_seed(seed))
            continuous = tf.clip_by_value(continuous + _EXPLORATION_NOISE * noise, -1.0, 1.0)
        return {"action": join_action(choices, continuous), **outputs}

    def loss(self, rows: Rows) -> Tensor:
        """The cross-entropy of the choices, and the squared distance of the continuous dimensions."""
        utilities, raw = self.choices.apart(self._network(rows.features))
        choices, continuous = split_action(self._actions, rows.action)
        terms = []
        if utilities is not None:
            logits = losses.masked(self.choices.scores(utilities), rows.action_mask)
            terms.append(losses.cross_entropy(logits, self.choices.one_hot(choices), self.choices.sizes))
        if raw is not None:
            terms.append(tf.reduce_sum(tf.square(tf.tanh(raw) - continuous), axis=1))
        return tf.add_n(terms)


class CloningHead(Head):
    """Behaviour cloning: the log's actions, predicted from its observations."""

    has_target = False
    policy_kind = "deterministic"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._actor = Imitator(self, actions, features)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        return self._actor.act(features, action_mask, seed, named)

    def loss(self, rows: Rows, target: Any) -> Loss:
        loss = self._actor.loss(rows)
        return Loss(loss, loss, tf.zeros_like(loss))


class IqlHead(Head):
    """Implicit Q-learning (Kostrikov et al., 2022), which values only the log's actions."""

    policy_kind = "deterministic"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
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
        choices, continuous = split_action(self._actions, rows.action)
        taken = None if choices is None else self._actor.choices.one_hot(choices)
        value = target._critics.lowest(rows.target_features, continuous, taken)
        return tf.stop_gradient(value) - self._value(rows.features)
