"""Random actions, as the baseline that a run must beat."""

from typing import Any, List, Optional

import numpy as np

from rl_estimator.acting.actor import Decisions
from rl_estimator.arrays import Arrays
from rl_estimator.specs import ACTION_MASK, Actions, DiscreteActions


def random_action(actions: Actions, observation: Arrays, random: np.random.Generator) -> Any:
    """In the agent's units, and allowed by the observation's mask."""
    if not isinstance(actions, DiscreteActions):
        return random.uniform(-1, 1, actions.agent_shape).astype(np.float32)
    if ACTION_MASK not in observation:
        return int(random.random() * actions.count)
    allowed = actions.allowed(observation[ACTION_MASK])
    return allowed[int(random.random() * len(allowed))]


class RandomPlayer:
    state_size = core_state_size = 0

    def __init__(self, actions: Actions, random: np.random.Generator) -> None:
        self._actions = actions
        self._random = random

    def greedy(self, observations: List[Arrays], states: List[np.ndarray]) -> Decisions:
        return [
            random_action(self._actions, observation, self._random) for observation in observations
        ], states

    def value(self, observation: Arrays, state: np.ndarray) -> Optional[float]:
        return None
