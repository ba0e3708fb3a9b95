"""Noisy copies of the weights, and the scale of their noise (Plappert et al., 2018)."""

from typing import Any

from rl_estimator.agent.agent import Agent
from rl_estimator.agent.network import Network
from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.ops.losses import weighted_mean
from rl_estimator.specs import ACTION_MASK

_GROWTH = 1.03  # In each round.
_SCALE_RANGE = (1e-6, 10.0)


class ParameterNoise:
    """With a core only the head is perturbed, so that the states stored in replay stay the learner's."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        initial = agent.config.exploration.initial_parameter_scale
        self.scale = tf.Variable(initial, trainable=False, name="parameter_noise_scale", use_resource=True)

    def copy(self, scope: str) -> Network:
        return self._agent.copy(scope, share_trunk=self._agent.config.has_memory)

    def perturb(self, copy: Network, seed: Tensor) -> Any:
        """The op that sets a copy to the online weights plus noise. `seed` is an int64 scalar."""
        assignments = []
        for index, (variable, source) in enumerate(copy.weights.paired_with(self._agent.online.weights)):
            value = source.variable
            if source.perturbable:
                value = value + self.scale * tf.random.stateless_normal(
                    variable.shape, tf.stack([seed, index])
                )
            assignments.append(variable.assign(value, read_value=False))
        return tf.group(assignments)

    def adapt(self, probe: Network, batch: Tensors, seed: Tensor) -> Tensors:
        """Measures how far fresh noise moves a batch's actions, and nudges the scale towards the goal."""
        agent = self._agent
        mask = batch.get(ACTION_MASK)
        if mask is not None:
            steps = int(batch["reward"].shape[1])
            mask = agent.encoder.action_mask(tf.reshape(mask[:, -steps:], [-1, int(mask.shape[2])]))
        with tf.control_dependencies([self.perturb(probe, seed)]):
            features = agent.features(agent.online, batch)[0]
            clean = agent.online.head.act(features, mask)["action"]
            noisy_features = (
                features if probe.trunk is agent.online.trunk else agent.features(probe, batch)[0]
            )
            noisy = probe.head.act(noisy_features, mask)["action"]
        valid = tf.reshape(tf.cast(batch["valid"], tf.float32), [-1]) if "valid" in batch else None
        if clean.dtype.is_integer:
            differs = tf.cast(tf.not_equal(clean, noisy), tf.float32)
            distance = weighted_mean(
                differs if len(differs.shape) == 1 else tf.reduce_mean(differs, 1), valid
            )
        else:
            distance = tf.sqrt(weighted_mean(tf.reduce_mean(tf.square(clean - noisy), axis=1), valid))
        too_far = distance > agent.config.exploration.parameter_distance
        with tf.control_dependencies([distance]):
            scale = tf.clip_by_value(self.scale * tf.where(too_far, 1 / _GROWTH, _GROWTH), *_SCALE_RANGE)
        with tf.control_dependencies([self.scale.assign(scale, read_value=False)]):
            return {"parameter_scale": tf.identity(scale), "parameter_distance": distance}
