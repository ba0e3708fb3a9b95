"""Who chooses actions, as collectors see it. It takes and gives batches, with a row for each environment."""

from typing import Optional, Tuple

import numpy as np
from typing_extensions import Protocol

from rl_estimator.specs import ACTION_MASK, Actions
from rl_estimator.specs.arrays import Arrays

Decisions = Tuple[np.ndarray, np.ndarray]  # Actions in the agent's units, and the next states.

CONSTANT_ACTIONS = 5  # The most that a run is compared with.


class Player(Protocol):
    """States are float32 [batch, state_size], even where that size is 0."""

    state_size: int
    core_state_size: int  # The core's part comes first in a state; stacked frames follow.

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions: ...

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        """What the head expects from here on, in units of reward, if it has such a notion."""


class Actor(Player, Protocol):
    """A Player that can also explore."""

    def sample(self, observations: Arrays, states: np.ndarray, seed: int) -> Decisions:
        """From the head's own distribution, or through its noisy layers."""

    def perturb(self, env: int, seed: int) -> None:
        """Draws this environment's noisy copy of the weights anew."""

    def perturbed(self, env: int, observations: Arrays, states: np.ndarray) -> Decisions: ...


class RandomPlayer:
    """The baseline that a run must beat."""

    state_size = core_state_size = 0

    def __init__(self, actions: Actions, random: np.random.Generator) -> None:
        self._actions = actions
        self._random = random

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions:
        masks = observations.get(ACTION_MASK, [None] * len(states))
        return np.array([self._actions.random(self._random, mask) for mask in masks]), states

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return None


class Forbidden(Exception):
    """The mask does not allow a constant action."""


class ConstantPlayer:
    """Takes one of the agent's actions, whatever it sees."""

    state_size = core_state_size = 0

    def __init__(self, actions: Actions, action: np.ndarray) -> None:
        self._actions = actions
        self._action = action

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions:
        actions, masks = np.array([self._action] * len(states)), observations.get(ACTION_MASK)
        if masks is not None and not self._actions.allows(masks, actions).all():
            raise Forbidden
        return actions, states

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return None


def constant_actions(actions: Actions) -> np.ndarray:
    """A batch that is spread evenly from the lowest action to the highest, in all dimensions at once."""
    levels = np.linspace(0, 1, CONSTANT_ACTIONS)[:, None]
    choices = np.rint(levels * (np.array(actions.choice_counts) - 1)).astype(np.int64)
    continuous = np.repeat(2 * levels - 1, actions.dimensions, axis=1)
    parts = [choices[:, p.choices] if p.space.sizes else continuous[:, p.continuous] for p in actions.parts]
    return np.unique(actions.join(parts), axis=0)
