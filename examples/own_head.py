"""Expected SARSA as a head of your own. From this folder:

rl-estimator train --env=CartPole-v1 --algo=own_head:ExpectedSarsa --env_steps=25000 --model_dir=runs/sarsa \\
    --set=agent.head_kwargs.temperature=0.01
"""

import tensorflow.compat.v1 as tf

import rl_estimator as rle


def only_allowed(values, mask):
    return values if mask is None else values * mask - 1e9 * (1 - mask)


class ExpectedSarsa(rle.Head):
    """Learns the values of a policy that takes each action with a chance that grows with its value."""

    action_kinds = ("discrete",)
    defaults = {"agent.learning_rate": 2e-3, "agent.target_every_updates": 50, "network.layer_norm": True}

    def __init__(self, weights, config, actions, features, temperature=0.01):
        super().__init__(weights, config, actions, features)
        self.count = actions.count
        self.temperature = temperature
        self.values = self.mlp("q", features, actions.count)

    def act(self, features, action_mask, seed=None, named=None):
        values = self.values(features, named=named)
        action = tf.argmax(only_allowed(values, action_mask), axis=1, output_type=tf.int32)
        return {"action": action, "q_values": values}

    def loss(self, rows, target):
        value = tf.reduce_sum(self.values(rows.features) * tf.one_hot(rows.action, self.count), axis=1)
        following = target.values(rows.target_next_features)
        policy = tf.nn.softmax(only_allowed(following / self.temperature, rows.next_action_mask))
        goal = rows.reward + rows.discount * tf.reduce_sum(policy * following, axis=1)
        error = tf.stop_gradient(goal) - value
        return rle.Loss(loss=tf.square(error) / 2, error=tf.abs(error), value=value)
