"""The user's own code behind a stored run. The archives name it, so it must not change."""

import gym
import numpy as np


class Line(gym.Env):
    point = gym.spaces.Box(-3, 3, (1,))
    observation_space = gym.spaces.Dict(achieved_goal=point, desired_goal=point, observation=point)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers(-3, 4, (2, 1)).astype(np.float32)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        self.place = np.clip(self.place + (1 if action else -1), -3, 3)
        return self.observe(), float(self.compute_reward(self.place, self.goal, {})), False, self.age == 8, {}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(axis=-1)
