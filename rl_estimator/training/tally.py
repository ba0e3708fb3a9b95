"""A run's counters, as plain data that a checkpoint can hold."""

from dataclasses import dataclass, field
from typing import Any, Dict, List, NamedTuple, Optional

ACTIVITIES = ("acting", "environment", "sampling", "learning", "evaluating", "saving")


class Milestones(NamedTuple):
    """While these stay the same, there is nothing new to save."""

    env_steps: int
    updates: int
    evaluated_at: int
    logged_at: int


@dataclass
class Tally:
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    wall_seconds: float = 0.0
    random_until: int = 0
    next_round_at: int = 0
    logged_at: int = 0
    evaluated_at: int = 0
    evaluation: Optional[Dict[str, Any]] = None  # The latest.
    best: Optional[Dict[str, Any]] = None  # The evaluation with the highest mean return.
    # Since the last line of metrics:
    logged_seconds: float = 0.0
    sums: Dict[str, List[float]] = field(default_factory=dict)
    seconds: Dict[str, float] = field(default_factory=lambda: dict.fromkeys(ACTIVITIES, 0.0))

    def add(self, name: str, value: float) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += value
        entry[1] += 1

    def position(self) -> Dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "wall_seconds": round(self.wall_seconds, 3),
        }

    def milestones(self) -> Milestones:
        return Milestones(self.env_steps, self.updates, self.evaluated_at, self.logged_at)

    def take_line(self) -> Dict[str, Any]:
        """The means since the last line, which then start again."""
        elapsed = max(self.wall_seconds - self.logged_seconds, 1e-9)
        line = {
            **self.position(),
            "episodes": self.episodes,
            "steps_per_second": round((self.env_steps - self.logged_at) / elapsed, 1),
            **{name: total / count for name, (total, count) in self.sums.items()},
            **{f"seconds_{name}": round(seconds, 5) for name, seconds in self.seconds.items()},
        }
        self.logged_at, self.logged_seconds = self.env_steps, self.wall_seconds
        self.sums, self.seconds = {}, dict.fromkeys(ACTIVITIES, 0.0)
        return line
