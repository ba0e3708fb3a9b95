"""DQN (Mnih et al., 2015), with double Q, dueling, noisy layers, distributions and Munchausen targets."""

from typing import Any, Optional

from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.heads.base import Head, Loss, NoiseShapes, Rows
from rl_estimator.heads.values import REPRESENTATIONS
from rl_estimator.networks.layers import Mlp, Named
from rl_estimator.networks.weights import Weights
from rl_estimator.ops import losses


class QHead(Head):
    def __init__(self, weights: Weights, config: Config, actions: Any, features: int) -> None:
        super().__init__(weights, config, actions, features)
        self._count = actions.count
        self._values = REPRESENTATIONS[self.agent.distribution](self.agent)
        noisy_scale = config.exploration.noisy_scale if config.exploration.kind == "noisy_net" else 0
        # [choices of all dimensions, actions]: 1 where the action makes that choice.
        self._choices = actions.choice_matrix() if self.agent.factored and len(actions.sizes) > 1 else None
        self._utilities = self._count if self._choices is None else len(self._choices)
        outputs = (self._utilities + self.agent.dueling) * (self._values.shape or (1,))[0]
        self._network = Mlp(weights.within("q"), config.network, features, outputs, noisy_scale=noisy_scale)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        noise = None if seed is None else tf.random.stateless_normal([self._network.noise_size], seed)
        values = self._values.mean(self.outputs(features, noise, named))
        action = tf.argmax(losses.masked(values, action_mask), axis=1, output_type=tf.int32)
        return {"action": action, "q_values": values}

    def outputs(self, features: Tensor, noise: Optional[Tensor], named: Named = None) -> Tensor:
        """[N, A], or [N, A, Z] for a distribution."""
        outputs = self._network(features, noise, named)
        if self._values.shape:
            outputs = tf.reshape(outputs, [-1, self._utilities + self.agent.dueling, *self._values.shape])
        if not self.agent.dueling:
            return self._by_action(outputs)
        value, utilities = tf.split(outputs, [1, self._utilities], axis=1)
        advantages = self._by_action(utilities)
        return value + (advantages - tf.reduce_mean(advantages, axis=1, keepdims=True))

    def loss(self, rows: Rows, target: "QHead") -> Loss:
        agent, mean = self.agent, self._values.mean
        noise = rows.noise if rows.training else {}
        taken = tf.one_hot(rows.action, self._count)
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
            )
            reward += extra_reward
        else:
            judged = self.outputs(rows.next_features, noise.get("judged")) if agent.double_q else following
            best = tf.argmax(losses.masked(mean(judged), rows.next_action_mask), axis=1, output_type=tf.int32)
            next_policy = tf.one_hot(best, self._count)
        following = self._mix(next_policy, self._values.mixable(following))
        return Loss(*self._values.loss(outputs, reward, rows.discount, following), mean(outputs))

    def noise_shapes(self) -> NoiseShapes:
        size = self._network.noise_size
        return {name: (size,) for name in ("taken", "following", "judged") if size}

    def _by_action(self, utilities: Tensor) -> Tensor:
        """Factored, each action gets the sum of its choices' utilities (Seyde et al., 2023)."""
        if self._choices is None:
            return utilities
        if not self._values.shape:
            return tf.matmul(utilities, self._choices)
        return tf.transpose(tf.tensordot(utilities, self._choices, [[1], [0]]), [0, 2, 1])

    def _mix(self, policy: Tensor, by_action: Tensor) -> Tensor:
        return tf.reduce_sum((policy[:, :, None] if self._values.shape else policy) * by_action, axis=1)
