"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor is also drawn towards the logged actions."""

from rl_estimator.compat import Tensor, tf
from rl_estimator.heads.base import Rows
from rl_estimator.heads.deterministic import DeterministicHead
from rl_estimator.ops import losses


class Td3BcHead(DeterministicHead):
    def actor_loss(self, rows: Rows, target: DeterministicHead) -> Tensor:
        """The critic's pull is scaled to `agent.departure` times the log's, so no unit of reward matters."""
        raw = self._actor(rows.features)
        action = tf.tanh(raw)
        held = tf.stop_gradient(action)
        (slope,) = tf.gradients(self.critics.first(rows.features, held), held)

        def size(x: Tensor) -> Tensor:
            return tf.sqrt(losses.weighted_mean(tf.reduce_sum(tf.square(x), axis=1), rows.valid) + 1e-20)

        pull = slope * (self.agent.departure * size(held - rows.action) / size(slope))
        loss = tf.reduce_sum(losses.squared(action - tf.stop_gradient(rows.action + pull)), axis=1)
        return loss + self.agent.saturation_penalty * losses.saturation(raw)
