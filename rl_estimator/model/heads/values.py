"""Action values: as one number or a distribution over Z atoms or quantiles, and the critics of actors."""

import functools
from typing import Any, Callable, List, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import AgentConfig, Config
from rl_estimator.model.heads.actions import Choices, split_action
from rl_estimator.model.heads.base import Loss, Objective, Rows
from rl_estimator.model.networks.items import Features, head_mlp
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, tf


class Scalar:
    shape: Tuple[int, ...] = ()

    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent

    def mean(self, outputs: Tensor) -> Tensor:
        """The value that the network's outputs stand for."""
        return losses.unrescale(outputs) if self._agent.value_rescaling else outputs

    def mixable(self, outputs: Tensor) -> Tensor:
        """The form that can be averaged over next actions."""
        return self.mean(outputs)

    def loss(
        self, outputs: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tuple[Tensor, Tensor]:
        """The loss and the error for each row. `following` is in the mixable form."""
        error = losses.td_error(outputs, reward, discount, following, self._agent.value_rescaling)
        return (losses.huber if self._agent.loss == "huber" else losses.squared)(error), tf.abs(error)


class Categorical(Scalar):
    def __init__(self, agent: AgentConfig) -> None:
        self.shape = (agent.atoms,)
        self._atoms = np.linspace(agent.value_min, agent.value_max, agent.atoms, dtype=np.float32)

    def mean(self, outputs: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self._atoms, axis=-1)

    def mixable(self, outputs: Tensor) -> Tensor:
        return tf.nn.softmax(outputs)

    def loss(
        self, outputs: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tuple[Tensor, Tensor]:
        cross_entropy, divergence = losses.categorical_loss(outputs, reward, discount, following, self._atoms)
        return cross_entropy, tf.abs(divergence)


class Quantiles(Scalar):
    def __init__(self, agent: AgentConfig) -> None:
        self.shape = (agent.atoms,)

    def mean(self, outputs: Tensor) -> Tensor:
        return tf.reduce_mean(outputs, axis=-1)

    def mixable(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(
        self, outputs: Tensor, reward: Tensor, discount: Tensor, following: Tensor
    ) -> Tuple[Tensor, Tensor]:
        loss = losses.quantile_loss(outputs, reward, discount, following)
        return loss, loss / self.shape[0]


REPRESENTATIONS = {"none": Scalar, "c51": Categorical, "quantile": Quantiles}


class Critics:
    """One or two. They take an action's continuous dimensions as inputs, and score each of its choices."""

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        self._actions = actions
        self._choices = Choices(actions, config.agent.factored)
        self._values = Scalar(config.agent)
        outputs, count = 1 + self._choices.utilities, 2 if config.agent.twin_critics else 1
        self._networks = [
            head_mlp(part, config.network, features, outputs, values=1, action_inputs=actions.dimensions)
            for part in (weights.within(f"critic_{i}") for i in range(count))
        ]
        # A minimum of sums over dimensions is no sum over dimensions, and nor is an unscaled value.
        self.needs_a_draw = len(self._choices.sizes) > 1 and (count > 1 or config.agent.value_rescaling)

    def first(self, features: Tensor, continuous: Tensor) -> Tensor:
        return self._values.mean(self._outputs(features, continuous, None, count=1)[0])

    def lowest(self, features: Tensor, continuous: Tensor, taken: Optional[Tensor] = None) -> Tensor:
        """The value of one action, whose choices are the one-hot `taken`."""
        return self._lowest_of(self._outputs(features, continuous, taken))

    def expected_lowest(
        self, features: Tensor, continuous: Tensor, probabilities: Tensor, drawn: Optional[Tensor]
    ) -> Tensor:
        """The mean of `lowest` over a policy's choices. If `needs_a_draw`, `drawn` is one, as one-hot codes.

        Then each dimension is averaged over exactly while the others stay as drawn, which has no bias.
        """
        scores = [self._choices.dueling(output) for output in self._networks_on(features, continuous)]
        if drawn is None:
            return tf.reduce_sum(probabilities * self._lowest_of(scores), axis=1)
        values = self._lowest_of([self._choices.swapped_in(own, drawn) for own in scores])
        held = tf.stop_gradient(probabilities)
        # Each dimension gives an estimate of the whole value, but only its own part of the policy's gradient.
        terms = held * values / len(self._choices.sizes) + (probabilities - held) * tf.stop_gradient(values)
        return tf.reduce_sum(terms, axis=1)

    def loss(self, rows: Rows, next_value: Tensor) -> Loss:
        """Each critic learns the same target. Their losses add, and their errors are averaged."""
        choices, continuous = split_action(self._actions, rows.action)
        outputs = self._outputs(
            rows.features, continuous, None if choices is None else self._choices.one_hot(choices)
        )
        own_losses, errors = zip(
            *(self._values.loss(output, rows.reward, rows.discount, next_value) for output in outputs)
        )
        return Loss(tf.add_n(own_losses), tf.add_n(errors) / len(errors), self._values.mean(outputs[0]))

    def _lowest_of(self, outputs: List[Tensor]) -> Tensor:
        return self._values.mean(functools.reduce(tf.minimum, outputs))

    def _networks_on(self, features: Tensor, continuous: Tensor, count: int = 2) -> List[Tensor]:
        return [network(features, actions=continuous) for network in self._networks[:count]]

    def _outputs(self, features: Tensor, continuous: Tensor, taken: Tensor, count: int = 2) -> List[Tensor]:
        outputs = self._networks_on(features, continuous, count)
        if taken is None:
            return [tf.reshape(output, [-1]) for output in outputs]
        return [tf.reduce_sum(taken * self._choices.dueling(output), axis=1) for output in outputs]


def actor_objective(
    loss: Callable[[Rows, Any], Tensor], variables: List[Any], agent: AgentConfig
) -> Objective:
    return Objective("actor", loss, variables, agent.actor_every_updates, agent.actor_learning_rate)
