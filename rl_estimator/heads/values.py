"""Ways to represent an action's value: one number, or a distribution over Z atoms or quantiles."""

from typing import Tuple

import numpy as np

from rl_estimator.compat import Tensor, tf
from rl_estimator.config.schema import AgentConfig
from rl_estimator.ops import losses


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
