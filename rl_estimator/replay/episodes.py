"""A whole episode, as played or as logged."""

from typing import NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.arrays import Arrays


class Episode(NamedTuple):
    observations: Arrays  # One more than there are steps.
    actions: np.ndarray  # In the agent's units.
    rewards: np.ndarray
    terminated: bool
    states: Optional[np.ndarray] = None  # The core's, before each observation.

    def split(self, steps: int) -> Tuple["Episode", "Episode"]:
        """Its first `steps` steps, and the rest. They share the observation between them."""

        def part(start: int, end: int, terminated: bool) -> "Episode":
            observations = {name: column[start : end + 1] for name, column in self.observations.items()}
            states = None if self.states is None else self.states[start : end + 1]
            return Episode(observations, self.actions[start:end], self.rewards[start:end], terminated, states)

        length = len(self.rewards)
        return part(0, steps, self.terminated and steps == length), part(steps, length, self.terminated)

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
