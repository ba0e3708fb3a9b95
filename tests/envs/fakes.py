"""Small environments, and a way to collect from them. No TensorFlow, so that workers start quickly."""

import os
import time
from collections import namedtuple

import numpy as np

from rl_estimator.config import load_config
from rl_estimator.config.resolving import resolve
from rl_estimator.envs.adapter import Env
from rl_estimator.envs.batches import select
from rl_estimator.envs.factory import make_env
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.registries import import_gym
from rl_estimator.sources.collector import LocalCollector, Request

gym = import_gym()
spaces = gym.spaces


def box(*shape, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


class Counter(gym.Env):
    """Shows its step count. It terminates after `ends` steps, and times out after `limit`."""

    observation_space = box(1)
    action_space = spaces.Discrete(2)

    def __init__(self, limit=None, ends=None, reward=1.0):
        self.limit, self.ends, self.reward = limit, ends, reward
        self.received = []

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.show(), {}

    def step(self, action):
        self.count += 1
        self.received.append(action)
        return self.show(), self.reward, self.count == self.ends, self.count == self.limit, {}

    def show(self):
        return np.float32([self.count])


class Fixed(Counter):
    """Declares any spaces, and always shows the same value and info."""

    def __init__(self, space=None, value=(0.0,), actions=None, info=None, **rest):
        super().__init__(**rest)
        self.observation_space = box(1) if space is None else space
        self.action_space = self.action_space if actions is None else actions
        self.value, self.info = value, info or {}

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], self.info

    def step(self, action):
        return (*super().step(action)[:4], self.info)

    def show(self):
        return self.value


class OldWalk:
    """A seeded random walk in the style of gym before 0.22, which ends at ±2 and times out at 6 steps."""

    observation_space = box(1)
    action_space = spaces.Discrete(2)

    def seed(self, seed=None):
        self.random = np.random.RandomState(seed)

    def reset(self):
        self.position, self.age = self.random.uniform(-1, 1), 0
        return [self.position]

    def step(self, action):
        self.position += action - self.random.uniform()
        self.age += 1
        fell = abs(self.position) > 2
        info = {"TimeLimit.truncated": not fell} if self.age == 6 else {}
        return [self.position], self.position, fell or self.age == 6, info


class OldWrapper:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, **kwargs):
        return self.env.reset(**kwargs)


class Walk(gym.Env):
    """The same walk in the style of gym 0.26."""

    observation_space = box(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.walk = OldWalk()
        self.walk.seed(seed)
        return self.walk.reset(), {}

    def step(self, action):
        observation, reward, _, _ = self.walk.step(action)
        return observation, reward, abs(reward) > 2, self.walk.age == 6, {}


class Process(Counter):
    """Shows the id of its process, and goes wrong in `step` in the named way."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if self.fault == "raise":
            raise KeyError("the simulator's own words")
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "hang":
            print("hanging", flush=True)
            time.sleep(60)
        self.reward = np.nan if self.fault == "nan" else 0.0
        return super().step(action)

    def show(self):
        return np.float32([os.getpid()])


class AddToReward(gym.Wrapper):
    def __init__(self, env, amount=1.0, times=1.0):
        super().__init__(env)
        self.amount, self.times = amount, times

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return (observation, (reward + self.amount) * self.times, *rest)


class Constant:
    """An actor without a network."""

    state_size = core_state_size = 0

    def __init__(self, action=0):
        self.action = action

    def greedy(self, observations, states):
        return np.array([self.action] * len(states)), states

    def value(self, observations, states):
        return None


def made(env_id=None, env_fn=None, **settings):
    return make_env(load_config({"env": {"id": env_id, **settings}}).env, env_fn)


Step = namedtuple("Step", "observation reward terminated truncated success info")


def first_of(env, seed=0):
    return select(env.reset(seed), (0, ...))


def step_of(env, action=0):
    observation, *rest = env.step(action)
    return Step(select(observation, (0, ...)), *rest)


def group_of(*envs):
    waiting = iter(envs)
    return EnvGroup(lambda: Env(next(waiting)), len(envs))


def collector_of(*envs, settings=None):
    group = group_of(*envs)
    spec = group.envs[0].spec
    return LocalCollector(resolve(load_config(settings), spec), spec, group)


def collect(collector, steps, actor=None, since=0):
    """Each stream's rows. Without an actor, actions are random, as in the warm-up."""
    until = since + steps
    request = Request(since, until, until, 0 if actor else until, False, bool)
    return [rows for _, rows in collector.collect(actor or Constant(), request).rows]


def as_lists(streams):
    return [{name: column.tolist() for name, column in rows.items()} for rows in streams]
