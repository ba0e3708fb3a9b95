"""The policy of REINFORCE and PPO: independent categorical choices and Gaussian numbers."""

from typing import Optional, Tuple

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.heads.base import Head
from rl_estimator.heads.choices import Choices, join_action, other_seed, split_action
from rl_estimator.networks.layers import Named
from rl_estimator.ops import distributions, factors, losses
from rl_estimator.specs import Actions

_INITIAL_LOG_DEVIATION = -0.5


class StochasticPolicy:
    """Numbers are stored as drawn, and clipped only for the environment."""

    def __init__(self, head: Head, actions: Actions, features: int) -> None:
        self._actions = actions
        self._choices = Choices(actions, head.agent.factored)
        if actions.dimensions:
            self._log_deviation = head.variable(
                "log_deviation", [_INITIAL_LOG_DEVIATION] * actions.dimensions
            )
        self._network = head.mlp("policy", features, self._choices.utilities + actions.dimensions, 0.1)

    def act(self, features: Tensor, mask: Tensor, seed: Optional[Tensor], named: Named) -> Tensors:
        logits, numbers = self._parameters(features, mask, named)
        choices, outputs = None, {}
        if logits is not None:
            choices = self._choices.best(logits, None) if seed is None else self._choices.sample(logits, seed)
            outputs["probabilities"] = factors.softmax(logits, self._choices.sizes)
        if numbers is not None and seed is not None:
            noise = tf.random.stateless_normal(
                tf.shape(numbers), seed if logits is None else other_seed(seed)
            )
            numbers += tf.exp(self._log_deviation) * noise
        return {"action": join_action(choices, numbers), **outputs}

    def assess(self, features: Tensor, mask: Tensor, action: Tensor) -> Tuple[Tensor, Tensor]:
        """The action's log-probability, [N], and the policy's entropy, which broadcasts to that."""
        logits, mean = self._parameters(features, mask)
        choices, numbers = split_action(self._actions, action)
        log_probability = entropy = 0.0
        if logits is not None:
            by_choice = self._choices.one_hot(choices) * factors.log_softmax(logits, self._choices.sizes)
            log_probability += tf.reduce_sum(by_choice, axis=1)
            entropy += losses.categorical_entropy(logits, self._choices.sizes)
        if mean is not None:
            densities = distributions.gaussian_log_density(numbers, mean, self._log_deviation)
            log_probability += tf.reduce_sum(densities, axis=1)
            entropy += tf.reduce_sum(distributions.gaussian_entropy(self._log_deviation))
        return log_probability, entropy

    def _parameters(self, features: Tensor, mask: Tensor, named: Named = None) -> Tuple[Tensor, Tensor]:
        """The logits and the means. Either may be None."""
        utilities, mean = self._choices.apart(self._network(features, named=named))
        return None if utilities is None else losses.masked(self._choices.scores(utilities), mask), mean
