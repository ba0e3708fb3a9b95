"""Fitted Q iteration for noisy logs: a penalised model of values, and the best action that the log covers."""

import math
from typing import Any, Callable, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.actions import Choices
from rl_estimator.model.heads.base import Head, Loss, Rows
from rl_estimator.model.networks.layers import Mlp, Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf

LOGGER_HIDDEN = (32,)
# Of the linear penalty, for what all actions share and for each action's level. Far more rows speak of those.
SHARED_PENALTY = 0.04
_LEAST_CLOSENESS = 0.05


class Link(NamedTuple):
    """A logistic curve from the lowest value to the highest, for arrays or tensors.

    An output of 0 is the mean value, and there a unit is one deviation. So rewards of 0 or 1 get a logistic
    regression, bell-shaped ones nearly least squares, and a penalty means the same in any units.
    """

    lowest: float
    mean: float
    highest: float
    deviation: float

    @property
    def slope(self) -> float:
        span = self.highest - self.lowest
        return self.deviation * span / ((self.mean - self.lowest) * (self.highest - self.mean))

    @property
    def loss_scale(self) -> float:
        """With it, the cross-entropy is about half the squared error in deviations."""
        return (self.mean - self.lowest) * (self.highest - self.mean) / self.deviation**2

    def logit(self, output: Any) -> Any:
        return math.log((self.mean - self.lowest) / (self.highest - self.mean)) + self.slope * output

    def share(self, value: Any) -> Any:
        return (value - self.lowest) / (self.highest - self.lowest)

    def value(self, share: Any) -> Any:
        return self.lowest + (self.highest - self.lowest) * share


def closeness(probabilities: Any, count: int, log: Callable[[Any], Any]) -> Any:
    """How much the logger favours each action. The rewards show what that is worth, which may be nothing."""
    return log(count * probabilities + _LEAST_CLOSENESS)


class _Model:
    """A linear model, plus a network if there are hidden layers."""

    def __init__(self, weights: Weights, config: Config, sizes: Tuple[int, int], hidden: Any) -> None:
        network = config.network.model_copy(update={"residual": False})
        self.linear = Mlp(weights.within("linear"), network, *sizes, (), output_gain=0.1)
        self._network = Mlp(weights.within("network"), network, *sizes, hidden, 0.1) if hidden else None
        self.network_variables = self._network.variables if self._network else []

    def __call__(self, features: Tensor, named: Named = None) -> Tensor:
        outputs = self.linear(features)
        return outputs + self._network(features, named=named) if self._network else outputs


class FittedQHead(Head):
    """offline/choosing/ trains the same two models in NumPy, to choose their settings."""

    action_kinds = ("discrete",)
    has_target = False
    policy_kind = "covered"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._embeddings = [entry.variable for entry in weights.entries if entry.name.endswith("/embedding")]
        self._choices, self._count = Choices(actions, False), actions.count
        self._link = Link(*self.agent.value_summary)
        planning, discount = self.agent.planning_discount, self.agent.discount
        self._shortening = 1.0 if planning is None else discount and min(planning / discount, 1.0)
        hidden = config.network.hidden
        self._values = _Model(weights.within("q"), config, (features, 1 + self._count), hidden)
        self._logger = _Model(weights.within("logger"), config, (features, self._count), LOGGER_HIDDEN)
        self._factor = self.variable("closeness", [0.0])

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        logits, covered = self._judged(features, action_mask, named)
        return {"action": self._choices.best(logits, covered), "q_values": self._value(logits)}

    def loss(self, rows: Rows, target: Any) -> Loss:
        link, taken, wanted = self._link, self._choices.one_hot(rows.action), rows.reward
        if self._shortening:
            following = losses.masked(*self._judged(rows.next_features, rows.next_action_mask))
            wanted += (
                self._shortening
                * rows.discount
                * tf.stop_gradient(self._value(tf.reduce_max(following, axis=1)))
            )
        logger = losses.masked(self._logger(rows.features), rows.action_mask)
        probabilities = tf.stop_gradient(tf.nn.softmax(logger))
        logits = self._logits(rows.features, probabilities)
        logit = tf.reduce_sum(taken * logits, axis=1)
        share = tf.clip_by_value(link.share(wanted), 0.0, 1.0)
        loss = link.loss_scale * (tf.nn.softplus(logit) - share * logit)
        if rows.importance is not None:  # Stabilised: 1 wherever the observation explains the logger.
            loss *= rows.importance * tf.reduce_sum(taken * probabilities, axis=1)
        loss += losses.cross_entropy(logger, taken)
        value = self._value(logit)
        return Loss(loss + self._penalty() if rows.training else loss, tf.abs(wanted - value), value)

    def _judged(self, features: Tensor, mask: Optional[Tensor], named: Named = None) -> Tuple[Tensor, Tensor]:
        """Each action's logit, and 1 for those that are allowed and that the log covers."""
        probabilities = tf.nn.softmax(losses.masked(self._logger(features), mask))
        least = self.agent.support * tf.reduce_max(probabilities, axis=1, keepdims=True)
        covered = tf.cast(probabilities >= least, tf.float32)
        return self._logits(features, probabilities, named), covered if mask is None else covered * mask

    def _logits(self, features: Tensor, probabilities: Tensor, named: Named = None) -> Tensor:
        outputs = self._choices.dueling(self._values(features, named))
        return self._link.logit(outputs + self._factor * closeness(probabilities, self._count, tf.log))

    def _value(self, logits: Tensor) -> Tensor:
        return self._link.value(tf.sigmoid(logits))

    def _penalty(self) -> Tensor:
        agent, (slopes, intercepts) = self.agent, self._values.linear.variables
        weak, network = SHARED_PENALTY * agent.linear_penalty, self._values.network_variables
        least = min(agent.linear_penalty, agent.network_penalty if network else math.inf)
        logger_slopes, logger_intercepts = self._logger.linear.variables
        terms: List[Tuple[Any, List[Any]]] = [
            (np.float32([weak] + [agent.linear_penalty] * self._count), [slopes]),
            (weak, [intercepts, self._factor]),
            (agent.network_penalty, network),
            (least, self._embeddings),
            (agent.logger_penalty, [logger_slopes, *self._logger.network_variables]),
            (SHARED_PENALTY * agent.logger_penalty, [logger_intercepts]),
        ]
        if network:  # The advantages' slopes on the last layer have at least the linear penalty.
            further = max(agent.linear_penalty - agent.network_penalty, 0)
            terms.append((np.float32([0] + [further] * self._count), [network[-2]]))
        return tf.add_n([tf.reduce_sum(factor * tf.square(x)) for factor, own in terms for x in own]) / 2
