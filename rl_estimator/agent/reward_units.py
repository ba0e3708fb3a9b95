"""Between the task's units of reward and the networks'."""

from typing import Any, List

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import AgentConfig
from rl_estimator.networks.reward_normalizer import RewardNormalizer


class RewardUnits:
    """Batches come clipped and times `agent.reward_scale`. Normalising keeps that factor."""

    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent
        self.normalizer = RewardNormalizer() if agent.normalize_rewards else None

    def update(self, fresh: Tensors) -> List[Any]:
        """The ops that take new steps into the statistics."""
        return [self.normalizer.update(fresh["reward"], fresh["discount"])] if self.normalizer else []

    def for_networks(self, batch: Tensors) -> Tensors:
        normalizer, factor = self.normalizer, self._agent.reward_scale
        if normalizer is None:
            return batch
        rewards = batch["reward"] / factor
        changed = {"reward": normalizer.normalize(rewards, batch["discount"], self._agent.n_step)}
        if "return" in batch:
            # What follows a time-out is a mere baseline only while no action can end an episode.
            tail = batch["return_discount"] * tf.cast(~normalizer.has_seen_termination(), tf.float32)
            steps = 1 / max(1 - self._agent.discount, 1e-6)
            changed["return"] = normalizer.normalize(batch["return"] / factor, tail, steps)
        return {**batch, **{name: x * factor for name, x in changed.items()}}

    def value(self, value: Tensor) -> Tensor:
        """A network's value in the task's units."""
        value = value / self._agent.reward_scale
        return self.normalizer.restore(value) if self.normalizer else value

    def error(self, error: Tensor) -> Tensor:
        """A TD error in the task's units, where rewards are normalised and the error has a unit."""
        if self.normalizer is None or self._agent.distribution != "none" or self._agent.value_rescaling:
            return error
        return error * (self.normalizer.scale / self._agent.reward_scale)

    def reported(self, metrics: Tensors) -> Tensors:
        """What changes in a round's metrics."""
        if self.normalizer is None:
            return {}
        return {
            "mean_value": self.value(metrics["mean_value"]),
            "td_error": self.error(metrics["td_error"]),
            "value_offset": tf.identity(self.normalizer.offset),
            "value_scale": tf.identity(self.normalizer.scale),
        }
