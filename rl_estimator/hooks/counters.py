"""Where a run stands. Every hook reads this."""

import time
from dataclasses import dataclass, field
from typing import Any, Dict, List, Tuple

import numpy as np

from rl_estimator.envs.info_metrics import EpisodeInfo

ACTIVITIES = ("acting", "environment", "sampling", "learning", "evaluating", "saving")


def _no_seconds() -> Dict[str, float]:
    return dict.fromkeys(ACTIVITIES, 0.0)


@dataclass
class Counters:
    """Its fields are plain data, which a checkpoint holds."""

    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    restarts: int = 0  # Of simulators that failed.
    wall_seconds: float = 0.0
    random_returns: List[float] = field(default_factory=list)  # Of episodes of random actions.
    info_given: List[str] = field(default_factory=list)  # Of env.info_metrics, by some episode so far.
    # Since the last line of metrics:
    sums: Dict[str, List[float]] = field(default_factory=dict)
    seconds: Dict[str, float] = field(default_factory=_no_seconds)

    def __post_init__(self) -> None:
        self.round_is_next = False
        self.round_began = 0.0  # On `time.perf_counter`, once its batches were drawn.
        self.start_clock()

    def start_clock(self) -> None:
        self._started = time.perf_counter() - self.wall_seconds

    def read_clock(self) -> float:
        now = time.perf_counter()
        self.wall_seconds = now - self._started
        return now

    def add(self, name: str, value: float) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += value
        entry[1] += 1

    def add_episode(self, total_reward: float, length: int, info: EpisodeInfo) -> None:
        self.episodes += 1
        self.add("return_mean", total_reward)
        self.add("length_mean", length)
        for name, value in info.items():
            if value is not None and name not in self.info_given:
                self.info_given.append(name)
            if name in self.info_given:
                self.add(name, value or 0.0)

    def take_sums(self) -> Tuple[Dict[str, float], Dict[str, float]]:
        """The means and the seconds since the last call."""
        means, seconds = {name: total / count for name, (total, count) in self.sums.items()}, self.seconds
        self.sums, self.seconds = {}, _no_seconds()
        return means, seconds

    def position(self) -> Dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "wall_seconds": round(self.wall_seconds, 3),
        }

    def random_baseline(self) -> Dict[str, Any]:
        returns = self.random_returns
        if not returns:
            return {}
        return {
            "random_return": float(np.mean(returns)),
            "random_return_std": float(np.std(returns)),
            "random_return_max": max(returns),
            "random_episodes": len(returns),
        }
