"""One critic or two, for continuous actions."""

import functools
from typing import Any, Callable, List

from rl_estimator.compat import Tensor, tf
from rl_estimator.config.schema import AgentConfig, Config
from rl_estimator.heads.base import Loss, Objective, Rows
from rl_estimator.heads.values import Scalar
from rl_estimator.networks.layers import Mlp
from rl_estimator.networks.weights import Weights


class Critics:
    def __init__(self, weights: Weights, config: Config, inputs: int) -> None:
        self._values = Scalar(config.agent)
        count = 2 if config.agent.twin_critics else 1
        self._networks = [Mlp(weights.within(f"critic_{i}"), config.network, inputs, 1) for i in range(count)]

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        return self._values.mean(self._outputs(features, action, count=1)[0])

    def lowest(self, features: Tensor, action: Tensor) -> Tensor:
        return self._values.mean(functools.reduce(tf.minimum, self._outputs(features, action)))

    def loss(self, rows: Rows, next_value: Tensor) -> Loss:
        """Each critic learns the same target. Their losses add, and their errors are averaged."""
        outputs = self._outputs(rows.features, rows.action)
        losses, errors = zip(
            *(self._values.loss(output, rows.reward, rows.discount, next_value) for output in outputs)
        )
        return Loss(tf.add_n(losses), tf.add_n(errors) / len(errors), self._values.mean(outputs[0]))

    def _outputs(self, features: Tensor, action: Tensor, count: int = 2) -> List[Tensor]:
        inputs = tf.concat([features, action], axis=1)
        return [tf.reshape(network(inputs), [-1]) for network in self._networks[:count]]


def actor_objective(
    loss: Callable[[Rows, Any], Tensor], variables: List[Any], agent: AgentConfig
) -> Objective:
    return Objective("actor", loss, variables, agent.actor_every_updates, agent.actor_learning_rate)
