"""Tasks that are set aside: no default is tuned on them, so they show how the defaults carry over."""

import numpy as np

from benchmarks.rules.tasks import Box, Dict, Discrete, MultiBinary, gym


class Fishery(gym.Env):
    """A far payoff. Each month, send out 0 to 4 boats. A depleted stock grows back only if left alone."""

    MONTHS = 180
    observation_space = Box(np.float32([0, 0]), np.float32([2000, MONTHS]))  # Tonnes, and months left.
    action_space = Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.left = self.np_random.uniform(80, 200), self.MONTHS
        return np.float32([self.stock, self.left]), {}

    def step(self, boats):
        catch = 0.02 * boats * self.stock
        growth = 0.03 * (1 - self.stock / 1000) + self.np_random.normal(0, 0.01)
        self.stock, self.left = (self.stock - catch) * (1 + growth), self.left - 1
        return np.float32([self.stock, self.left]), catch - 0.5 * boats, self.left == 0, False, {}


def keep_half_the_stock(observation):
    stock, left = observation
    return 4 if left <= 25 else int(stock > 500)


class Chargers(gym.Env):
    """A decision for each item. Each hour, switch each bay on or off. Cars that leave short cost 3 a unit.

    A bay's row is the units that its car needs and the hours until it leaves. Power costs more under load.
    """

    def __init__(self, bays=10):
        self.bays = bays
        self.action_space = MultiBinary(bays)
        self.observation_space = Dict(cars=Box(0, 12, (bays, 2)), price=Box(0, 2, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cars, self.hours = self.arrivals(), 0
        return self.observe(), {}

    def step(self, switches):
        charging = np.asarray(switches) * (self.cars[:, 0] > 0)
        cost = charging.sum() * (self.price + 0.5 * charging.mean())
        self.cars[:, 0] -= charging
        self.cars[:, 1] -= 1
        leaving = self.cars[:, 1] == 0
        cost += 3 * self.cars[leaving, 0].sum()
        self.cars[leaving], self.hours = self.arrivals()[leaving], self.hours + 1
        return self.observe(), -float(cost), False, self.hours == 72, {}

    def arrivals(self):
        stay = self.np_random.integers(2, 13, self.bays)
        return np.stack([np.ceil(stay * self.np_random.uniform(0.1, 0.9, self.bays)), stay], axis=1)

    def observe(self):
        self.price = self.np_random.uniform(0, 2)
        return {"cars": np.float32(self.cars), "price": np.float32([self.price])}


def when_cheap_or_urgent(observation):
    needed, hours = observation["cars"].T
    return np.int8(observation["price"][0] <= 2 * needed / hours)


class Autoscaler(gym.Env):
    """A dead time. Each minute, stop a server, wait, or start one, which boots unseen for eight minutes."""

    BOOT = 8
    observation_space = Box(0, np.inf, (2,))  # The load, and the servers that are up.
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.load, self.up = self.np_random.uniform(4, 16), 10
        self.booting, self.minutes = [0] * self.BOOT, 0
        return np.float32([self.load, self.up]), {}

    def step(self, order):
        self.up = max(self.up + self.booting.pop(0) - int(order == 0), 0)
        self.booting.append(int(order == 2))
        reward = 4 * min(self.load, self.up) - 2 * (self.up + sum(self.booting))
        jumps, level = self.np_random.random() < 0.025, self.np_random.uniform(4, 16)
        self.load, self.minutes = level if jumps else self.load, self.minutes + 1
        return np.float32([self.load, self.up]), reward, False, self.minutes == 150, {}


class CountThoseBooting:
    def reset(self):
        self.started = [0] * Autoscaler.BOOT

    def __call__(self, observation):
        load, up = observation
        order = 2 if up + sum(self.started) < load - 0.5 else 0 if up > load + 0.5 else 1
        self.started = [*self.started[1:], int(order == 2)]
        return order


class FuelStation(gym.Env):
    """A narrow range. Each day, set a price of up to 400 cents. Only those a little over the cost earn."""

    observation_space = Box(0, 400, (2,))  # The wholesale cost, and the rival's price.
    action_space = Box(0, 400, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cost, self.markup = self.np_random.uniform([140, 8], [180, 16])
        self.days = 0
        return np.float32([self.cost, self.cost + self.markup]), {}

    def step(self, action):
        margin = float(action[0]) - self.cost
        customers = self.np_random.poisson(200) / (1 + np.exp((margin - self.markup) / 3))
        # The rival answers a price war, and slowly recovers.
        self.markup += 0.1 * (np.clip(margin + 3, 4, 16) - self.markup) + self.np_random.normal(0, 0.3)
        self.cost, self.days = self.cost + self.np_random.normal(0, 1), self.days + 1
        observation = np.float32([self.cost, self.cost + self.markup])
        return observation, 0.4 * customers * margin, False, self.days == 60, {}


def two_cents_under(observation):
    return np.float32([observation[1] - 2])
