"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018).

Discrete choices are averaged over exactly (Christodoulou, 2019), and have a temperature of their own
(Delalleau et al., 2019). Given the observation, the discrete and continuous dimensions are independent.
"""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.actions import Choices, join_action, other_seed
from rl_estimator.model.heads.base import Head, Loss, NoiseShapes, Objective, Rows
from rl_estimator.model.heads.values import Critics, actor_objective
from rl_estimator.model.networks.items import Features
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import factors, losses
from rl_estimator.model.ops.distributions import squashed_gaussian_sample
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf

_LOG_DEVIATION_RANGE = (-20.0, 2.0)
_SHARE_OF_FULL_ENTROPY = 0.25  # What choices aim at. A large share would force nearly random ones.
_CONTINUOUS, _CHOICES = "temperature", "discrete_temperature"


class _Draw(NamedTuple):
    continuous: Tensor
    logits: Tensor
    log_probabilities: Dict[str, Tensor]  # By temperature. Of the choices, its mean.


class SacHead(Head):
    policy_kind = "soft"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._dimensions = actions.dimensions
        self._choices = Choices(actions, self.agent.factored)
        outputs = self._choices.utilities + 2 * self._dimensions
        self._actor = self.actor_mlp("actor", features, outputs, sets=2 if self._dimensions else 1)
        self._log_temperatures = {
            name: self.variable(f"actor/log_{name}", math.log(self.agent.initial_temperature))
            for name, is_used in ((_CONTINUOUS, self._dimensions), (_CHOICES, self._choices.sizes))
            if is_used
        }
        self.critics = Critics(weights, config, actions, features)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        logits, mean, log_deviation = self._policy(features, action_mask, named)
        continuous = choices = taken = None
        outputs = {}
        if mean is not None and seed is None:
            continuous = tf.tanh(mean)
        elif mean is not None:
            noise = tf.random.stateless_normal(tf.shape(mean), seed)
            continuous, _ = squashed_gaussian_sample(mean, log_deviation, noise)
        if logits is not None:
            draw = self._choices
            choices = draw.best(logits, None) if seed is None else draw.sample(logits, other_seed(seed))
            taken, outputs["probabilities"] = draw.one_hot(choices, logits), draw.probabilities(logits)
        value = self.critics.lowest(features, continuous, taken)
        return {"action": join_action(choices, continuous), "value": value, **outputs}

    def act_to_imitate(self, rows: Rows) -> Tensors:
        """With a draw's `noise`, so that exploration is held as near to the baseline as the mean is."""
        outputs = self.act(rows.features, rows.action_mask)
        if self._dimensions:
            _, mean, log_deviation = self._policy(rows.features, rows.action_mask)
            drawn, _ = squashed_gaussian_sample(mean, log_deviation, rows.noise["action"])
            outputs["noise"] = drawn - tf.tanh(mean)
        return outputs

    def loss(self, rows: Rows, target: "SacHead") -> Loss:
        draw = self._draw(rows.next_features, rows.next_action_mask, rows.noise.get("next_action"))
        next_value = self._value(target.critics, rows.target_next_features, draw, rows)
        for name, log_probability in draw.log_probabilities.items():
            next_value -= tf.exp(self._log_temperatures[name]) * log_probability
        return self.critics.loss(rows, next_value)

    def actor_loss(self, rows: Rows, target: "SacHead") -> Tensor:
        draw = self._draw(rows.features, rows.action_mask, rows.noise.get("action"))
        loss = -self._value(self.critics, rows.features, draw, rows)
        for name, log_probability in draw.log_probabilities.items():
            log_temperature = tf.convert_to_tensor(self._log_temperatures[name])
            loss += tf.stop_gradient(tf.exp(log_temperature)) * log_probability
            loss += losses.temperature_loss(
                log_temperature, log_probability, self._target_entropy(name, rows)
            )
        return loss

    def objectives(self) -> List[Objective]:
        variables = [*self._actor.variables, *self._log_temperatures.values()]
        return [Objective("critic", self.loss), actor_objective(self.actor_loss, variables, self.agent)]

    def noise_shapes(self) -> NoiseShapes:
        shapes: NoiseShapes = {}
        if self._dimensions:
            shapes.update(next_action=(None, self._dimensions), action=(None, self._dimensions))
        if self.critics.needs_a_draw:
            shapes["choices"] = (None, self._choices.width, 2)
        return shapes

    def narrow_weights(self, factor: Tensor) -> List[Any]:
        """The temperature is what noise may cost, so under a ceiling only the noise that is cheap remains."""
        if not self._dimensions:
            return []
        variable, ceiling = (
            self._log_temperatures[_CONTINUOUS],
            tf.log(self.agent.initial_temperature * factor),
        )
        return [variable.assign(tf.minimum(variable, ceiling), read_value=False)]

    def gauges(self) -> Tensors:
        return {name: tf.exp(variable) for name, variable in self._log_temperatures.items()}

    def _policy(self, features: Tensor, mask: Tensor, named: Named = None) -> Tuple[Tensor, Tensor, Tensor]:
        """The logits, the means and the log-deviations, or None for what these actions lack."""
        utilities, rest = self._choices.apart(self._actor(features, named=named))
        logits = None if utilities is None else losses.masked(self._choices.scores(utilities), mask)
        if rest is None:
            return logits, None, None
        mean, log_deviation = tf.split(rest, 2, axis=1)
        return logits, mean, tf.clip_by_value(log_deviation, *_LOG_DEVIATION_RANGE)

    def _draw(self, features: Tensor, mask: Tensor, noise: Tensor) -> _Draw:
        logits, mean, log_deviation = self._policy(features, mask)
        continuous, log_probabilities = None, {}
        if mean is not None:
            continuous, log_probabilities[_CONTINUOUS] = squashed_gaussian_sample(mean, log_deviation, noise)
        if logits is not None:
            log_probabilities[_CHOICES] = -losses.categorical_entropy(logits, self._choices.sizes)
        return _Draw(continuous, logits, log_probabilities)

    def _value(self, critics: Critics, features: Tensor, draw: _Draw, rows: Rows) -> Tensor:
        if draw.logits is None:
            return critics.lowest(features, draw.continuous)
        drawn = None
        if critics.needs_a_draw:  # Two squared normal numbers sum to an exponential one: the Gumbel trick.
            gumbel = -tf.log(tf.reduce_sum(tf.square(rows.noise["choices"]), axis=2) + 1e-20)
            drawn = self._choices.one_hot(self._choices.best(draw.logits + gumbel, None))
        probabilities = factors.softmax(draw.logits, self._choices.sizes)
        return critics.expected_lowest(features, draw.continuous, probabilities, drawn)

    def _target_entropy(self, name: str, rows: Rows) -> Tensor:
        chosen, sizes = self.agent.target_entropy, self._choices.sizes
        if name == _CONTINUOUS:
            return -self._dimensions if chosen is None else chosen
        if rows.action_mask is None:
            full = sum(map(math.log, sizes))
        else:
            full = losses.categorical_entropy(losses.masked(rows.action_mask, rows.action_mask), sizes)
        # More than the full entropy would raise the temperature for ever.
        return (
            _SHARE_OF_FULL_ENTROPY * full if chosen is None or self._dimensions else tf.minimum(chosen, full)
        )
