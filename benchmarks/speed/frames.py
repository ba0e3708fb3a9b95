"""An environment of generated 84x84x4 frames that costs almost nothing to step, for gym and gymnasium."""

import importlib

import numpy as np

SHAPE = (84, 84, 4)
ACTIONS = 6
EPISODE_STEPS = 200


def make(library: str = "gym"):
    gym = importlib.import_module(library)

    class Frames(gym.Env):
        observation_space = gym.spaces.Box(0, 255, SHAPE, np.uint8)
        action_space = gym.spaces.Discrete(ACTIONS)

        def __init__(self):
            self._frames = np.random.RandomState(0).randint(256, size=(EPISODE_STEPS + 1, *SHAPE), dtype="u1")
            self._step = 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self._step = 0
            return self._frames[0].copy(), {}

        def step(self, action):
            reward = float(action == self._step % ACTIONS)
            self._step += 1
            return self._frames[self._step].copy(), reward, self._step == EPISODE_STEPS, False, {}

    return Frames()
