"""Tiny tasks whose best behaviour is known, and which no untrained policy does well."""

import gym
import numpy as np


class Throw(gym.Env):
    """The first action throws a ball at a target of ±0.5, and three steps later it lands.

    Landing pays 2, less twice the miss. Throwing towards the target costs at once, and throwing away from it
    pays, so a learner that does not carry values back throws the wrong way.
    """

    STEPS = 4
    COST, PRIZE = 0.25, 2.0  # Of the best throw.
    observation_space = gym.spaces.Box(-1, 1, (STEPS + 2,))

    def __init__(self, continuous):
        self.continuous = continuous
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = options["target"] if options else self.np_random.choice([-0.5, 0.5])
        self.age, self.ball = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        reward = 0.0
        if self.age == 1:
            self.ball = float(np.ravel(action)[0]) if self.continuous else action - 0.5
            reward = -self.ball * self.target
        elif self.age == self.STEPS:
            reward = self.PRIZE * (1 - abs(self.ball - self.target))
        return self.observe(), reward, self.age == self.STEPS, False, {}

    def observe(self):
        return np.float32([*(np.arange(self.STEPS) == self.age), self.target, self.ball])


class Switches(gym.Env):
    """Flip one switch a step until all match the goal. Random flips hardly ever get there."""

    COUNT = 10
    pattern = gym.spaces.Box(0, 1, (COUNT,))
    observation_space = gym.spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
    action_space = gym.spaces.Discrete(COUNT)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.switches, self.goal = self.np_random.integers(2, size=(2, self.COUNT)).astype(np.float32)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        self.switches[action] = 1 - self.switches[action]
        reward = float(self.compute_reward(self.switches, self.goal, {}))
        return self.observe(), reward, reward == 0, self.age == self.COUNT, {}

    def observe(self):
        return {"achieved_goal": self.switches.copy(), "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(axis=-1)
