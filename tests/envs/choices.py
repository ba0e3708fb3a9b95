"""An environment with many action dimensions of ten choices each, which costs almost nothing to step."""

import gym
import numpy as np


class Choices(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (8,))

    def __init__(self, dimensions: int):
        self.action_space = gym.spaces.MultiDiscrete([10] * dimensions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._rows, self._step = self.np_random.uniform(-1, 1, (51, 8)).astype(np.float32), 0
        return self._rows[0], {}

    def step(self, action):
        self._step += 1
        return self._rows[self._step], float(action[0] == action[1]), False, self._step == 50, {}
