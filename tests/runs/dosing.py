"""A task whose bounds, choices and units can all be changed. The best dose follows from a reading."""

import numpy as np

from rl_estimator.envs.registries import import_gym
from tests.runs.tables import write

gym = import_gym()

DOSING = f"{__name__}:Dosing"


class Dosing(gym.Env):
    """The need is between -1 and 1, and the best dose is `best + slope * need`. A step costs the miss."""

    def __init__(
        self, low=0, high=10, whole=False, best=4, slope=2, zero=0, unit=1, pay=1, bonus=0, wards=(0, 2)
    ):
        reading = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        ward = gym.spaces.Discrete(wards[1], start=wards[0])
        self.observation_space = gym.spaces.Dict(reading=reading, ward=ward)
        self.action_space = (
            gym.spaces.Discrete(high - low + 1, start=low) if whole else gym.spaces.Box(low, high, (1,))
        )
        self.best, self.slope, self.zero, self.unit, self.pay, self.bonus = (
            best,
            slope,
            zero,
            unit,
            pay,
            bonus,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        miss = abs(np.sum(action) - self.best - self.slope * self.need)
        self.steps += 1
        return self.observe(), self.bonus - self.pay * miss, self.steps == 5, False, {}

    def observe(self):
        self.need, wards = self.np_random.uniform(-1, 1), self.observation_space["ward"]
        ward = int(wards.start + self.np_random.integers(wards.n))
        return {"reading": np.float32([self.zero + self.unit * self.need]), "ward": ward}


def miss(policy, best=4, slope=2, zero=0, unit=1, **others):
    """The mean distance of a policy's doses from the best ones."""
    needs = np.linspace(-0.9, 0.9, 19)
    return np.abs(doses(policy, zero + unit * needs) - best - slope * needs).mean()


def doses(policy, readings, ward=1):
    """In one episode, for a policy with memory."""
    found, state = [], None
    for reading in readings:
        action, state = policy.act({"reading": np.float32([reading]), "ward": ward}, state)
        found.append(np.sum(action))
    return np.array(found)


def prices(path, low, high, best, whole=False, towns=("leeds", "york"), observation=("town", "age", "size")):
    """A log of one step a row, in which prices were drawn evenly."""
    random = np.random.default_rng(0)
    drawn = random.integers(low, high + 1, 1500) if whole else random.uniform(low, high, 1500)
    rows = [
        [random.choice(towns), random.uniform(18, 80), random.uniform(0, 1), price, -abs(price - best)]
        for price in drawn
    ]
    write(path, ["town", "age", "size", "price", "reward"], rows)
    return {"data.files": [path], "data.observation": list(observation), "data.action": ["price"]}
