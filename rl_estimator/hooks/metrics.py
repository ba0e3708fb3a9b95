"""A line of metrics every so many steps."""

from rl_estimator import guidance
from rl_estimator.config import schedules
from rl_estimator.config.schema import Config
from rl_estimator.hooks.collect import TimedHook, next_due
from rl_estimator.run_state import RunState
from rl_estimator.sources.contract import Source
from rl_estimator.storage.metrics_file import MetricsWriter


class MetricsHook(TimedHook):
    def __init__(self, config: Config, state: RunState, source: Source, log: MetricsWriter) -> None:
        self._config = config
        self._state = state
        self._source = source
        self._log = log

    def due_at(self) -> float:
        train = self._config.train
        return next_due(self._state.logged.logged_at, train.log_every_steps, train.env_steps)

    def on_due(self) -> None:
        counters, logged = self._state.counters, self._state.logged
        counters.read_clock()
        steps, elapsed = counters.env_steps - logged.logged_at, counters.wall_seconds - logged.logged_seconds
        logged.logged_at, logged.logged_seconds = counters.env_steps, counters.wall_seconds
        means, seconds = counters.take_sums()
        rewards = self._state.replay.recent_rewards(steps)
        if len(rewards):
            means.update(reward_min=float(rewards.min()), reward_max=float(rewards.max()))
        if self._state.replay.multipliers:
            means.update(self._state.replay.multipliers.metrics())
        self._log.write(
            {
                "kind": "train",
                **counters.position(),
                "episodes": counters.episodes,
                "steps_per_second": round(steps / max(elapsed, 1e-9), 1),
                **means,
                **counters.random_baseline(),
                **{f"seconds_{name}": round(spent, 5) for name, spent in seconds.items()},
                "learning_rate": schedules.learning_rate(self._config.agent, counters.env_steps),
                **guidance.metrics(self._config, self._state),
                **self._source.metrics(),
            }
        )
