"""Tasks on which a short hand-written rule is hard to beat."""

import functools

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()
Box, Dict, Discrete, MultiBinary = (
    gym.spaces.Box,
    gym.spaces.Dict,
    gym.spaces.Discrete,
    gym.spaces.MultiBinary,
)


class Cluster(gym.Env):
    """Route each job to one of 4 to `slots` machines. A job costs its response time.

    A machine's row is its backlog in seconds, its speed and its number of jobs. Absent machines are masked.
    """

    def __init__(self, slots=12):
        self.slots = slots
        self.action_space = Discrete(slots)
        self.observation_space = Dict(
            machines=Box(0, np.inf, (slots, 3)), job=Box(0, np.inf, (1,)), action_mask=MultiBinary(slots)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speeds = self.np_random.choice([0.5, 1.0, 2.0], self.np_random.integers(4, self.slots + 1))
        self.queues, self.now, self.jobs = [[] for _ in self.speeds], 0.0, 0
        self.size = self.np_random.lognormal(-0.32, 0.8)
        return self.observe(), {}

    def step(self, machine):
        queue = self.queues[machine]
        queue.append((queue[-1] if queue else self.now) + self.size / self.speeds[machine])
        response = queue[-1] - self.now
        self.now += self.np_random.exponential(1 / (0.8 * self.speeds.sum()))
        self.size, self.jobs = self.np_random.lognormal(-0.32, 0.8), self.jobs + 1
        self.queues = [[end for end in queue if end > self.now] for queue in self.queues]
        return self.observe(), -response, False, self.jobs == 200, {}

    def observe(self):
        rows = np.zeros((self.slots, 3), np.float32)
        for row, queue, speed in zip(rows, self.queues, self.speeds):
            row[:] = queue[-1] - self.now if queue else 0, speed, len(queue)
        return {"machines": rows, "job": np.float32([self.size]), "action_mask": np.int8(rows[:, 1] > 0)}


def fewest_jobs(observation):
    _, speed, jobs = observation["machines"][observation["action_mask"] == 1].T
    return int(np.argmin((jobs + 1) / speed))


def earliest_finish(observation):
    backlog, speed, _ = observation["machines"][observation["action_mask"] == 1].T
    return int(np.argmin(backlog + observation["job"][0] / speed))


class Reactor(gym.Env):
    """Hold a temperature with a valve that acts six steps late. Its sensor is noisy. It trips at 95."""

    # The measured temperature, the set point and the valve.
    observation_space = Box(np.float32([0, 60, 0]), np.float32([120, 95, 100]))
    action_space = Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.target, self.load = self.np_random.uniform([65, 75, -8], [80, 91, 8])
        self.pipe, self.steps = [self.heat - 20 - self.load] * 6, 0
        return self.observe(), {}

    def step(self, action):
        travel = abs(float(action[0]) - self.pipe[-1])
        self.pipe.append(float(action[0]))
        self.load += self.np_random.normal(0, 0.25)
        self.heat += (20 + self.pipe.pop(0) + self.load - self.heat) / 15
        self.steps += 1
        if self.steps == 100:
            self.target = self.np_random.uniform(75, 91)
        trip = bool(self.heat > 95)
        reward = 10 - min(abs(self.heat - self.target), 10) - 0.05 * travel - 500 * trip
        return self.observe(), reward, trip, self.steps == 200, {"trip": float(trip), "travel": travel}

    def observe(self):
        return np.float32([self.heat + self.np_random.normal(0, 0.5), self.target, self.pipe[-1]])


class PiController:
    def reset(self):
        self.smoothed = self.error = None

    def __call__(self, observation):
        measured, target, valve = observation
        self.smoothed = measured if self.smoothed is None else 0.4 * self.smoothed + 0.6 * measured
        error = target - self.smoothed
        change, self.error = error - (error if self.error is None else self.error), error
        return np.float32([np.clip(valve + 1.1 * (change + error / 15), 0, 100)])


class Maintenance(gym.Env):
    """Each week, run, service or replace a machine. A failure is rare, and costs a hundred services."""

    COSTS, FAILURE = (0.0, 500.0, 3000.0), 50_000.0
    # Wear, and weeks since the last work.
    observation_space = Box(np.float32([0, 0]), np.float32([20, 200]))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear, self.age, self.weeks = int(self.np_random.integers(5)), 0, 0
        return np.float32([self.wear, self.age]), {}

    def step(self, work):
        luck, strain = self.np_random.random(2)
        self.wear = (self.wear, max(self.wear - 2, 0), 0)[work]
        self.age, self.weeks = 0 if work else self.age + 1, self.weeks + 1
        failed = luck < hazard(self.wear)
        if failed:
            self.wear = self.age = 0
        else:
            self.wear = min(20, self.wear + (3 if strain < 0.04 else 1 if strain < 0.25 else 0))
        reward = -self.COSTS[work] - self.FAILURE * failed
        return (
            np.float32([self.wear, self.age]),
            reward,
            False,
            self.weeks == 200,
            {"failures": float(failed)},
        )


def hazard(wear):
    return 0.0002 + 0.15 * (wear / 20) ** 6


def by_the_calendar(observation):
    return 2 if observation[1] >= 20 or observation[0] >= 10 else 0


def best_maintenance(observation):
    return int(_solved()[int(observation[0])])


@functools.lru_cache(maxsize=None)
def _solved():
    """Relative value iteration."""
    wear, values = np.arange(21), np.zeros(21)
    for _ in range(3000):
        by_work = []
        for cost, left in zip(Maintenance.COSTS, (wear, np.maximum(wear - 2, 0), 0 * wear)):
            on = (
                0.04 * values[np.minimum(left + 3, 20)]
                + 0.21 * values[np.minimum(left + 1, 20)]
                + 0.75 * values[left]
            )
            by_work.append(-cost + hazard(left) * (values[0] - Maintenance.FAILURE) + (1 - hazard(left)) * on)
        values = np.max(by_work, axis=0) - np.max(by_work, axis=0)[0]
    return np.argmax(by_work, axis=0)


class Advertising(gym.Env):
    """Each week, advertise for 60 or not. That wins a customer, who pays `income` and seldom leaves."""

    action_space = Discrete(2)

    def __init__(self, weeks=104, income=2.0):
        self.weeks, self.income = weeks, income
        # Customers, and weeks left.
        self.observation_space = Box(np.float32([0, 0]), np.float32([weeks + 15, weeks]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.customers, self.left = int(self.np_random.integers(5, 15)), self.weeks
        return np.float32([self.customers, self.left]), {}

    def step(self, advertise):
        reward = self.income * self.customers - 60 * advertise + self.np_random.normal(0, 2)
        self.customers += int(advertise) - self.np_random.binomial(self.customers, 0.002)
        self.left -= 1
        return np.float32([self.customers, self.left]), reward, self.left == 0, False, {}


def while_it_pays(observation):
    return int(observation[1] > 31)


def never_advertise(observation):
    return 0


def while_it_pays_slowly(observation):
    """For an income of 0.5."""
    return int(observation[1] > 138)


class Warehouse(gym.Env):
    """Order up to 2,000 units, which take three days. Demand is 10 to 60, so most of the range ruins."""

    observation_space = Box(0, np.inf, (5,))  # Mean demand, stock, and the three orders under way.
    action_space = Box(0, 2000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.demand = self.np_random.uniform(10, 60)
        self.stock, self.coming, self.days = self.demand, [self.demand] * 3, 0
        return np.float32([self.demand, self.stock, *self.coming]), {}

    def step(self, action):
        self.stock += self.coming.pop(0)
        self.coming.append(float(action[0]))
        sold = min(self.stock, self.np_random.poisson(self.demand))
        self.stock, self.days = self.stock - sold, self.days + 1
        reward = 10 * sold - 4 * float(action[0]) - self.stock
        return np.float32([self.demand, self.stock, *self.coming]), reward, False, self.days == 40, {}


def up_to_four_days(observation):
    return np.float32([max(4.1 * observation[0] - observation[1:].sum(), 0)])


class Investment(gym.Env):
    """Of 60 days, only the first one's choice matters: pay 5, and earn 1 on each of days 31 to 50."""

    observation_space = Box(np.float32([0, 0]), np.float32([60, 1]))  # Days gone, and whether it has paid.
    action_space = Discrete(2)

    def __init__(self, noise=0.001):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days = self.invested = 0
        return np.float32([self.days, self.invested]), {}

    def step(self, invest):
        self.days += 1
        if self.days == 1:
            self.invested = int(invest)
        income = self.invested * ((31 <= self.days <= 50) - 5 * (self.days == 1))
        reward = income + self.np_random.normal(0, self.noise)
        return np.float32([self.days, self.invested]), reward, self.days == 60, False, {}


def always_invest(observation):
    return 1
