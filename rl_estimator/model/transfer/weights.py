"""An old run's weights, changed so that they mean the same in a new run's spaces and statistics.

Only the first and the last layer of each network know of the spaces, and their stored names find them.
All is exact but an actor under new bounds, whose squashing no linear change undoes: that is fitted.
"""

import logging
from typing import Any, Optional

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.model.agent import Agent
from rl_estimator.model.heads.actions import Choices
from rl_estimator.model.networks.keras_torso import TorsoFn
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.model.sessions import session_config
from rl_estimator.model.transfer import drift
from rl_estimator.model.transfer.actions import carry_actions
from rl_estimator.model.transfer.fit import part_of, require_fit
from rl_estimator.model.transfer.matching import (
    match_actions,
)
from rl_estimator.model.transfer.observations import carry_observations
from rl_estimator.model.transfer.old_run import (
    ACTORS,
    ONLINE,
    REWARD_STATISTICS,
    TARGET,
    OldRun,
    OldWeights,
)
from rl_estimator.model.transfer.refitting import features_on, refitted, softened
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system.compat import tf

logger = logging.getLogger(__name__)


def transferred(
    old: OldRun, config: Config, spec: EnvSpec, torso_fn: Optional[TorsoFn], rows: Optional[Arrays]
) -> Arrays:
    """Values for the new run's variables, by name.

    `rows` are stretches of the new task's replay, by column. Without them the statistics stay as they were.
    """
    with tf.Graph().as_default(), tf.Session(config=session_config(1)) as session:
        return _Transfer(old, Agent(config, spec, torso_fn), session, rows, bool(torso_fn)).run()


class _Transfer:
    def __init__(
        self, old: OldRun, agent: Agent, session: Any, rows: Optional[Arrays], has_torso: bool
    ) -> None:
        self._old, self._agent, self._session, self._rows = old, agent, session, rows
        self._variables = {variable.op.name: variable for variable in agent.learned_variables}
        self._carried = OldWeights(old, agent, has_torso)
        self._actions = match_actions(old.spec.actions, agent.spec.actions)
        self._rewards = np.zeros(0) if rows is None else rows["reward"][rows["age"] > 0].astype(np.float64)
        self._earns_the_same = drift.earns_the_same(self._rewards, old.reward_per_step)

    def run(self) -> Arrays:
        carry_observations(self._carried, self._rows, self._earns_the_same)
        if not self._actions.is_same:
            carry_actions(self._carried, self._actions)
        require_fit(self._carried)
        weights = {
            name: self._carried.values[name] for name in self._variables if name in self._carried.values
        }
        fresh = sorted({part_of(name) for name in self._variables if name not in weights} - {""})
        if fresh and self._rows is not None:  # Without rows, it is only for warm-up.
            logger.info("That run lacks these parts, which start anew: %s.", ", ".join(fresh))
        self._session.run(tf.global_variables_initializer())
        assign_values(self._session, [self._variables[name] for name in weights], list(weights.values()))
        reward_statistics = self._reward_statistics()
        weights.update(reward_statistics)
        has_new_rewards = bool(reward_statistics) or (
            self._agent.config.on_policy and self._earns_otherwise()
        )
        if has_new_rewards or not self._actions.is_same:
            self._adapt_actor(weights, has_new_rewards)
        for entry in self._agent.online.weights.entries:
            if entry.initial_value and entry.variable.op.name not in weights:
                weights[entry.variable.op.name] = entry.initial_value()
        for name in self._variables:
            if name.startswith(TARGET) and name not in weights and _online_twin(name) in weights:
                weights[name] = weights[_online_twin(name)]
        return weights

    def _earns_otherwise(self) -> bool:
        """Known only if the old run was evaluated on the task that it trained on."""
        is_known = self._old.reward_per_step is not None and not self._old.config.eval.env_kwargs
        return is_known and len(self._rewards) > 0 and not self._earns_the_same

    def _adapt_actor(self, weights: Arrays, has_new_rewards: bool) -> None:
        """Its greedy actions stay. With new ones to try, or new rewards, it explores as a new actor does."""
        actions, config = self._actions, self._agent.config
        output = next((x for x in self._carried.layers(f"({ACTORS})/output") if x.startswith(ONLINE)), None)
        if output is None or not self._carried.knows_head:
            return
        network = output.split("/")[1]
        utilities = Choices(actions.new, config.agent.factored).utilities
        features = features_on(self._agent, self._session, self._rows)
        actor = {name: x for name, x in weights.items() if name.startswith(f"{ONLINE}{network}/")}
        if not actions.has_same_bounds:
            actor.update(refitted(actor, network, config, features, actions, utilities))
        if utilities and (actions.has_new_choices or has_new_rewards) and not config.learns_from_logs:
            actor.update(softened(actor, network, config, features, utilities))
            actor.pop("online/actor/log_discrete_temperature", None)
        if actions.has_new_range or has_new_rewards:
            weights.pop("online/log_deviation", None)
            actor.pop("online/actor/log_temperature", None)
            for name in (
                output + "kernel",
                output + "bias",
            ):  # After the means come the log-deviations.
                actor[name] = np.array(actor[name])
                actor[name][..., utilities + actions.new.dimensions :] = 0
        for name in [name for name in weights if name.split("/")[1] == network]:
            del weights[name]  # The target's too, which then follows the online one.
        weights.update(actor)

    def _reward_statistics(self) -> Arrays:
        """Those of the rows alone, if rewards have moved. The old values are then read in the new units."""
        agent, normalizer, rewards = self._agent.config.agent, self._agent.rewards.normalizer, self._rewards
        if normalizer is None or self._rows is None or not len(rewards):
            return {}
        if agent.reward_clip:
            rewards = np.clip(rewards, -agent.reward_clip, agent.reward_clip)
        if REWARD_STATISTICS + "products" not in self._carried.values:
            return {}
        products, scale = (self._carried.values[REWARD_STATISTICS + name] for name in ("products", "scale"))
        if not drift.rewards_have_moved(products, scale, rewards, self._earns_the_same):
            return {}
        logger.info("The rewards are unlike the old run's, so their statistics start anew.")
        discounts = agent.discount * ~self._rows["terminated"][self._rows["age"] > 0]
        self._session.run(tf.variables_initializer(normalizer.variables))
        self._session.run(normalizer.update(tf.constant(rewards), tf.constant(discounts)))
        return self._session.run({variable.op.name: variable for variable in normalizer.variables})


def _online_twin(name: str) -> str:
    return ONLINE + name[len(TARGET) :]
