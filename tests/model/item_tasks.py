"""Tiny tasks with a row for each item, in which every step is new."""

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()
spaces = gym.spaces


class _Task(gym.Env):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = float(self.reward(action)), self.steps + 1
        return self.observe(), reward, False, self.steps == 10, {}


class Cheapest(_Task):
    """Earn 1 for the offer whose price for this amount is lowest. Absent offers are zeros, and masked."""

    def __init__(self, rows=5, unit=1):
        self.rows, self.unit, self.action_space = rows, unit, spaces.Discrete(rows)
        self.observation_space = spaces.Dict(
            offers=spaces.Box(0, 2 * unit, (rows, 2)),
            amount=spaces.Box(0, 2, (1,)),
            action_mask=spaces.MultiBinary(rows),
        )

    def observe(self):
        present = self.np_random.permutation(self.rows) < self.np_random.integers(2, self.rows + 1)
        offers = np.float32(self.np_random.uniform(1, 2, (self.rows, 2)) * present[:, None])
        amount = np.float32(self.np_random.uniform(0, 2, 1))
        self.prices = np.where(present, offers[:, 0] + amount * offers[:, 1], np.inf)
        return {"offers": offers * self.unit, "amount": amount, "action_mask": np.int8(present)}

    def reward(self, action):
        assert np.isfinite(self.prices[action]), "A masked row was chosen."
        return action == self.prices.argmin()


class Orders(_Task):
    """Order what each product lacks: 0, 1 or 2 packs. Its recent sales lie along the last axis."""

    def __init__(self, rows=4, continuous=False):
        self.rows = rows
        self.action_space = spaces.Box(0, 2, (rows,)) if continuous else spaces.MultiDiscrete([3] * rows)
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, 9, (rows,)),
            sales=spaces.Box(0, 9, (2, rows)),
            kind=spaces.MultiDiscrete([2] * rows),
        )

    def observe(self):
        self.lacking, stock = (
            self.np_random.integers(3, size=self.rows),
            self.np_random.uniform(1, 2, self.rows),
        )
        sales = np.float32([stock + self.lacking, self.np_random.uniform(0, 4, self.rows)])
        return {
            "stock": np.float32(stock),
            "sales": sales,
            "kind": self.np_random.integers(2, size=self.rows),
        }

    def reward(self, action):
        return 1 - np.abs(action - self.lacking).mean()


class Unlike(_Task):
    """Earn 1 for the best row, where each has its own units, and in every other one less is better."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (5, 2)), spaces.Discrete(5)

    def observe(self):
        table = self.np_random.normal(size=(5, 2))
        self.best = (table[:, 0] * [1, -1, 1, -1, 1]).argmax()
        return np.float32(table * [[1000], [1], [0.01], [1], [30]] + [[0], [50], [0], [-3], [0]])

    def reward(self, action):
        return action == self.best


class Next(Unlike):
    """Earn 1 for the row after the one with the highest number."""

    def observe(self):
        table = self.np_random.normal(size=(5, 2))
        self.best = (table[:, 0].argmax() + 1) % 5
        return np.float32(table)


class LikeTheForbidden(_Task):
    """Earn 1 for the highest row if the one forbidden row says so, and else for the lowest."""

    observation_space = spaces.Dict(table=spaces.Box(-9, 9, (5, 2)), action_mask=spaces.MultiBinary(5))
    action_space = spaces.Discrete(5)

    def observe(self):
        table, allowed = self.np_random.uniform(-1, 1, (5, 2)), self.np_random.permutation(5) > 0
        table[:, 1] = np.sign(table[:, 1])
        self.best = np.where(allowed, table[:, 0] * table[~allowed, 1], -np.inf).argmax()
        return {"table": np.float32(table), "action_mask": np.int8(allowed)}

    def reward(self, action):
        return action == self.best
