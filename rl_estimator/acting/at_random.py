"""Random actions, as the baseline that a run must beat."""

from typing import Any, List, Optional

import numpy as np

from rl_estimator.acting.actor import Decisions
from rl_estimator.arrays import Arrays
from rl_estimator.specs import ACTION_MASK, Actions


def random_env_action(actions: Actions, observation: Arrays, random: np.random.Generator) -> Any:
    return actions.to_env(actions.random(random, observation.get(ACTION_MASK)))


class RandomPlayer:
    state_size = core_state_size = 0

    def __init__(self, actions: Actions, random: np.random.Generator) -> None:
        self._actions = actions
        self._random = random

    def greedy(self, observations: List[Arrays], states: List[np.ndarray]) -> Decisions:
        return [self._actions.random(self._random, seen.get(ACTION_MASK)) for seen in observations], states

    def value(self, observation: Arrays, state: np.ndarray) -> Optional[float]:
        return None
