"""A whole episode, as played or as logged."""

from typing import NamedTuple, Optional

import numpy as np

from rl_estimator.specs import Arrays


class Episode(NamedTuple):
    observations: Arrays  # One more than there are steps.
    actions: np.ndarray  # In the agent's units.
    rewards: np.ndarray
    terminated: bool
    states: Optional[np.ndarray] = None  # The core's, before each observation.

    def rows(self) -> Arrays:
        """As the store takes them."""
        ages = np.arange(len(self.rewards) + 1, dtype=np.int32)
        return {
            **self.observations,
            **({} if self.states is None else {"state": self.states}),
            "action": np.concatenate([np.zeros_like(self.actions[:1]), self.actions]),
            "reward": np.append(0, self.rewards),
            "age": ages,
            "terminated": (ages == ages[-1]) & self.terminated,
        }
