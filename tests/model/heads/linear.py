"""Heads without hidden layers and with chosen weights, so that their arithmetic can be done by hand."""

import numpy as np

import rl_estimator as rle
from rl_estimator.model.heads import make_head
from rl_estimator.model.heads.base import Rows
from rl_estimator.model.networks.weights import Weights
from rl_estimator.specs import BoxActions, DiscreteActions
from rl_estimator.system.compat import tf
from tests.model.ops.tensors import new_session

CONTINUOUS = BoxActions((-1.0,), (1.0,), (1,))
_PLAIN = {
    "network.hidden": [],
    "agent.normalize_rewards": False,
    "agent.saturation_penalty": 0,
    "agent.initial_temperature": 1,
}


def discrete(count):
    return DiscreteActions((count,), (0,))


class LinearHeads:
    """An online and a target head, in the default graph. Weights that are not given are 0."""

    def __init__(self, algo, settings, actions, features, online, target=None):
        config = rle.load_config(None, {**_PLAIN, "agent.algo": algo, **settings})
        self._session = new_session()
        self._variables = {}
        self.online, self.target = (
            self._build(scope, config, actions, features, dict(values))
            for scope, values in (("online", online), ("target", target or online))
        )

    def run(self, tensors):
        return self._session.run(tensors)

    def loss(self, **given):
        return self.run(self.online.loss(rows(**given), self.target))

    def gradients(self, loss):
        """By variable, for those that any gradient reaches."""
        found = zip(self._variables, tf.gradients(loss, list(self._variables.values())))
        return self.run({name: gradient for name, gradient in found if gradient is not None})

    def _build(self, scope, config, actions, features, values):
        weights = Weights(scope, 0)
        head = make_head(weights, config, actions, features)
        for variable in weights.variables:
            self._variables[variable.op.name] = variable
            value = values.pop(variable.op.name[len(scope) + 1 :], 0)
            variable.load(np.broadcast_to(value, variable.shape.as_list()), self._session)
        assert not values, f"There are no such weights: {list(values)}"
        return head


def floats(values):
    return tf.constant(values, tf.float32)


def rows(action, noise=None, training=True, reward=None, discount=None, **given):
    return Rows(
        action=tf.constant(action),
        reward=reward and floats(reward),
        discount=discount and floats(discount),
        noise={name: floats(numbers) for name, numbers in (noise or {}).items()},
        training=training,
        **{name: floats(value) for name, value in given.items()},
    )
