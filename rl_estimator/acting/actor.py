"""The network as collectors see it."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np
from typing_extensions import Protocol

from rl_estimator.arrays import Arrays

Decisions = Tuple[Any, Sequence[np.ndarray]]


class Player(Protocol):
    """Takes each environment's observation and state. Gives an array of actions, and states.

    Actions are in the agent's units.
    """

    state_size: int
    core_state_size: int  # The core's part comes first in a state; stacked frames follow.

    def greedy(self, observations: List[Arrays], states: List[np.ndarray]) -> Decisions: ...

    def value(self, observation: Arrays, state: np.ndarray) -> Optional[float]:
        """What the head expects from here on, in units of reward, if it has such a notion."""


class Actor(Player, Protocol):
    """A Player that can also explore."""

    def sample(self, observations: List[Arrays], states: List[np.ndarray], seed: int) -> Decisions:
        """From the head's own distribution, or through its noisy layers."""

    def perturb(self, env: int, seed: int) -> None:
        """Draws this environment's noisy copy of the weights anew."""

    def perturbed(self, env: int, observation: Arrays, state: np.ndarray) -> Decisions: ...
