"""A few seconds of random actions on an environment, and what they showed."""

import time
from typing import List, Optional

import numpy as np

from rl_estimator import randomness
from rl_estimator.acting.at_random import random_env_action
from rl_estimator.arrays import Arrays
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.specs import EnvSpec

_MOST_SECONDS = 2
_MOST_STEPS = 20_000
_FEWEST_STEPS = 10


class RandomSample:
    """Of the group's first environment."""

    def __init__(self, group: EnvGroup, spec: EnvSpec, seed: int) -> None:
        self.rewards: List[float] = []
        self.returns: List[float] = []
        self.lengths: List[int] = []
        self.terminated = 0
        self.lowest: Arrays = {}
        self.highest: Arrays = {}
        random = randomness.generator(seed, "check")
        observation: Optional[Arrays] = None
        began, seconds, deadline = 0, 0.0, time.perf_counter() + _MOST_SECONDS
        while len(self.rewards) < (_MOST_STEPS if time.perf_counter() < deadline else _FEWEST_STEPS):
            if observation is None:
                began, started = len(self.rewards), time.perf_counter()
                observation = group.reset(0, int(random.integers(2**31)))
                seconds += time.perf_counter() - started
                self._see(observation)
                continue
            action, started = random_env_action(spec.actions, observation, random), time.perf_counter()
            (step,) = group.step([0], [action])
            seconds += time.perf_counter() - started
            observation = None if step is None or step.terminated or step.truncated else step.observation
            if step is not None:
                self._see(step.observation)
                self.rewards.append(step.reward)
                if observation is None:
                    self.returns.append(sum(self.rewards[began:]))
                    self.lengths.append(len(self.rewards) - began)
                    self.terminated += step.terminated
        self.steps_a_second = len(self.rewards) * group.count / seconds

    def _see(self, observation: Optional[Arrays]) -> None:
        for name, array in (observation or {}).items():
            self.lowest[name] = np.minimum(self.lowest.get(name, array), array)
            self.highest[name] = np.maximum(self.highest.get(name, array), array)
