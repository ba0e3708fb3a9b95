"""Steps the environments between rounds, and writes what they give to replay."""

import contextlib
from typing import Any, Callable, Iterator, List, Optional, Sequence

from rl_estimator.acting.collector import Collected, Collector, Request
from rl_estimator.acting.rollouts import with_states
from rl_estimator.compat import tf
from rl_estimator.config.schema import Config
from rl_estimator.hooks.base import State, TimedHook, run_due
from rl_estimator.hooks.counters import Counters
from rl_estimator.inference.graph_actor import CollectingActor, GraphActor
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.replay.episodes import Episode

_MOST_STEPS_AT_ONCE = 1024  # Bounds the rows that wait outside replay.
_MOST_RANDOM_RETURNS = 1000


class CollectHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Collects until a round is due. On the way it pauses for the `timed` hooks, in their order."""

    def __init__(
        self,
        config: Config,
        counters: Counters,
        replay: EpisodicContents,
        collector: Collector,
        saved: Optional[State],
        prefill: List[Episode],
        should_stop: Callable[[], bool],
        is_interrupted: Callable[[], bool],
        settle: Callable[[], Config],
    ) -> None:
        """`is_interrupted` is the part of `should_stop` that can change between two steps.

        `settle` is called once, as warm-up ends, and gives the settings from then on.
        """
        self.timed: Sequence[TimedHook] = ()
        self.on_steps: Callable[[int], None] = lambda env_steps: None
        self._config = config
        self._counters = counters
        self._replay = replay
        self._collector = collector
        self._prefill = prefill
        self._should_stop = should_stop
        self._is_interrupted = is_interrupted
        self._settle = settle
        self._next_pause_at: float = 0
        self._is_settled = bool(saved and saved["is_settled"])
        if saved and "random_until" in saved:
            self._random_until, self._next_round_at = saved["random_until"], saved["next_round_at"]
        else:
            train = config.train
            self._random_until = counters.env_steps + train.warmup_steps
            self._next_round_at = counters.env_steps + (train.warmup_steps or train.collect_steps)

    def state(self) -> State:
        return {
            "random_until": self._random_until,
            "next_round_at": self._next_round_at,
            "is_settled": self._is_settled,
            "collector": self._collector.state(),
        }

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._actor = self._start_acting(session)
        for hook in self.timed:
            hook.on_start(session)
        if self._prefill:
            greedy = GraphActor(session)
            self._replay.prefill(with_states(greedy, episode) for episode in self._prefill)
            self._prefill = []
        self._advance()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._pass_round()
        if not run_context.stop_requested and not self._advance():
            run_context.request_stop()

    def _start_acting(self, session: Any) -> CollectingActor:
        return CollectingActor(session)

    def _advance(self) -> bool:
        """Goes on until a round is due, and returns True; or until the run ends or is to stop."""
        self._actor.forget_weights()
        with failing_loudly():
            self._counters.round_is_next = self._collect_for_a_round()
        return self._counters.round_is_next

    def _collect_for_a_round(self) -> bool:
        counters, collector = self._counters, self._collector
        while not self._should_stop():
            is_busy = collector.inside_step or (
                self._config.learns_whole_episodes and collector.inside_episode
            )
            if counters.env_steps >= self._next_round_at and not is_busy:
                self._replay.follow_goals()
                if not self._is_settled:
                    self._end_warmup()
                elif self._replay.is_ready():
                    return True
                else:
                    self._pass_round()
                continue
            if counters.env_steps >= self._next_pause_at:
                self._next_pause_at = run_due(self.timed, counters)
            if counters.env_steps >= self._config.train.env_steps or self._should_stop():
                break
            request = self._request(self._next_round_at)
            self._record(request, collector.collect(self._actor, request))
        return False

    def _pass_round(self) -> None:
        self._counters.round_is_next = False
        counted_from = self._counters.env_steps if self._config.learns_whole_episodes else self._next_round_at
        self._next_round_at = counted_from + self._config.train.collect_steps

    def _end_warmup(self) -> None:
        """It may be found too short."""
        config = self._settle()
        longer_by = config.train.warmup_steps - self._config.train.warmup_steps
        self._random_until += longer_by
        self._next_round_at += longer_by
        self._config, self._is_settled = config, True
        self._replay.reconfigure(config)
        self._collector.reconfigure(config)

    def _request(self, round_at: int) -> Request:
        counters, total = self._counters, self._config.train.env_steps
        finishing = counters.env_steps >= round_at
        until = min(
            self._next_pause_at,
            total,
            counters.env_steps + _MOST_STEPS_AT_ONCE,
            total
            if finishing and self._config.learns_whole_episodes
            else max(round_at, counters.env_steps + 1),
        )
        return Request(
            counters.env_steps, int(until), total, self._random_until, finishing, self._is_interrupted
        )

    def _record(self, request: Request, collected: Collected) -> None:
        counters = self._counters
        for stream, rows in collected.rows:
            self._replay.append(stream, rows)
        if (
            not self._is_settled
            and request.env_steps < self._random_until
            and _warmup_shows_chance(self._config)
        ):
            counters.random_returns += [episode_return for episode_return, _, _ in collected.episodes]
            del counters.random_returns[_MOST_RANDOM_RETURNS:]
        counters.env_steps += collected.env_steps
        for episode in collected.episodes:
            counters.add_episode(*episode)
        counters.seconds["acting"] += collected.seconds_acting
        counters.seconds["environment"] += collected.seconds_environment
        self.on_steps(counters.env_steps)


@contextlib.contextmanager
def failing_loudly() -> Iterator[None]:
    """The Estimator would take these errors for "done" or "retry"."""
    try:
        yield
    except (StopIteration, tf.errors.OpError) as error:
        raise RuntimeError(f"Collecting failed with {type(error).__name__}.") from error


def _warmup_shows_chance(config: Config) -> bool:
    """Whether its episodes are random ones, of the environment that the run is judged on."""
    return not config.train.warm_start_from and not (config.eval.env_kwargs and config.eval.every_steps)
