"""REINFORCE and PPO, and the policy that they share."""

import math
from typing import Any, Optional, Tuple

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.actions import Choices, join_action, other_seed, split_action
from rl_estimator.model.heads.base import Head, Loss, Rows
from rl_estimator.model.networks.items import Features, ItemFeatures
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import distributions, factors, losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf

_INITIAL_LOG_DEVIATION = -0.5
_LONGEST_HORIZON = 100
_VALUE_GAIN = 4.0  # A value sums many normalised rewards, and small steps would be slow to reach its size.
_ROUNDING = 1e-4  # Normalised, the usual reward is 0 within this.
_LARGEST_LOG_RATIO = 20.0  # Keeps one very unlikely action from making the loss infinite.


class StochasticPolicy:
    """Independent categorical and Gaussian dimensions. The latter are clipped only for the environment."""

    def __init__(self, head: Head, config: Config, actions: Actions, features: Features) -> None:
        self._actions = actions
        self._choices = Choices(actions, head.agent.factored)
        if actions.dimensions:
            self._rows = features.rows if isinstance(features, ItemFeatures) else 1  # They share a deviation.
            initial = [_INITIAL_LOG_DEVIATION] * (actions.dimensions // self._rows)
            if config.baseline_noise:
                initial = [min(usual, math.log(own)) for usual, own in zip(initial, config.baseline_noise)]
            self._own_log_deviation = head.variable("log_deviation", initial)
        self._network = head.actor_mlp("policy", features, self._choices.utilities + actions.dimensions)

    def act(self, features: Tensor, mask: Tensor, seed: Optional[Tensor], named: Named) -> Tensors:
        logits, continuous = self._parameters(features, mask, named)
        choices, outputs = None, {}
        if logits is not None:
            choices = self._choices.best(logits, None) if seed is None else self._choices.sample(logits, seed)
            outputs["probabilities"] = self._choices.probabilities(logits)
        if continuous is not None and seed is not None:
            noise = tf.random.stateless_normal(
                tf.shape(continuous), seed if logits is None else other_seed(seed)
            )
            continuous += tf.exp(self._log_deviation) * noise
        return {"action": join_action(choices, continuous), **outputs}

    def assess(self, features: Tensor, mask: Tensor, action: Tensor) -> Tuple[Tensor, Tensor]:
        """The action's log-probability, [N], and the policy's entropy, which broadcasts to that."""
        logits, mean = self._parameters(features, mask)
        choices, continuous = split_action(self._actions, action)
        log_probability = entropy = 0.0
        if logits is not None:
            by_choice = self._choices.one_hot(choices) * factors.log_softmax(logits, self._choices.sizes)
            log_probability += tf.reduce_sum(by_choice, axis=1)
            entropy += losses.categorical_entropy(logits, self._choices.sizes)
        if mean is not None:
            densities = distributions.gaussian_log_density(continuous, mean, self._log_deviation)
            log_probability += tf.reduce_sum(densities, axis=1)
            entropy += tf.reduce_sum(distributions.gaussian_entropy(self._log_deviation))
        return log_probability, entropy

    @property
    def _log_deviation(self) -> Tensor:
        return self._own_log_deviation if self._rows == 1 else tf.tile(self._own_log_deviation, [self._rows])

    def _parameters(self, features: Tensor, mask: Tensor, named: Named = None) -> Tuple[Tensor, Tensor]:
        """The logits and the means. Either may be None."""
        utilities, mean = self._choices.apart(self._network(features, named=named))
        return None if utilities is None else losses.masked(self._choices.scores(utilities), mask), mean


class ReinforceHead(Head):
    """REINFORCE (Williams, 1992) on the reward-to-go."""

    has_target = False
    policy_kind = "stochastic"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._policy = StochasticPolicy(self, config, actions, features)
        self._baseline = None
        if self.agent.baseline == "value":
            self._baseline = self.mlp("baseline", features, 1, output_gain=0.1)
        # With one update a round, the baseline would take most of a run to grow to the size of a return.
        self._horizon = 1 / max(1 - self.agent.discount, 1 / _LONGEST_HORIZON)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        outputs = self._policy.act(features, action_mask, seed, named)
        return outputs if self._baseline is None else {"value": self._value(features), **outputs}

    def loss(self, rows: Rows, target: Any) -> Loss:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
        returns = rows.discounted_return
        if self.agent.baseline == "standardize":
            value = losses.weighted_mean(returns, rows.valid) + tf.zeros_like(returns)
        else:
            value = tf.zeros_like(returns) if self._baseline is None else self._value(rows.features)
        advantage = error = returns - value
        if self.agent.baseline == "standardize":
            advantage *= tf.rsqrt(losses.weighted_mean(tf.square(error), rows.valid) + 1e-8)
        loss = (
            distributions.score_function_term(log_probability, -advantage)
            - self.agent.entropy_bonus * entropy
        )
        if self._baseline is not None:
            loss += losses.squared(error) / self._horizon
        return Loss(loss, tf.abs(error), value)

    def _value(self, features: Tensor) -> Tensor:
        assert self._baseline is not None
        return tf.reshape(self._baseline(features), [-1]) * self._horizon**0.5


class PpoHead(Head):
    """Proximal policy optimisation (Schulman et al., 2017), with a clipped objective and GAE."""

    has_target = False
    policy_kind = "stochastic"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._policy = StochasticPolicy(self, config, actions, features)
        self._critic = self.mlp("critic", features, 1, output_gain=0.1)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        return {**self._policy.act(features, action_mask, seed, named), "value": self._value(features)}

    def prepare(self, rows: Rows) -> Tensors:
        value = self._value(rows.features)
        errors = losses.td_error(value, rows.reward, rows.discount, self._value(rows.next_features))
        decay = self.agent.gae_lambda * rows.discount * rows.continues
        advantage = losses.advantages(errors, decay)
        # Where all steps are alike, advantages are the critic's noise, and following it stops exploration.
        has_signal = tf.maximum(*(losses.varies(x, rows.valid) for x in (rows.reward, rows.discount)))
        followed = has_signal * advantage
        if self.agent.novelty_bonus:
            # Unless they pay better than usual, something better lies where the policy has seldom been.
            is_poor = tf.cast(losses.weighted_mean(rows.reward, rows.valid) < _ROUNDING, tf.float32)
            novelty = losses.novelty_gained(rows.features, rows.next_features, rows.valid)
            followed += (1 - has_signal) * is_poor * losses.advantages(novelty, decay)
        return {
            "log_probability": self._policy.assess(rows.features, rows.action_mask, rows.action)[0],
            "advantage": losses.standardized(followed, rows.valid),
            "value": value,
            "return": value + advantage,
        }

    def loss(self, rows: Rows, target: Any) -> Loss:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
        value = self._value(rows.features)
        error = rows.prepared["return"] - value
        surrogate = losses.clipped_surrogate(
            self._log_ratio(log_probability, rows), rows.prepared["advantage"], self.agent.clip_range
        )
        value_loss = losses.squared(error / _VALUE_GAIN)
        loss = surrogate + value_loss - self.agent.entropy_bonus * entropy
        return Loss(loss, tf.abs(error), value)

    def review(self, rows: Rows) -> Tensors:
        log_probability, entropy = self._policy.assess(rows.features, rows.action_mask, rows.action)
        log_ratio, returns = self._log_ratio(log_probability, rows), rows.prepared["return"]
        by_row = {
            "kl_divergence": tf.expm1(log_ratio) - log_ratio,
            "clipped_share": tf.cast(tf.abs(tf.expm1(log_ratio)) > self.agent.clip_range, tf.float32),
            "entropy": entropy + tf.zeros_like(log_ratio),
        }
        return {
            **{name: losses.weighted_mean(values, rows.valid) for name, values in by_row.items()},
            "explained_variance": losses.explained_variance(rows.prepared["value"], returns, rows.valid),
        }

    def _value(self, features: Tensor) -> Tensor:
        return tf.reshape(self._critic(features), [-1]) * _VALUE_GAIN

    @staticmethod
    def _log_ratio(log_probability: Tensor, rows: Rows) -> Tensor:
        # Padding holds no action of the policy's, and its ratio could overflow.
        difference = log_probability - rows.prepared["log_probability"]
        return tf.minimum(difference if rows.valid is None else difference * rows.valid, _LARGEST_LOG_RATIO)
