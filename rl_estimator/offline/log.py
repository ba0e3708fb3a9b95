"""Logged episodes, whatever file they came from."""

import hashlib
from typing import Iterator, NamedTuple, Optional, Sequence

import numpy as np

from rl_estimator.envs.batches import Episode
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays


class Log(NamedTuple):
    """A row is an observation, the action taken on it, and the reward that followed.

    The last row of an episode that was cut is no step: it holds the final observation, and zeros. A
    terminated episode needs no final observation, so all its rows are steps.
    """

    spec: EnvSpec
    observations: Arrays
    actions: np.ndarray  # In the agent's units.
    rewards: np.ndarray
    bounds: np.ndarray  # Episode i has the rows from bounds[i] up to bounds[i + 1].
    terminated: np.ndarray  # For each episode.
    probabilities: Optional[np.ndarray] = None  # That the logging policy gave its action.
    file_rows: int = 0  # How many the files hold. An episode file's or Minari's rows are its steps.
    # Each episode's sum in the files, where they hold rewards in rows that are no steps.
    stated_returns: Optional[np.ndarray] = None
    others: Arrays = {}  # By input, if asked for: the table's own text in each row that is "other".
    unobserved: Arrays = {}  # By name, if asked for: the table's further columns.

    @property
    def episodes(self) -> int:
        return len(self.terminated)

    @property
    def steps(self) -> int:
        return len(self.rewards) - int(np.count_nonzero(~self.terminated))

    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds) - ~self.terminated

    def horizons(self) -> np.ndarray:
        """For each episode: its length if it was cut, and otherwise that of the longest."""
        lengths = self.lengths()
        return np.where(self.terminated, lengths.max(), lengths)

    def ages(self) -> np.ndarray:
        """For each row, the steps before it in its episode."""
        return np.arange(len(self.rewards)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))

    def is_step(self) -> np.ndarray:
        return rows_that_are_steps(self.bounds, self.terminated)

    def steps_left(self) -> np.ndarray:
        """For each row, up to its episode's horizon. It is 0 for a row that is no step."""
        return (np.repeat(self.horizons(), np.diff(self.bounds)) - self.ages()) * self.is_step()

    def returns(self, discount: float = 1.0) -> np.ndarray:
        rewards = self.rewards if discount == 1 else self.rewards * discount ** self.ages()
        return np.add.reduceat(rewards, self.bounds[:-1], dtype=np.float64)

    def whole_returns(self) -> np.ndarray:
        """With every reward that the files hold."""
        return self.returns() if self.stated_returns is None else self.stated_returns

    def take(self, episodes: np.ndarray) -> "Log":
        sizes = self.bounds[episodes + 1] - self.bounds[episodes]
        bounds = np.append(0, sizes.cumsum())
        rows = np.repeat(self.bounds[episodes] - bounds[:-1], sizes) + np.arange(bounds[-1])
        return Log(
            self.spec,
            {name: column[rows] for name, column in self.observations.items()},
            self.actions[rows],
            self.rewards[rows],
            bounds,
            self.terminated[episodes],
            None if self.probabilities is None else self.probabilities[rows],
            stated_returns=None if self.stated_returns is None else self.stated_returns[episodes],
            others={name: column[rows] for name, column in self.others.items()},
            unobserved={name: column[rows] for name, column in self.unobserved.items()},
        )

    def pieces(self, episodes: np.ndarray, rows: int) -> Iterator["Log"]:
        """These episodes in order, in logs of about so many rows."""
        ends = np.diff(self.bounds)[episodes].cumsum()
        for piece in np.split(episodes, np.flatnonzero(np.diff((ends - 1) // rows)) + 1):
            yield self.take(piece)

    def store_rows(self) -> Arrays:
        """As the store takes them. A terminated episode repeats its last observation, which has no value."""
        is_repeated = np.zeros(len(self.rewards), bool)
        is_repeated[self.bounds[1:][self.terminated] - 1] = True
        seen = np.repeat(np.arange(len(self.rewards)), 1 + is_repeated)
        is_terminal = np.append(False, seen[1:] == seen[:-1])
        ages = (self.ages()[seen] + is_terminal).astype(np.int32)
        actions, rewards = (np.roll(column[seen], 1, axis=0) for column in (self.actions, self.rewards))
        actions[ages == 0], rewards[ages == 0] = 0, 0
        observations = {name: column[seen] for name, column in self.observations.items()}
        return {**observations, "action": actions, "reward": rewards, "age": ages, "terminated": is_terminal}

    def each_episode(self) -> Iterator[Episode]:
        for start, end, terminated in zip(self.bounds, self.bounds[1:], self.terminated):
            last = end - (not terminated)
            seen = np.minimum(np.arange(start, last + 1), end - 1)
            observations = {name: column[seen] for name, column in self.observations.items()}
            rewards = self.rewards[start:last].astype(np.float64)
            yield Episode(observations, self.actions[start:last], rewards, bool(terminated))

    def spread_sample(self, rows: int) -> "Log":
        """Whole episodes from all over the log, with at most about so many rows. Only a lone one is cut."""
        if len(self.rewards) <= rows:
            return self
        count = max(1, self.episodes * rows // len(self.rewards))
        log = self.take(np.arange(count) * self.episodes // count)
        if count > 1 or len(log.rewards) <= rows:
            return log
        return Log(
            self.spec,
            {name: column[:rows] for name, column in log.observations.items()},
            log.actions[:rows],
            np.append(log.rewards[: rows - 1], np.float32(0)),
            np.array([0, rows]),
            np.array([False]),
            None if log.probabilities is None else log.probabilities[:rows],
            others={name: column[:rows] for name, column in log.others.items()},
            unobserved={name: column[:rows] for name, column in log.unobserved.items()},
        )

    def digest(self) -> str:
        """The same for the same steps, however they were written down."""
        digest = hashlib.sha1()
        for array in (*self.observations.values(), self.actions, self.rewards, self.bounds, self.terminated):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def rows_that_are_steps(bounds: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    is_step = np.ones(bounds[-1], bool)
    is_step[bounds[1:][~terminated] - 1] = False
    return is_step


def from_episodes(spec: EnvSpec, episodes: Sequence[Episode]) -> Log:
    sizes = [len(episode.rewards) + (not episode.terminated) for episode in episodes]

    def by_row(name: str) -> np.ndarray:
        steps = (getattr(episode, name) for episode in episodes)
        return np.concatenate([np.concatenate([x, np.zeros_like(x[:1])])[:n] for x, n in zip(steps, sizes)])

    observations = {
        field.name: np.concatenate([own.observations[field.name][:n] for own, n in zip(episodes, sizes)])
        for field in spec.inputs
    }
    terminated = np.array([episode.terminated for episode in episodes], bool)
    rewards = by_row("rewards").astype(np.float32)
    log = Log(spec, observations, by_row("actions"), rewards, np.cumsum([0, *sizes]), terminated)
    return log._replace(file_rows=log.steps)


def joined(logs: Sequence[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]

    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(log, name) for log in logs])

    return Log(
        logs[0].spec,
        {name: np.concatenate([log.observations[name] for log in logs]) for name in logs[0].observations},
        column("actions"),
        column("rewards"),
        np.append(0, np.concatenate([np.diff(log.bounds) for log in logs]).cumsum()),
        column("terminated"),
        column("probabilities") if all(log.probabilities is not None for log in logs) else None,
        sum(log.file_rows for log in logs),
        np.concatenate([log.whole_returns() for log in logs]),
        {
            name: np.concatenate([log.others.get(name, np.full(len(log.rewards), None)) for log in logs])
            for name in logs[0].others
        },
    )
