"""Actions as a policy's state records them. The last numbers of a state are the latest action.

They are in the environment's units, part after part, so that the caller of a raw export can overwrite them.
A label is recorded as its index.
"""

import numpy as np

from rl_estimator.specs.actions import Actions


class RecordedActions:
    """A record is `columns @ matrix + offset`, for an action's choices and then its ±1 values."""

    def __init__(self, actions: Actions) -> None:
        choices = len(actions.choice_counts)
        self.width = choices + actions.dimensions
        self.combinations = actions.combinations() if actions.kind == "discrete" else None
        self.matrix, self.offset = np.zeros((self.width, self.width)), np.zeros(self.width)
        for _, _, space, own_choices, own_continuous in actions.parts:
            # Both slices count what came before this part.
            places = own_choices.start + own_continuous.start + np.arange(len(space.sizes or space.low))
            if space.sizes:
                self.matrix[np.r_[own_choices], places] = 1
                self.offset[places] = 0 if space.labels else space.start
            else:
                low, high = np.array(space.low, np.float64), np.array(space.high, np.float64)
                self.matrix[choices + np.r_[own_continuous], places] = np.where(high > low, high - low, 1) / 2
                self.offset[places] = (low + high) / 2

    def columns(self, actions: np.ndarray) -> np.ndarray:
        """For a batch of the agent's actions."""
        return actions if self.combinations is None else self.combinations[actions]

    def written_into(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """A copy of a batch of states, with these of the agent's actions as the latest."""
        states = np.array(states, np.float32)
        states[:, -self.width :] = self.columns(actions).dot(self.matrix) + self.offset
        return states
