"""An actor that is fitted to given actions, for behaviour cloning and IQL."""

from typing import Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.heads.base import Head, Rows
from rl_estimator.heads.choices import Choices, join_action, other_seed, split_action
from rl_estimator.networks.layers import Named
from rl_estimator.ops import factors, losses
from rl_estimator.specs import Actions

_EXPLORATION_NOISE = 0.2  # On the ±1 scale, where a run goes on in an environment.


class Imitator:
    """On continuous actions its weights are shaped and named as TD3's, so that TD3 can start from them."""

    def __init__(self, head: Head, actions: Actions, features: int) -> None:
        self._actions = actions
        self.choices = Choices(actions, head.agent.factored)
        self._network = head.mlp("actor", features, self.choices.utilities + actions.dimensions, 0.1)
        self.variables = self._network.variables

    def act(self, features: Tensor, mask: Tensor, seed: Optional[Tensor], named: Named) -> Tensors:
        utilities, raw = self.choices.apart(self._network(features, named=named))
        choices, numbers, outputs = None, None if raw is None else tf.tanh(raw), {}
        if utilities is not None:
            logits = losses.masked(self.choices.scores(utilities), mask)
            choices = self.choices.best(logits, None) if seed is None else self.choices.sample(logits, seed)
            outputs["probabilities"] = factors.softmax(logits, self.choices.sizes)
        if numbers is not None and seed is not None:
            noise = tf.random.stateless_normal(tf.shape(numbers), other_seed(seed))
            numbers = tf.clip_by_value(numbers + _EXPLORATION_NOISE * noise, -1.0, 1.0)
        return {"action": join_action(choices, numbers), **outputs}

    def loss(self, rows: Rows) -> Tensor:
        """The cross-entropy of the choices, and the squared distance of the numbers."""
        utilities, raw = self.choices.apart(self._network(rows.features))
        choices, numbers = split_action(self._actions, rows.action)
        terms = []
        if utilities is not None:
            logits = losses.masked(self.choices.scores(utilities), rows.action_mask)
            terms.append(losses.cross_entropy(logits, self.choices.one_hot(choices), self.choices.sizes))
        if raw is not None:
            terms.append(tf.reduce_sum(tf.square(tf.tanh(raw) - numbers), axis=1))
        return tf.add_n(terms)
