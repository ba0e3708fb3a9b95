"""What environments give: batches with a row for each environment, and whole episodes.

No batch is changed once it has been handed on, so whoever gets one may keep it without a copy.
"""

import operator
from typing import Any, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.envs.info_metrics import EpisodeInfo
from rl_estimator.specs.arrays import Arrays

# One environment's step: its observation as a batch of one, and then a value for each later field of `Steps`.
Step = Tuple[Arrays, float, bool, bool, Optional[bool], EpisodeInfo]


class Steps(NamedTuple):
    """Single numbers are plain Python, since an array of them would cost more than a small task's step."""

    envs: Sequence[int] = ()  # Those that took their step, in the order asked. One that failed is left out.
    observations: Arrays = {}  # Where an episode ended, its true last one.
    rewards: Sequence[float] = ()
    terminated: Sequence[bool] = ()
    truncated: Sequence[bool] = ()
    successes: Sequence[Optional[bool]] = ()
    infos: Sequence[EpisodeInfo] = ()  # `env.info_metrics`, over each episode so far.

    def only(self, envs: Sequence[int]) -> "Steps":
        rows = [self.envs.index(env) for env in envs]
        scalars: Any = [[column[row] for row in rows] for column in self[2:]]
        return Steps(envs, select(self.observations, rows), *scalars)


def select(batch: Arrays, rows: Any) -> Arrays:
    return {name: column[rows] for name, column in batch.items()}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([*map(operator.itemgetter(name), batches)]) for name in batches[0]}


def with_rows(batch: Arrays, rows: Any, new: Arrays) -> Arrays:
    """A copy, in which these rows are those of `new`."""
    return {name: replaced(column, rows, new[name]) for name, column in batch.items()}


def replaced(array: np.ndarray, rows: Any, new: Any) -> np.ndarray:
    array = array.copy()
    array[rows] = new
    return array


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
