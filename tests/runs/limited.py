"""Tasks of 20 steps whose best return under a limit is known. `pay` and `unit` only change the units."""

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()


class _Priced(gym.Env):
    """Each step shows a price, from 0 to 1."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, pay=1.0, unit=1.0, on_step=None):
        self.pay, self.unit, self.on_step, self.steps = pay, unit, on_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._next_price(), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        reward, terminated, info = self.outcome(float(np.sum(action)))
        info = {key: self.unit * value for key, value in info.items()}
        if self.on_step:
            self.on_step(self, info)
        return self._next_price(), self.pay * reward, terminated, self.age == 20, info

    def _next_price(self):
        self.price = self.np_random.random()
        return np.float32([self.price])


class Throttle(_Priced):
    """Output sells at the price, and burns its square in fuel.

    With F fuel an episode, the best output is in proportion to the price, and earns sqrt(20 F / 3).
    """

    def outcome(self, output):
        return self.price * output, False, {"fuel": output**2}


class Offers(_Priced):
    """Take the price or leave it. With a share S taken, the highest are best, and earn 10 (2 S - S^2)."""

    action_space = gym.spaces.Discrete(2)

    def outcome(self, taken):
        return self.price * taken, False, {"taken": taken}


class Press(_Priced):
    """Pressure pays, and trips the press if it exceeds 0.9 with noise of deviation 0.1.

    With trips in 2% of episodes, the best pressure is 0.59, and earns 11.7. With no limit, a quarter trip.
    """

    def outcome(self, pressure):
        trip = bool(pressure + self.np_random.normal(0, 0.1) > 0.9)
        return pressure, trip, {"trip": 1.0} if trip else {}
