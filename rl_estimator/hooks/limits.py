"""`train.limits`: plays the greedy episodes that steer the multipliers, and those that check a checkpoint.

Training's own episodes cannot say whether a limit is met: exploration moves a valve, or trips a plant, far
more than the policy that ships.
"""

import math
import time
from typing import Any, Callable, ContextManager, Dict, List, NamedTuple, Sequence

from rl_estimator.config.refusals import MIN_LIMIT_EPISODES
from rl_estimator.envs.limits import BROKEN, MEASURED, MET, UNCLEAR, Sample, limits_of, samples_of, worst
from rl_estimator.envs.players import Player
from rl_estimator.envs.rollouts import Outcome, Rollouts
from rl_estimator.errors import UserError
from rl_estimator.hooks.collect import TimedHook
from rl_estimator.model.acting import NativeActor
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import RunState
from rl_estimator.system import randomness

_STEERINGS_A_RUN = 100
_SHORTEST_PERIOD = 250  # A policy needs some updates to follow.
_SHARE_WAITED = 0.1  # Of the run, for a metric that only an event gives.
_SHARE_PLAYED = 0.25  # Of the steps of training. Long episodes may take up to twice that.


class Check(NamedTuple):
    standing: str
    samples: List[Sample]
    outcomes: List[Outcome]

    def line(self) -> Dict[str, Any]:
        """What an evaluation says of it."""
        line = {
            "limits": self.standing,
            "limit_episodes": len(self.outcomes),
            "limit_steps": sum(outcome.length for outcome in self.outcomes),
        }
        for sample in (sample for sample in self.samples if len(sample.values)):
            name = MEASURED + sample.limit.key
            line.update({name: float(sample.values.mean()), f"{name}_ci95": sample.interval()})
        return line


class LimitsHook(TimedHook):
    def __init__(
        self,
        run: RunSpec,
        state: RunState,
        rollouts: Callable[[], ContextManager[Rollouts]],
        should_stop: Callable[[], bool],
    ) -> None:
        self._config = config = run.config
        self._limits = limits_of(config)
        self._counters, self._replay = state.counters, state.replay
        self._rollouts = rollouts
        self._should_stop = should_stop
        self._at_once = config.eval.num_envs or config.env.num_envs
        share = (config.agent.schedule_steps or 0) // _STEERINGS_A_RUN
        self._period = max(share, config.train.collect_steps, _SHORTEST_PERIOD)

    def on_start(self, session: Any) -> None:
        if self._limits:
            self._actor = NativeActor(session)

    def due_at(self) -> float:
        multipliers, train = self._replay.multipliers, self._config.train
        if multipliers is None:
            return math.inf
        return multipliers.due_at or train.warmup_steps + self._period

    def on_due(self) -> None:
        counters, started = self._counters, time.perf_counter()
        outcomes: List[Outcome] = []
        steps = 0
        try:
            with self._rollouts() as rollouts:
                actor = self.actor()
                while steps < _SHARE_PLAYED * self._period and not self._should_stop():
                    first = len(outcomes)
                    outcomes += self._play(rollouts, actor, "steering episode", first, self._at_once)
                    steps += sum(outcome.length for outcome in outcomes[first:])
            samples = self._samples(outcomes)
        except UserError as error:
            raise UserError(
                f"Measuring train.limits at step {counters.env_steps:,} failed. {error}"
            ) from None
        if self._should_stop():  # The resumed run plays them again.
            return
        self._require_given(samples)
        self.steer(samples, outcomes)
        assert self._replay.multipliers
        self._replay.multipliers.due_at = counters.env_steps + max(self._period, 2 * steps)
        counters.seconds["evaluating"] += counters.read_clock() - started

    def _require_given(self, samples: Sequence[Sample]) -> None:
        """No checkpoint can meet a limit on a metric that never comes, so training on is in vain."""
        counters = self._counters
        absent = [s.limit.key for s in samples if not (len(s.values) or s.limit.name in counters.info_given)]
        if absent and counters.env_steps >= _SHARE_WAITED * (self._config.agent.schedule_steps or 0):
            raise UserError(
                f"train.limits names {', '.join(absent)}, which no step's info has given in "
                f"{counters.env_steps:,} steps. If it is misspelt, start anew with the right name. "
                "If it marks an event, give 0 in the other steps, and resume."
            )

    def actor(self) -> Player:
        """The policy as it stands."""
        self._actor.forget_weights()
        return self._actor

    def steer(self, samples: Sequence[Sample], outcomes: Sequence[Outcome]) -> None:
        episode_steps = sum(outcome.length for outcome in outcomes) / len(outcomes)
        self._replay.steer(samples, episode_steps, self._counters.env_steps)

    def screen(self, outcomes: List[Outcome]) -> Check:
        """What the episodes that chose a checkpoint can show: that it breaks a limit."""
        samples = self._samples(outcomes)
        return Check(BROKEN if any(sample.is_broken() for sample in samples) else UNCLEAR, samples, outcomes)

    def check(self, rollouts: Rollouts, actor: Player) -> Check:
        """Plays new episodes until they can tell, or never will. It is incomplete if the run is to stop."""
        most = self._config.eval.limit_episodes
        outcomes: List[Outcome] = []
        while True:
            more = max(len(outcomes) // 4, MIN_LIMIT_EPISODES // 2) if outcomes else MIN_LIMIT_EPISODES
            outcomes += self._play(
                rollouts, actor, "limit episode", len(outcomes), min(more, most - len(outcomes))
            )
            samples = self._samples(outcomes)
            # A mean that few episodes give has so many fewer values at the end.
            standings = [s.standing(most * len(s.values) // max(len(outcomes), 1)) for s in samples]
            if worst(standings) != MET or None not in standings or self._should_stop():
                return Check(worst(standings), samples, outcomes)

    def _play(self, rollouts: Rollouts, actor: Player, purpose: str, first: int, count: int) -> List[Outcome]:
        """Each step of the run has episodes of its own, so that no luck is met twice."""
        seed, env_steps = self._config.seed, self._counters.env_steps
        seeds = [randomness.derive_seed(seed, purpose, env_steps, first + n) for n in range(count)]
        played = rollouts.play(actor, seeds, interrupted=self._should_stop)
        return sorted(played, key=lambda outcome: outcome.number)

    def _samples(self, outcomes: Sequence[Outcome]) -> List[Sample]:
        infos, counters = [outcome.info for outcome in outcomes], self._counters
        return samples_of(self._limits, infos, counters.info_given, counters.info_smallest)
