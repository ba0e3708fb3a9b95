"""Environments that other processes import by name."""

import os
import time
from pathlib import Path

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()


def named(name):
    return f"{__name__}:{name}"


class NameTheBit(gym.Env):
    """Pays 1 for naming the bit on show, for 8 steps. It also shows its age, and a number for the episode.

    In the folder `diary`, each process that steps it adds one byte a step to a file named by its id.
    """

    observation_space = gym.spaces.Box(0, 8, (3,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, diary=None, pause=0, chatty=False, fault=None):
        self._diary, self._pause, self._chatty, self._fault = diary, pause, chatty, fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self._chatty:
            print("a new episode")
        self._age, self._episode = 0, self.np_random.random()
        return self._show(), {}

    def step(self, action):
        if self._fault == "crash":
            os._exit(1)
        if self._fault == "bug":
            raise KeyError("a slip in step")
        if self._diary:
            with open(Path(self._diary, str(os.getpid())), "ab") as diary:
                diary.write(b".")
        if self._pause:
            time.sleep(self._pause)
        reward = np.nan if self._fault == "nan" else float(action == self._bit)
        self._age += 1
        return self._show(), reward, self._age == 8, False, {"age": self._age}

    def _show(self):
        self._bit = self.np_random.integers(2)
        return np.float32([self._bit, self._age, self._episode])


class Fading(NameTheBit):
    """Its picture has odd sides, and is 20 brighter with each step."""

    metadata = {"render_fps": 10}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((161, 201, 3), 20 * self._age, np.uint8)
