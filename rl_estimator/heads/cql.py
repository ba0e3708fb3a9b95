"""Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

from rl_estimator.heads.base import Loss, Rows
from rl_estimator.heads.q import QHead
from rl_estimator.ops import losses

# Normalised values of neighbouring actions differ by little, and a softmax over them would see no difference.
_TEMPERATURE = 0.1


class CqlHead(QHead):
    def loss(self, rows: Rows, target: QHead) -> Loss:
        """The penalty is logsumexp(Q) - Q(logged action), at that temperature."""
        learned = super().loss(rows, target)
        values = losses.masked(self._values.mean(self.outputs(rows.features, None)), rows.action_mask)
        taken = self._choices.one_hot(rows.action)
        penalty = _TEMPERATURE * losses.cross_entropy(values / _TEMPERATURE, taken, self._choices.sizes)
        return learned._replace(loss=learned.loss + self.agent.conservatism * penalty)
