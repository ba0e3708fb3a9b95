"""A line of metrics every so many steps."""

from typing import Any, Callable, Dict, Optional

from rl_estimator import schedules
from rl_estimator.config.schema import Config
from rl_estimator.envs.info_metrics import warn_of_missing
from rl_estimator.hooks.base import State, TimedHook, next_due
from rl_estimator.hooks.counters import Counters
from rl_estimator.hooks.metrics_log import MetricsLog
from rl_estimator.memory.episodic import EpisodicContents


class MetricsHook(TimedHook):
    def __init__(
        self,
        config: Config,
        counters: Counters,
        replay: EpisodicContents,
        log: MetricsLog,
        exploration: Callable[[int], Dict[str, float]],
        saved: Optional[State],
    ) -> None:
        self._config = config
        self._counters = counters
        self._replay = replay
        self._log = log
        self._exploration = exploration
        self._has_checked_info = False
        self._logged_at, self._logged_seconds = (
            (saved["logged_at"], saved["logged_seconds"]) if saved else (0, 0)
        )

    def state(self) -> State:
        return {
            "logged_at": self._logged_at,
            "logged_seconds": self._logged_seconds,
            "size": self._log.commit(),
        }

    def on_start(self, session: Any) -> None:
        self._session = session
        self._log.open(session.graph)

    def due_at(self) -> float:
        return next_due(self._logged_at, self._config.train.log_every_steps, self._config.train.env_steps)

    def on_due(self) -> None:
        counters = self._counters
        counters.read_clock()
        steps, elapsed = counters.env_steps - self._logged_at, counters.wall_seconds - self._logged_seconds
        means, seconds = counters.take_sums()
        if "return_mean" in means and not self._has_checked_info:
            self._has_checked_info = True
            warn_of_missing(self._config.env.info_metrics, counters.info_given)
        rewards = self._replay.recent_rewards(steps)
        self._logged_at, self._logged_seconds = counters.env_steps, counters.wall_seconds
        self._log.write(
            {
                "kind": "train",
                **counters.position(),
                "episodes": counters.episodes,
                "steps_per_second": round(steps / max(elapsed, 1e-9), 1),
                **means,
                **(
                    {"reward_min": float(rewards.min()), "reward_max": float(rewards.max())}
                    if len(rewards)
                    else {}
                ),
                **counters.random_baseline(),
                **{f"seconds_{name}": round(spent, 5) for name, spent in seconds.items()},
                "learning_rate": schedules.learning_rate(self._config.agent, counters.env_steps),
                **self._exploration(counters.env_steps),
            }
        )
        if self._config.train.histograms:
            self._log.histograms(self._session, counters.env_steps)
