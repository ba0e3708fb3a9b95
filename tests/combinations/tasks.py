"""One task in every form, and a rule for it. No TensorFlow, since workers import this."""

import functools
from copy import copy, deepcopy

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()
spaces = gym.spaces

ACTIONS = {
    "discrete": spaces.Discrete(3),
    "wide": spaces.MultiDiscrete([3] * 7 + [2]),
    "box": spaces.Box(0, 2, (2,)),
    "mixed": spaces.Dict(force=spaces.Box(0, 2, (2,)), tool=spaces.Discrete(3)),
}
ROWS = {"discrete": 3, "wide": 8, "box": 2, "mixed": 2}


@functools.lru_cache(None)
def _samples(*form):
    """One list for all the instances of a form."""
    return []


class Shapes(gym.Env):
    """Random observations of the chosen kind. A step pays mostly for the action before, and costs its own.

    Episodes have that `length`, or else end by chance. With `items`, the observation has a part `table`.
    """

    def __init__(self, observation, actions, items=False, length=None, ending=0.07, bonus=0.0):
        box = spaces.Box(-2, 2, (4,))
        space = {
            "box": box,
            "masked": box,
            "discrete": spaces.Discrete(4, start=1),
            "dict": spaces.Dict(a=box, b=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
            "image": spaces.Box(0, 255, (5, 6, 2), np.uint8),
            "goals": spaces.Dict(observation=box, achieved_goal=copy(box), desired_goal=copy(box)),
        }[observation]
        self.action_space = spaces.MultiDiscrete([3] * 8) if items and actions == "wide" else ACTIONS[actions]
        if items:
            others = space.spaces if observation == "goals" else {"rest": space}
            space = spaces.Dict(table=spaces.Box(-1, 1, (ROWS[actions], 5)), **others)
        self.observation_space = space
        self._samples = _samples(observation, actions, items)
        if not self._samples:  # Drawing each observation anew would take most of a run's time.
            space.seed(0)
            self._samples += [space.sample() for _ in range(500)]
        self._masked = observation == "masked"
        self._length, self._ending, self._bonus = length, 0 if length else ending, bonus
        self._flags = self.action_space.nvec.sum() if actions == "wide" else 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._first, self._age, self._level = self._observation(), 0, 0.0
        return self._first, self._mask()

    def step(self, action):
        assert self.action_space.contains(action)
        action, self._age = as_vector(action), self._age + 1
        assert not (self._masked and action[0] == self._forbidden)
        terminated, truncated = self.np_random.random(2) < self._ending
        before, self._level = self._level, float(np.mean(action))
        observation, reward = self._outcome(before + self._level / 5)
        info = {"cost": self._level, **self._mask()}
        return observation, reward, bool(terminated), bool(truncated or self._age == self._length), info

    def _outcome(self, gain):
        return self._observation(), gain + self._bonus

    def _observation(self):
        return self._samples[self.np_random.integers(len(self._samples))]

    def _mask(self):
        self._forbidden = self.np_random.integers(3)
        return {"action_mask": np.arange(self._flags) != self._forbidden} if self._masked else {}


class Goals(Shapes):
    def _outcome(self, gain):
        observation = deepcopy(self._observation())
        observation["achieved_goal"][0] = gain - 2
        observation["desired_goal"] = goal = self._first["desired_goal"]
        return observation, self.compute_reward(observation["achieved_goal"], goal, {})

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


def make_env(observation, vector=False, **arguments):
    if vector:
        return gym.vector.SyncVectorEnv([lambda: make_env(observation, **arguments)] * 2)
    return (Goals if observation == "goals" else Shapes)(observation, **arguments)


def as_vector(action):
    return np.hstack([action["tool"], action["force"]] if isinstance(action, dict) else [action])


class Discrete:
    """Takes high actions. It counts the episode's steps, so it goes wrong if its state is lost."""

    def reset(self):
        self.age = 0

    def __call__(self, observation, action_mask=None):
        self.age += 1
        choice = 1 if self.age % 4 == 0 else 2
        return self.action(choice if action_mask is None or action_mask[choice] else 3 - choice)

    def action(self, choice):
        return choice


class Wide(Discrete):
    def action(self, choice):
        return np.array([choice] * 7 + [1])


class Box(Discrete):
    def action(self, choice):
        return np.float32([0.9, 0.8]) * choice


class Mixed(Box):
    def action(self, choice):
        return {"tool": choice, "force": super().action(choice)}
