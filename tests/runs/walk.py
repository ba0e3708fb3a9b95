"""A seeded environment that tests can disturb. Workers import this, so it leaves TensorFlow alone."""

import os
import signal

import numpy as np

from rl_estimator.envs.registries import import_gym
from rl_estimator.system import randomness

gym = import_gym()


class Walk(gym.Env):
    """A noisy walk that is paid for staying near zero. `on_step(env, result)` may return another result."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, on_step=None, continuous=False, length=13):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self.on_step = on_step
        self.length = length
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.evaluating = seed in [randomness.derive_seed(0, "selection episode", n) for n in range(2)]
        self.position, self.age = self.np_random.normal(), 0
        return self._observation(), {}

    def step(self, action):
        self.steps += 1
        self.age += 1
        self.position += 0.3 * float(np.sum(action)) - 0.15 + 0.1 * self.np_random.normal()
        result = (self._observation(), -abs(self.position), False, self.age >= self.length, {})
        return (self.on_step and self.on_step(self, result)) or result

    def _observation(self):
        return np.array([self.position, self.age / 10], np.float32)


class SignalAt:
    """Signals the process that made it, at one step of an environment that trains or that evaluates."""

    def __init__(self, number, step, evaluating=False, pid_folder=None):
        self.number, self.step, self.evaluating, self.pid_folder = number, step, evaluating, pid_folder
        self.trainer = os.getpid()

    def __call__(self, env, result):
        if self.pid_folder:
            (self.pid_folder / str(os.getpid())).touch()
        if env.steps == self.step and env.evaluating == self.evaluating:
            os.kill(self.trainer, self.number)
            if os.getpid() != self.trainer and self.number == signal.SIGTERM:
                os.kill(os.getpid(), self.number)  # A machine that is preempted signals every process.
