"""Tasks of the kind that users bring, with rewards in currency, and a simple rule to beat for each.

Name one as `rl_estimator.envs.applied:Battery`.
"""

from typing import Any, Dict, Optional, Tuple

import numpy as np

from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.tasks import StepResult

gym = import_gym()

Observation = Dict[str, Any]


def _daily_demand() -> np.ndarray:
    """Four years, for five products. The last two years are a tenth busier."""
    days = np.arange(4 * 365)
    by_weekday = np.array([0.8, 0.8, 0.9, 1.0, 1.2, 1.4, 0.9])[days % 7]
    level = by_weekday * (1 + 0.2 * np.sin(2 * np.pi * days / 365)) * np.where(days >= 730, 1.1, 1.0)
    return np.random.RandomState(0).poisson(level[:, None] * [8, 12, 16, 10, 14])


def _hourly_prices() -> np.ndarray:
    """500 days of a daily wave, with slow noise and rare spikes."""
    random, noise, prices = np.random.RandomState(1), 0.0, []
    for hour in range(24 * 500):
        noise = 0.8 * noise + 8 * random.randn()
        prices.append(80 + 35 * np.sin(2 * np.pi * (hour - 12) / 24) + noise + 300 * (random.rand() < 0.01))
    return np.array(prices)


class Inventory(gym.Env):  # type: ignore[name-defined]
    """For 60 days, order 0 to 9 packs of four of each product. They arrive two days later."""

    _DAYS = {"train": (0, 730), "validation": (730, 1095), "test": (1095, 1460)}

    def __init__(
        self, products: int = 5, continuous: bool = False, period: str = "train", holding_cost: float = 1.0
    ) -> None:
        start, end = self._DAYS[period]
        self._products = products
        self._holding_cost = holding_cost
        self._price = np.array([30.0, 20, 15, 25, 18])[:products]
        self._cost = np.array([18.0, 11, 8, 14, 10])[:products]
        self._demand = _daily_demand()[start:end, :products]
        self._first_weekday = start % 7
        spaces = gym.spaces
        self.observation_space = spaces.Dict(
            on_hand=spaces.Box(0, np.inf, (products,)),
            on_order=spaces.Box(0, 36, (2, products)),
            recent_demand=spaces.Box(0, np.inf, (products,)),
            weekday=spaces.Discrete(7),
        )
        self.action_space = (
            spaces.Box(0, 9, (products,)) if continuous else spaces.MultiDiscrete([10] * products)
        )

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[Observation, Dict[str, Any]]:
        super().reset(seed=seed)
        self._day = self._first_day = int(self.np_random.integers(7, len(self._demand) - 60))
        self._on_hand = np.full(self._products, 20.0)
        self._on_order = np.full((2, self._products), 12.0)
        self._sold = self._asked = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> StepResult:
        order, asked = 4 * np.rint(action), self._demand[self._day]
        self._on_hand += self._on_order[0]
        self._on_order = np.stack([self._on_order[1], order])
        sold = np.minimum(asked, self._on_hand)
        self._on_hand -= sold
        self._day += 1
        self._sold += sold.sum()
        self._asked += asked.sum()
        holding = self._holding_cost * self._on_hand.sum()
        reward = sold @ self._price - order @ self._cost - holding - 5 * (asked - sold).sum()
        info = {"fill_rate": self._sold / max(self._asked, 1), "holding_cost": holding}
        return self._observe(), reward, False, self._day - self._first_day == 60, info

    def _observe(self) -> Observation:
        return {
            "on_hand": self._on_hand.astype(np.float32),
            "on_order": self._on_order.astype(np.float32),
            "recent_demand": self._demand[self._day - 7 : self._day].mean(axis=0).astype(np.float32),
            "weekday": (self._first_weekday + self._day) % 7,
        }


def base_stock(observation: Observation, days_of_cover: float = 3.6) -> np.ndarray:
    """Orders what is missing, in stock and on its way, to cover so many days of recent demand."""
    wanted = days_of_cover * observation["recent_demand"]
    missing = wanted - observation["on_hand"] - observation["on_order"].sum(axis=0)
    return np.clip(np.rint(missing / 4), 0, 9).astype(np.int64)


class Battery(gym.Env):  # type: ignore[name-defined]
    """For a week, charge or discharge 40 MWh at up to 10 MW, at each hour's price."""

    _HOURS = {"train": (0, 7200), "validation": (7200, 9600), "test": (9600, 12000)}

    observation_space = gym.spaces.Dict(
        charge=gym.spaces.Box(0, 1, (1,)),
        price=gym.spaces.Box(-np.inf, np.inf, (1,)),
        hour=gym.spaces.Discrete(24),
    )
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, period: str = "train") -> None:
        start, end = self._HOURS[period]
        self._prices = _hourly_prices()[start:end]

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[Observation, Dict[str, Any]]:
        super().reset(seed=seed)
        self._hour = self._first_hour = 24 * int(self.np_random.integers(len(self._prices) // 24 - 8))
        self._charge = 0.5
        return self._observe(), {}

    def step(self, action: np.ndarray) -> StepResult:
        charge = float(np.clip(self._charge + action[0] / 4, 0, 1))
        stored, self._charge = 40 * (charge - self._charge), charge
        bought = stored / 0.95 if stored > 0 else stored * 0.95
        reward = -self._prices[self._hour] * bought - 2 * abs(stored)
        self._hour += 1
        info = {"throughput": abs(stored)}
        return self._observe(), reward, False, self._hour - self._first_hour == 168, info

    def _observe(self) -> Observation:
        return {
            "charge": np.array([self._charge], np.float32),
            "price": np.array([self._prices[self._hour]], np.float32),
            "hour": self._hour % 24,
        }


def by_the_clock(observation: Observation) -> np.ndarray:
    """Charges in the four cheapest hours of the day, and discharges in the four dearest."""
    hour = observation["hour"]
    return np.array([1 if 4 <= hour <= 7 else -1 if 16 <= hour <= 19 else 0], np.float32)


class BitFlip(gym.Env):  # type: ignore[name-defined]
    """Turn one row of bits into another, a bit a step (Andrychowicz et al., 2017). A miss costs 1."""

    def __init__(self, bits: int = 15) -> None:
        row = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=row, desired_goal=row, observation=row)
        self.action_space = gym.spaces.Discrete(bits)
        self._bits = bits

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[Observation, Dict[str, Any]]:
        super().reset(seed=seed)
        self._row, self._wanted = self.np_random.integers(0, 2, (2, self._bits)).astype(np.int8)
        self._flips_left = self._bits
        return self._observe(), {}

    def step(self, action: int) -> StepResult:
        self._row[action] = 1 - self._row[action]
        self._flips_left -= 1
        is_solved = np.array_equal(self._row, self._wanted)
        return self._observe(), is_solved - 1.0, is_solved, self._flips_left == 0, {"is_success": is_solved}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def _observe(self) -> Observation:
        row = self._row.copy()
        return {"observation": row, "achieved_goal": row, "desired_goal": self._wanted.copy()}
