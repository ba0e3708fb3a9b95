"""Environments as a source, in this process or on Ray actors: warm-up, and then the steps between rounds."""

import contextlib
import logging
from typing import Any, Callable, Dict

from rl_estimator.config.loading import as_assignments
from rl_estimator.envs.info_metrics import warn_of_missing
from rl_estimator.envs.simulators import Simulators
from rl_estimator.model.acting import NativeActor
from rl_estimator.offline.log_files import read_as_episodes
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import RunState, State
from rl_estimator.sources import warmup
from rl_estimator.sources.collector import Collected, Collector, Request, local_collector
from rl_estimator.sources.contract import Collect, Source

_MOST_STEPS_AT_ONCE = 1024  # Bounds the rows that wait outside replay.
_MOST_RANDOM_RETURNS = 1000
_STEPS_TO_COPY = 1000
_SEES_HISTORY = (
    "In warm-up, earlier steps predicted what the present did not, so the policy sees them: "
    "network.history={}. It and its exports need their state: pass each call's next_state to the next. "
    "For a policy without one, start anew with --set=network.history=0."
)
_TOO_LATE_FOR_HISTORY = (
    "Warm-up shows that the policy should see %d earlier steps (network.history), but this run saved a "
    "network without them before warm-up had ended, and keeps it. Give a new --model_dir to get them."
)

logger = logging.getLogger(__name__)


class Environments(Source):
    def __init__(
        self, run: RunSpec, state: RunState, simulators: Simulators, is_interrupted: Callable[[], bool]
    ) -> None:
        super().__init__(run, state, is_interrupted)
        self._counters, self._replay = state.counters, state.replay
        saved, train = state.source or {}, run.config.train
        self._is_settled = saved.get("is_settled", False)
        self._random_until = saved.get("random_until", state.counters.env_steps + train.warmup_steps)
        first_round_at = state.counters.env_steps + (train.warmup_steps or train.collect_steps)
        self._next_round_at = saved["next_round_at"] if "random_until" in saved else first_round_at
        self._until: float = 0
        self._has_network = False
        self._lacks_states = state.weights is None or state.replay.is_empty
        self._has_checked_info = False
        if self._is_warming_up():  # Here, so that old weights which do not fit leave no run behind.
            self._actor: Any = warmup.stand_in(run, state.weights)
        # Before any other instance of the environment is in use.
        if self._needs_a_probe():
            self.first_steps = warmup.probe(run)
        self._collector = _collector(run, simulators)
        with contextlib.ExitStack() as unless_ready:
            unless_ready.callback(self._collector.close)
            if run.spec.goals:
                self._replay.relabel_with(simulators.reward_function(run.config.env))
            self._restore(saved)
            unless_ready.pop_all()

    def warm_up(self, collect: Collect, say: Callable[[str], None]) -> RunSpec:
        self._counters.start_clock()
        if not self._is_settled and (not self._is_warming_up() or collect(self._run)):
            self._settle(say)
        if self._is_settled and self._is_warming_up():  # It may have been found too short.
            collect(self._run)
        self._counters.read_clock()
        return self._run

    def start(self, session: Any) -> None:
        self._actor, self._has_network = self._acting_from(session), True
        self._until = 0  # Warm-up's pauses knew of no evaluation.
        states = (
            warmup.fill_states(self._replay.store, self._run, self._actor) if self._lacks_states else None
        )
        self._collector.hand_over(self._actor, states)

    def is_round_due(self) -> bool:
        collector, whole_episodes = self._collector, self._run.config.learns_whole_episodes
        if collector.inside_step or (whole_episodes and collector.inside_episode):
            return False
        while self._counters.env_steps >= self._next_round_at:
            self._replay.follow_goals()
            if not self._has_network or self._replay.is_ready():
                return True
            self._pass_round()
        return False

    def collect(self, until: float) -> None:
        self._lacks_states |= not self._has_network
        self._until = until
        request = self._request(self._next_round_at)
        self._record(request, self._collector.collect(self._actor, request))

    def after_round(self) -> None:
        self._actor.forget_weights()
        self._pass_round()

    def metrics(self) -> Dict[str, float]:
        if self._counters.episodes and not self._has_checked_info:
            self._has_checked_info = True
            warn_of_missing(self._run.config.env.info_metrics, self._counters.info_given)
        return self._collector.metrics(self._counters.env_steps)

    def state(self) -> State:
        return {
            "random_until": self._random_until,
            "next_round_at": self._next_round_at,
            "is_settled": self._is_settled,
            "collector": self._collector.state(),
            "horizon": self._replay.horizon.state(),
        }

    def close(self) -> None:
        self._collector.close()

    def _acting_from(self, session: Any) -> NativeActor:
        return NativeActor(session)

    def _is_warming_up(self) -> bool:
        """It ends with the first round."""
        return self._next_round_at <= self._random_until

    def _needs_a_probe(self) -> bool:
        run = self._run
        is_random = not (run.config.on_policy or run.config.follows_baseline)  # Of warm-up.
        has_choices_left = not is_random and warmup.probe_could_choose(run) and not self._is_settled
        return has_choices_left or (run.old_run is not None and not run.config.train.warmup_steps)

    def _restore(self, saved: State) -> None:
        config, has_replay = self._run.config, not self._replay.is_empty
        if not has_replay:
            self._replay.prefill(
                read_as_episodes(config.replay.prefill, config, self._run.spec, True, self._run.time_limit)
            )
        if self._run.old_run:
            self._replay.horizon.stays_long = self._run.old_run.has_long_horizon
        if "horizon" in saved:
            self._replay.horizon.restore(saved["horizon"])
        if saved:
            rebuild = has_replay and config.checkpoint.rebuild_episodes
            reason = self._collector.restore(saved["collector"], rebuild)
            if reason and has_replay:
                logger.warning("The resume is not exact: %s.", reason)

    def _settle(self, say: Callable[[str], None]) -> None:
        """Makes the choices that were left to warm-up."""
        changes = warmup.choices(self._run, self.first_steps)
        history = {"network.history": self._history()} if self._run.config.network.history == "auto" else {}
        self._is_settled = True
        if not changes and not history:
            self._replay.reconfigure(self._run.config)  # The baseline's episodes may have changed it.
            return
        before, self._run = (
            self._run.config.train.warmup_steps,
            self._run.with_settings({**changes, **history}),
        )
        config = self._run.config
        self._random_until += config.train.warmup_steps - before
        self._next_round_at += config.train.warmup_steps - before
        self._replay.reconfigure(config)
        self._collector.reconfigure(config)
        self._state.write_settings(self._run)
        if changes:
            say(f"Chosen from what warm-up showed: {as_assignments(changes)}.")
        if history and config.history_steps:
            say(_SEES_HISTORY.format(config.history_steps))

    def _history(self) -> int:
        steps = warmup.history_for(self._run, self.first_steps)
        if steps and self._state.weights:
            logger.warning(_TOO_LATE_FOR_HISTORY, steps)
            return 0
        return steps

    def _pass_round(self) -> None:
        config = self._run.config
        counted_from = self._counters.env_steps if config.learns_whole_episodes else self._next_round_at
        self._next_round_at = counted_from + config.train.collect_steps

    def _request(self, round_at: int) -> Request:
        env_steps, config = self._counters.env_steps, self._run.config
        finishing = env_steps >= round_at
        until = min(self._until, env_steps + _MOST_STEPS_AT_ONCE)
        if not (finishing and config.learns_whole_episodes):
            until = min(until, max(round_at, env_steps + 1))
        total = config.train.env_steps
        # A rule plays on while the first rounds copy it, since a fresh network's actions may be ruinous.
        warm_until = self._random_until + _STEPS_TO_COPY * (config.follows_baseline and not config.on_policy)
        return Request(env_steps, int(until), total, warm_until, finishing, self._is_interrupted)

    def _record(self, request: Request, collected: Collected) -> None:
        counters = self._counters
        for stream, rows in collected.rows:
            self._replay.append(stream, rows)
        if not self._is_settled and request.env_steps < self._random_until and self._plays_at_random():
            counters.random_returns += [episode_return for episode_return, _, _ in collected.episodes]
            del counters.random_returns[_MOST_RANDOM_RETURNS:]
        counters.env_steps += collected.env_steps
        for episode in collected.episodes:
            counters.add_episode(*episode)
        ended = collected.episodes
        self._replay.horizon.take_in([total for total, _, _ in ended], [length for _, length, _ in ended])
        counters.seconds["acting"] += collected.seconds_acting
        counters.seconds["environment"] += collected.seconds_environment

    def _plays_at_random(self) -> bool:
        """Whether warm-up's episodes are random ones, of the environment that the run is judged on."""
        config = self._run.config
        is_random = not (config.train.warm_start_from or config.follows_baseline)
        return is_random and not (config.eval.env_kwargs and config.eval.every_steps)


def _collector(run: RunSpec, simulators: Simulators) -> Collector:
    if not run.config.distributed.actors:
        return local_collector(run, simulators)
    from rl_estimator.sources.ray_actors import RayCollector

    return RayCollector(run)
