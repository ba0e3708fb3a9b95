"""One critic or two. They take an action's numbers as inputs, and give a score for each of its choices."""

import functools
from typing import Any, Callable, List, Optional

from rl_estimator.compat import Tensor, tf
from rl_estimator.config.schema import AgentConfig, Config
from rl_estimator.heads.base import Loss, Objective, Rows
from rl_estimator.heads.choices import Choices, split_action
from rl_estimator.heads.values import Scalar
from rl_estimator.networks.layers import Mlp
from rl_estimator.networks.weights import Weights
from rl_estimator.specs import Actions


class Critics:
    """`chances` weigh the choices: one-hot for an action, or a policy's probabilities for their mean."""

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        self._actions = actions
        self._choices = Choices(actions, config.agent.factored)
        self._values = Scalar(config.agent)
        shape = features + actions.dimensions, 1 + self._choices.utilities
        count = 2 if config.agent.twin_critics else 1
        self._networks = [Mlp(weights.within(f"critic_{i}"), config.network, *shape) for i in range(count)]

    def first(self, features: Tensor, numbers: Tensor, chances: Optional[Tensor] = None) -> Tensor:
        return self._values.mean(self._outputs(features, numbers, chances, count=1)[0])

    def lowest(self, features: Tensor, numbers: Tensor, chances: Optional[Tensor] = None) -> Tensor:
        return self._values.mean(functools.reduce(tf.minimum, self._outputs(features, numbers, chances)))

    def loss(self, rows: Rows, next_value: Tensor) -> Loss:
        """Each critic learns the same target. Their losses add, and their errors are averaged."""
        choices, numbers = split_action(self._actions, rows.action)
        outputs = self._outputs(
            rows.features, numbers, None if choices is None else self._choices.one_hot(choices)
        )
        losses, errors = zip(
            *(self._values.loss(output, rows.reward, rows.discount, next_value) for output in outputs)
        )
        return Loss(tf.add_n(losses), tf.add_n(errors) / len(errors), self._values.mean(outputs[0]))

    def _outputs(self, features: Tensor, numbers: Tensor, chances: Tensor, count: int = 2) -> List[Tensor]:
        inputs = features if numbers is None else tf.concat([features, numbers], axis=1)
        outputs = [network(inputs) for network in self._networks[:count]]
        if chances is None:
            return [tf.reshape(output, [-1]) for output in outputs]
        return [tf.reduce_sum(chances * self._choices.dueling(output), axis=1) for output in outputs]


def actor_objective(
    loss: Callable[[Rows, Any], Tensor], variables: List[Any], agent: AgentConfig
) -> Objective:
    return Objective("actor", loss, variables, agent.actor_every_updates, agent.actor_learning_rate)
