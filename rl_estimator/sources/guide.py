"""A rule that watches training's episodes, and says at each observation what it would do."""

import copy
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from rl_estimator.envs.adapter import AS_GIVEN
from rl_estimator.envs.batches import Steps
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.rules import Rule, RulePlayer
from rl_estimator.errors import UserError
from rl_estimator.memory.store import BASELINE_ACTION, BASELINE_WEIGHT
from rl_estimator.specs import Actions
from rl_estimator.specs.arrays import Arrays


class Guide:
    """Its `reset` and `step` are the group's, with the rule's action beside each observation.

    A resumed run replays its episodes through them, which gives a rule that keeps state that state back.
    """

    def __init__(self, envs: EnvGroup, rule: Rule, actions: Actions) -> None:
        self._envs = envs
        self._players = [RulePlayer(own, actions) for own in _one_each(rule, envs.count)]
        self._actions = actions
        self._ages: Dict[int, int] = {}

    def reset(self, env: int, seed: int) -> Optional[Arrays]:
        observation, self._ages[env] = self._envs.reset(env, seed), 0
        return observation and self._advised([env], observation, [False])

    def step(self, envs: Sequence[int], actions: Any) -> Steps:
        steps = self._envs.step(envs, actions)
        if not steps.envs:
            return steps
        ended = [any(flags) for flags in zip(steps.terminated, steps.truncated)]
        return steps._replace(observations=self._advised(steps.envs, steps.observations, ended))

    def _advised(self, envs: Sequence[int], observations: Arrays, ended: Sequence[bool]) -> Arrays:
        """As in the user's own loop, the rule never sees an episode's last observation."""
        actions = np.zeros((len(envs), *self._actions.agent_shape), self._actions.agent_dtype)
        for row, env in enumerate(envs):
            if not ended[row]:
                actions[row] = self._players[env].decide(observations, row, self._ages[env])[0]
                self._ages[env] += 1
        arrays = {name: array for name, array in observations.items() if name != AS_GIVEN}
        return {**arrays, BASELINE_ACTION: actions, BASELINE_WEIGHT: 1 - np.array(ended, np.float32)}


def _one_each(rule: Rule, count: int) -> List[Rule]:
    try:
        return [rule, *(copy.deepcopy(rule) for _ in range(count - 1))]
    except Exception as error:
        raise UserError(
            f"Each environment needs a baseline of its own, and this one cannot be copied ({error}). "
            "Give it a __deepcopy__ method, or set env.num_envs=1."
        ) from None
