"""Simulators with the habits that real ones have. No TensorFlow, so that workers start quickly."""

import os
import random
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()

SHARED = SimpleNamespace()


class Plain(gym.Env):
    """A seeded walk of 11 steps. It shows its place and its age, and pays for staying near zero."""

    observation_space = gym.spaces.Box(-100, 100, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.world = SimpleNamespace()

    def reset(self, *, seed=None, options=None):
        self.world.random, self.world.age = np.random.RandomState(seed), 0
        self.world.place = self.draw()
        return self.show(), {}

    def step(self, action):
        self.world.age += 1
        self.world.place += action - 0.5 + self.draw()
        return self.show(), -abs(self.world.place), False, self.world.age >= 11, {}

    def draw(self):
        return self.world.random.uniform(-0.2, 0.2)

    def show(self):
        return np.float32([self.world.place, self.world.age])


class Licensed(Plain):
    in_use = False

    def __init__(self):
        super().__init__()
        if Licensed.in_use:
            raise OSError("the licence is in use")
        Licensed.in_use = True

    def close(self):
        Licensed.in_use = False


class SharedWorld(Plain):
    def __init__(self):
        self.world = SHARED


class SeedsGlobals(Plain):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def draw(self):
        return np.random.uniform(-0.2, 0.2)


class NeverSeeds(Plain):
    def draw(self):
        return np.random.uniform(-0.1, 0.1) + random.uniform(-0.1, 0.1)


class Unrepeatable(Plain):
    def draw(self):
        return random.SystemRandom().uniform(-0.2, 0.2)


class OutOfBounds(Plain):
    observation_space = gym.spaces.Box(-5, 5, (2,), np.float32)


class Flaky(Plain):
    """Fails once, at the fourth step of the episode with that seed. The file `marker` shows that it has."""

    def __init__(self, marker, seed, how="raise"):
        super().__init__()
        self.marker, self.bad_seed, self.how = Path(marker), seed, how

    def reset(self, *, seed=None, options=None):
        self.is_doomed = seed == self.bad_seed and not self.marker.exists()
        return super().reset(seed=seed)

    def step(self, action):
        if self.is_doomed and self.world.age == 3:
            self.marker.touch()
            if self.how == "die":
                os._exit(3)
            if self.how == "hang":
                time.sleep(60)
            if self.how == "nan":
                return self.show(), np.nan, False, False, {}
            raise ConnectionError("the simulator went away")
        return super().step(action)


def vector(library="gym", count=2, mode=None):
    """Environment i shows i and its age, and terminates at the age 3 + 2i."""
    module = import_gym(library)

    class Ages(module.Env):
        observation_space = module.spaces.Box(0, 99, (2,), np.float32)
        action_space = module.spaces.Discrete(2)

        def __init__(self, index):
            self.index = index

        def reset(self, *, seed=None, options=None):
            self.age = 0
            return np.float32([self.index, 0]), {}

        def step(self, action):
            self.age += 1
            ended = self.age == 3 + 2 * self.index
            return np.float32([self.index, self.age]), 1.0, ended, False, {"age": self.age}

    makers = [lambda index=index: Ages(index) for index in range(count)]
    return module.vector.SyncVectorEnv(makers, **({"autoreset_mode": mode} if mode else {}))
