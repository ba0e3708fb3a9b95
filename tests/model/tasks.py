"""Tiny environments, and a hook that looks into training."""

import itertools

import numpy as np

from rl_estimator.envs.registries import import_gym
from rl_estimator.system.compat import tf

gym = import_gym()


def box(*shape, dtype=np.float32):
    return gym.spaces.Box(-1000, 1000, shape, dtype)


class Noisy(gym.Env):
    """Five steps of seeded normal observations around `centre`, each paying `reward`."""

    def __init__(self, space=None, continuous=False, centre=0.0, reward=1.0):
        self.observation_space = space or box(3)
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(2)
        self._centre, self._reward = centre, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return self._observe(self.observation_space), {}

    def step(self, action):
        self._age += 1
        return self._observe(self.observation_space), self._reward, self._age == 5, False, {}

    def _observe(self, space):
        if isinstance(space, gym.spaces.Dict):
            return {name: self._observe(inner) for name, inner in space.spaces.items()}
        return self.np_random.normal(self._centre, 2, space.shape).astype(space.dtype)


class Counter(gym.Env):
    """Every observation is a new number. Those that were acted on go into `played`."""

    observation_space = gym.spaces.Box(0, 2**24, (1,))
    action_space = gym.spaces.Discrete(2)
    _numbers = itertools.count()

    def __init__(self, length, reward=1, played=None):
        self._length, self._reward = length, reward
        self._played = [] if played is None else played

    def reset(self, *, seed=None, options=None):
        self._age = 0
        return self._observe(), {}

    def step(self, action):
        self._played.append(self._shown)
        self._age += 1
        return self._observe(), self._reward, self._age == self._length, False, {}

    def _observe(self):
        self._shown = next(self._numbers)
        return np.float32([self._shown])


class Watcher(tf.train.SessionRunHook):
    """`seen` gets an entry after each round: what `look` makes of the session."""

    def __init__(self, look):
        self._look = look
        self.seen = []

    def after_run(self, run_context, run_values):
        self.seen.append(self._look(run_context.session))


def variable_values(session):
    return session.run({v.op.name: v for v in session.graph.get_collection("variables")})


def part(values, scope):
    """The values of one copy of the network, in the order of their making."""
    return [value for name, value in values.items() if name.startswith(scope)]


def same(first, second):
    assert first and len(first) == len(second)
    return all(np.array_equal(a, b) for a, b in zip(first, second))
