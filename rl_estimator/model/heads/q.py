"""Q-learning: DQN, and CQL for logs."""

from typing import Optional

from rl_estimator.config.schema import Config
from rl_estimator.model.heads.actions import Choices
from rl_estimator.model.heads.base import Head, Loss, NoiseShapes, Rows
from rl_estimator.model.heads.values import REPRESENTATIONS
from rl_estimator.model.networks.items import Features, head_mlp
from rl_estimator.model.networks.layers import Named, second_size
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors, tf

# Normalised values of neighbouring actions differ by little, and a softmax over them would see no difference.
_TEMPERATURE = 0.1


class QHead(Head):
    """DQN (Mnih et al., 2015), with double Q, dueling, noisy layers, distributions and Munchausen targets."""

    policy_kind = "greedy"

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        super().__init__(weights, config, actions, features)
        self._choices = Choices(actions, self.agent.factored)
        self._values = REPRESENTATIONS[self.agent.distribution](self.agent)
        noisy_scale = config.exploration.noisy_scale if config.exploration.kind == "noisy_net" else 0
        atoms = self.agent.atoms if self._values.shape else 1
        values = atoms if self.agent.dueling else 0  # The state's value comes first.
        outputs = values + self._choices.utilities * atoms
        self._network = head_mlp(
            weights.within("q"), config.network, features, outputs, values, noisy_scale=noisy_scale
        )

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        noise = None if seed is None else tf.random.stateless_normal([self._network.noise_size], seed)
        values = self._values.mean(self.outputs(features, noise, named))
        action = self._choices.best(values, action_mask)
        return {"action": action, "q_values": self._choices.action_values(values, action_mask)}

    def outputs(self, features: Tensor, noise: Optional[Tensor], named: Named = None) -> Tensor:
        """[N, scores], or [N, scores, Z] for a distribution. An action's value is the sum of its scores."""
        outputs = self._network(features, noise, named)
        if self._values.shape:
            outputs = tf.reshape(outputs, [-1, second_size(outputs) // self.agent.atoms, self.agent.atoms])
        return self._choices.dueling(outputs) if self.agent.dueling else self._choices.scores(outputs)

    def loss(self, rows: Rows, target: "QHead") -> Loss:
        agent, mean = self.agent, self._values.mean
        noise = rows.noise if rows.training else {}
        taken = self._choices.one_hot(rows.action)
        outputs = self._mix(taken, self.outputs(rows.features, noise.get("taken")))
        following = target.outputs(rows.target_next_features, noise.get("following"))
        reward = rows.reward
        if agent.munchausen:
            next_policy, extra_reward = losses.munchausen_terms(
                losses.masked(
                    mean(target.outputs(rows.target_features, noise.get("judged"))), rows.action_mask
                ),
                taken,
                losses.masked(mean(following), rows.next_action_mask),
                rows.discount,
                agent.munchausen_scale,
                agent.munchausen_temperature,
                self._choices.sizes,
            )
            reward += extra_reward
        else:
            judged = self.outputs(rows.next_features, noise.get("judged")) if agent.double_q else following
            next_policy = self._choices.one_hot(self._choices.best(mean(judged), rows.next_action_mask))
        following = self._mix(next_policy, self._values.mixable(following))
        return Loss(*self._values.loss(outputs, reward, rows.discount, following), mean(outputs))

    def noise_shapes(self) -> NoiseShapes:
        size = self._network.noise_size
        return {name: (size,) for name in ("taken", "following", "judged") if size}

    def _mix(self, policy: Tensor, by_action: Tensor) -> Tensor:
        return tf.reduce_sum((policy[:, :, None] if self._values.shape else policy) * by_action, axis=1)


class CqlHead(QHead):
    """Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

    def loss(self, rows: Rows, target: QHead) -> Loss:
        """The penalty is logsumexp(Q) - Q(logged action), at that temperature."""
        learned = super().loss(rows, target)
        values = losses.masked(self._values.mean(self.outputs(rows.features, None)), rows.action_mask)
        taken = self._choices.one_hot(rows.action)
        penalty = _TEMPERATURE * losses.cross_entropy(values / _TEMPERATURE, taken, self._choices.sizes)
        return learned._replace(loss=learned.loss + self.agent.conservatism * penalty)
