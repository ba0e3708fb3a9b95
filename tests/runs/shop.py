"""A task whose returns can be worked out by hand. Workers import this, so it leaves TensorFlow alone."""

import numpy as np

from rl_estimator.envs.registries import import_gym
from tests.support import tiny_settings

gym = import_gym()

SHOP = f"{__name__}:Shop"
PLAYED = []  # Observations and actions, of every Shop in this process that has `noted` set.


class Shop(gym.Env):
    """Each day pays the action, the `bonus`, and the day's luck, which is between -1 and 1."""

    observation_space = gym.spaces.Dict(
        luck=gym.spaces.Box(-1, 1, (1,), np.float64), day=gym.spaces.Discrete(20)
    )

    def __init__(self, bonus=0, days=7, choices=3, noted=False):
        self.action_space = gym.spaces.Discrete(choices) if choices else gym.spaces.Box(0, 9, (1,))
        self.bonus, self.days, self.noted = bonus, days, noted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.noted:
            PLAYED.append((self.seen, action))
        self.day += 1
        sales = int(np.sum(action)) + self.bonus + self.seen["luck"][0]
        info = {"sales": sales, "day": self.day, "bonus": self.bonus, "note": "text"}
        return self.observe(), sales, False, self.day == self.days, info

    def observe(self):
        self.seen = {"luck": self.np_random.uniform(-1, 1, 1), "day": self.day}
        return self.seen


class Branch(Shop):
    pass


def shop_settings(overrides=None, algo=None):
    """Trains on five days, and validates on nine with a bonus of 100."""
    settings = {
        "env.kwargs": {"days": 5},
        "env.info_metrics": {"sales": "sum", "day": "mean", "bonus": "last"},
        "eval.env_kwargs": {"bonus": 100, "days": 9},
        "eval.every_steps": 80,
    }
    return tiny_settings(SHOP, algo, {**settings, **(overrides or {})})


def the_most(observation):
    assert type(observation["day"]) is int and observation["luck"].dtype == np.float64
    return 2


class OnlyOnTheFirstDay:
    def reset(self):
        self.is_first = True

    def __call__(self, observation):
        action, self.is_first = int(self.is_first), False
        return action
