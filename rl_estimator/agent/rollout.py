"""Learning from one fresh rollout: prepare it once, go through it in minibatches, and then look back."""

from rl_estimator.agent.agent import Agent
from rl_estimator.compat import Tensors, tf
from rl_estimator.networks.torsos import SideEffects
from rl_estimator.replay.samplers import MINIBATCHES


class Rollout:
    def __init__(self, agent: Agent, features: Tensors) -> None:
        """`features` are [items, T, ...] in order, beside the items' numbers for each update."""
        self._agent = agent
        self._whole = agent.prepared({name: x for name, x in features.items() if name != MINIBATCHES})
        self.batches = {name: tf.gather(x, features[MINIBATCHES]) for name, x in self._whole.items()}

    def review(self) -> Tensors:
        """The head's metrics. They wait for a torso's BatchNormalization to take in the rollout."""
        agent, effects = self._agent, SideEffects(training=True)
        metrics = agent.online.head.review(agent.rows(self._whole, training=False))
        with tf.control_dependencies(list(metrics.values())):
            agent.features(agent.online, self._whole, effects)
        with tf.control_dependencies(effects.updates):
            return {name: tf.identity(value) for name, value in metrics.items()}
