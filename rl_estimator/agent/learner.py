"""A round of updates, as one op."""

from typing import Any, List, NamedTuple, Tuple

from rl_estimator.agent.agent import Agent
from rl_estimator.compat import Tensor, Tensors, keep_old_values, tf, xla_compile
from rl_estimator.ops.losses import weighted_mean
from rl_estimator.ops.updates import Adam, every, move_towards

_UPDATES_THAT_REPAY_COMPILING = 3000


class Round(NamedTuple):
    metrics: Tensors  # Means over the round. They exist only once it is over.
    priorities: Tensor  # [updates, batch], if the batches carry importance weights.


def xla_pays(agent: Agent) -> bool:
    train = agent.config.train
    updates = (train.env_steps - train.warmup_steps) / train.collect_steps * train.updates
    return (
        updates >= _UPDATES_THAT_REPAY_COMPILING
        and agent.online.trunk.torso.suits_xla
        and not agent.config.on_policy
    )


class Learner:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._settings = settings = agent.config.agent
        actor_variables = agent.online.head.actor_variables
        others = [v for v in agent.online.weights.trainable if not any(v is own for own in actor_variables)]
        self._adam = Adam(others, settings.adam_epsilon, settings.max_gradient_norm)
        self._actor_adam = Adam(actor_variables, settings.adam_epsilon, settings.max_gradient_norm)
        targets = agent.target.weights.variables if agent.target else []
        self._changing = [*others, *actor_variables, *self._adam.slots, *self._actor_adam.slots, *targets]
        self._names = ["loss", "td_error", "mean_value"] + (["actor_loss"] if actor_variables else [])

    def round(self, batches: Tensors, learning_rate: Tensor, updates_done: Tensor, compiled: bool) -> Round:
        """`batches` are [updates, B, T, ...]."""
        names, count = list(batches), int(batches["reward"].shape[0])
        wants_priorities = "weight" in batches

        def loop(learning_rate: Tensor, updates_done: Tensor, *stacked: Tensor) -> List[Tensor]:
            def body(index: Tensor, totals: Tensor, *priorities: Any) -> List[Any]:
                with tf.control_dependencies([index]):  # Variables are read anew in each turn.
                    batch = {name: tf.gather(x, index) for name, x in zip(names, stacked)}
                    number = updates_done + tf.cast(index, tf.int64) + 1
                    unused = keep_old_values(self._changing if compiled else [])
                    metrics, errors = self._update(batch, learning_rate, number)
                    metrics = tf.stack([*metrics, unused])
                with tf.control_dependencies([metrics]):
                    return [
                        index + 1,
                        totals + metrics,
                        *(array.write(index, errors) for array in priorities),
                    ]

            for x, given in zip(stacked, batches.values()):
                x.set_shape(given.shape)
            with tf.control_dependencies([updates_done]):
                carried = [tf.identity(0), tf.zeros(len(self._names) + 1)]
            if wants_priorities:
                carried.append(tf.TensorArray(tf.float32, count, element_shape=batches["weight"].shape[1:]))
            if count == 1:
                carried = body(*carried)
            else:
                carried = tf.while_loop(
                    lambda index, *_: index < count, body, carried, None, 1, back_prop=False
                )
            return [carried[1] / count, *(array.stack() for array in carried[2:])]

        inputs = [learning_rate, updates_done, *batches.values()]
        means, *priorities = xla_compile(loop, inputs) if compiled else loop(*inputs)
        metrics = dict(zip(self._names, tf.unstack(means, len(self._names) + 1)))
        return Round(metrics, priorities[0] if priorities else None)

    def _update(self, batch: Tensors, learning_rate: Tensor, number: Tensor) -> Tuple[List[Tensor], Tensor]:
        """Update `number` of the run, from 1. The metrics wait for all that it changes."""
        agent, settings = self._agent, self._settings
        assessed = agent.assess(batch, training=True)
        rows, loss = assessed.rows, assessed.loss()
        metrics = [
            loss,
            *(weighted_mean(x, rows.valid) for x in (assessed.by_row.error, assessed.by_row.value)),
        ]
        done = self._adam.minimize(loss, learning_rate, number, [*metrics, *assessed.effects.updates])

        def train_actor() -> List[Any]:
            # The torso and the core learn from the critics alone.
            loss = assessed.mean(agent.online.head.actor_loss(tf.stop_gradient(rows.features), rows.noise))
            rate = learning_rate * (
                (settings.actor_learning_rate or settings.learning_rate) / settings.learning_rate
            )
            period = settings.actor_every_updates
            step = self._actor_adam.minimize(loss, rate, number // period, [loss], in_branch=period > 1)
            return [loss * period, step]

        if agent.online.head.actor_variables:
            with tf.control_dependencies([done]):
                done = every(settings.actor_every_updates, tf.identity(number), train_actor)
            metrics.append(done)
        if agent.target is not None:
            pairs = agent.target.weights.variables, agent.online.weights.variables
            with tf.control_dependencies([done]):
                period = settings.target_every_updates
                done = every(
                    period, tf.identity(number), lambda: [0.0, move_towards(*pairs, settings.target_rate)]
                )
        with tf.control_dependencies([done]):
            return [tf.identity(metric) for metric in metrics], assessed.priorities
