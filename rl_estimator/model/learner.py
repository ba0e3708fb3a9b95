"""A round of updates, as one op."""

import functools
from typing import Any, List, NamedTuple, Tuple

from rl_estimator.errors import UserError, suggest
from rl_estimator.memory.samplers import MINIBATCHES
from rl_estimator.model.agent import Agent, BatchLoss
from rl_estimator.model.heads.base import Objective
from rl_estimator.model.networks.torsos import SideEffects
from rl_estimator.model.ops.loops import every, move_towards, repeat, repeat_in_c
from rl_estimator.model.ops.losses import require_rows, weighted_mean
from rl_estimator.model.ops.optimizers import OPTIMIZERS
from rl_estimator.model.paths import repays_compiling
from rl_estimator.model.sessions import session_config
from rl_estimator.native.piece import CannotCompile
from rl_estimator.system.compat import Tensor, Tensors, tf


class Round(NamedTuple):
    metrics: Tensors  # Means over the round. They exist only once it is over.
    priorities: Tensor  # [updates, batch], if the batches carry importance weights.


def xla_pays(agent: Agent) -> bool:
    return repays_compiling(agent.config) and agent.online.trunk.torso.suits_xla


class Learner:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        # Such batches come from the weights, and gradients must not be traced along them out of the loop.
        self._is_prepared = agent.config.learns_rollouts
        self._settings = settings = agent.config.agent
        self._objectives = first, *later = agent.objectives()
        _require_sound(first, later)
        named = {variable.name for objective in later for variable in objective.variables}
        rest = [variable for variable in agent.online.weights.trainable if variable.name not in named]
        self._optimizers = [
            OPTIMIZERS[objective.optimizer or settings.optimizer](objective.variables or rest, settings)
            for objective in self._objectives
        ]
        self._names = ["loss", "td_error", "mean_value", *(f"{objective.name}_loss" for objective in later)]

    def round(self, batches: Tensors, learning_rate: Tensor, updates_done: Tensor, compiled: bool) -> Round:
        """`batches` are [updates, B, T, ...]."""
        means, priorities = repeat(
            self._update,
            batches,
            {"learning_rate": learning_rate, "updates_done": updates_done},
            len(self._names),
            batches["weight"].shape[1:] if "weight" in batches else None,
            compiled,
        )
        return Round(dict(zip(self._names, means)), priorities)

    def native_round(self, batches: Tensors, learning_rate: Tensor, updates_done: Tensor) -> Round:
        """As `round`, or raises CannotCompile."""
        if not all(x.shape.is_fully_defined() for x in batches.values()):
            raise CannotCompile("its batches change size")
        shared = {"learning_rate": learning_rate, "updates_done": updates_done}
        means, priorities = repeat_in_c(
            self._update,
            batches,
            shared,
            "weight" in batches,
            session_config(self._agent.config.train.threads),
        )
        return Round(dict(zip(self._names, means)), priorities)

    def _update(self, batch: Tensors, shared: Tensors, index: Tensor) -> Tuple[List[Tensor], Tensor]:
        """The metrics wait for all that the update changes."""
        agent, settings = self._agent, self._settings
        number = shared["updates_done"] + tf.cast(index, tf.int64) + 1
        assessed = agent.assess(batch, training=True)
        loss, by_row = assessed.loss(), assessed.by_row
        metrics = [loss, *(weighted_mean(x, assessed.rows.valid) for x in (by_row.error, by_row.value))]
        rates = [
            shared["learning_rate"] * (objective.learning_rate / settings.learning_rate)
            if objective.learning_rate
            else shared["learning_rate"]
            for objective in self._objectives
        ]
        after = [*metrics, *assessed.effects.updates]
        done = self._optimizers[0].minimize(loss, rates[0], number, after, self._is_prepared)
        for objective, *rest in list(zip(self._objectives, self._optimizers, rates))[1:]:
            step = functools.partial(self._later_step, assessed, number, objective, *rest)
            with tf.control_dependencies([done]):
                done = every(objective.period, tf.identity(number), step)
            metrics.append(done)
        if agent.target is not None:
            pairs = [
                (v, source.variable) for v, source in agent.target.weights.paired_with(agent.online.weights)
            ]
            with tf.control_dependencies([done]):
                period = settings.target_every_updates
                done = every(
                    period, tf.identity(number), lambda: [0.0, move_towards(pairs, settings.target_rate)]
                )
        with tf.control_dependencies([done]):
            return [tf.identity(metric) for metric in metrics], assessed.priorities

    def _later_step(
        self, assessed: BatchLoss, number: Tensor, objective: Objective, optimizer: Any, rate: Tensor
    ) -> List[Any]:
        """The loss counts `period` times in the round's mean, since it is 0 in the updates between."""
        rows, target, period = assessed.rows, self._agent.target, objective.period
        by_row = objective.loss(
            rows._replace(features=tf.stop_gradient(rows.features)), target and target.head
        )
        require_rows(by_row, rows.reward)
        loss = assessed.mean(by_row)
        in_branch = period > 1 or self._is_prepared
        return [loss * period, optimizer.minimize(loss, rate, number // period, [loss], in_branch)]


def _require_sound(first: Objective, later: List[Objective]) -> None:
    if first.variables or first.period != 1:
        raise UserError(
            f"The first objective, {first.name}, trains all that no other names, in every update. "
            "Leave out its variables and its period."
        )
    for objective in later:
        if not objective.variables or objective.period < 1:
            raise UserError(f"The objective {objective.name} needs variables, and a period of at least 1.")
    for name in (objective.optimizer for objective in (first, *later)):
        if name is not None and name not in OPTIMIZERS:
            raise UserError(f"{name} is not an optimiser.{suggest(name, OPTIMIZERS)}")


class Rollout:
    """Learning from one fresh rollout: prepare it once, go through it in minibatches, and then look back."""

    def __init__(self, agent: Agent, features: Tensors) -> None:
        """`features` are [items, T, ...] in order, beside the items' indices for each update."""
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
