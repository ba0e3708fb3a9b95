"""Scores the greedy policy as training goes, and remembers the best score."""

import functools
import time
from typing import Any, Callable, ContextManager, Iterator, List, Optional

from rl_estimator import randomness
from rl_estimator.acting.actor import Player, RandomPlayer
from rl_estimator.acting.rollouts import Outcome, Rollouts, selection_seeds, summarize
from rl_estimator.errors import UserError
from rl_estimator.hooks.base import State, TimedHook, next_due
from rl_estimator.hooks.counters import Counters
from rl_estimator.hooks.metrics_log import MetricsLog
from rl_estimator.hooks.rescoring import Evaluation, Rescoring
from rl_estimator.inference.graph_actor import GraphActor
from rl_estimator.plans.run_spec import RunSpec

_FEWEST_RANDOM_EPISODES, _ENOUGH_RANDOM_EPISODES = 5, 10


class _Interrupted(Exception):
    """The resumed run plays the episodes again."""


class EvaluateHook(TimedHook):
    def __init__(
        self,
        run: Callable[[], RunSpec],
        rollouts: Callable[[], ContextManager[Rollouts]],
        counters: Counters,
        log: MetricsLog,
        rescoring: Rescoring,
        should_stop: Callable[[], bool],
        saved: Optional[State],
    ) -> None:
        self._run = run
        self._counters = counters
        self._log = log
        self._rescoring = rescoring
        self._should_stop = should_stop
        self._rollouts = rollouts
        self.latest: Optional[Evaluation] = saved["latest"] if saved else None
        self.best: Optional[Evaluation] = saved["best"] if saved else None
        self.evaluations_without_gain: int = saved.get("evaluations_without_gain", 0) if saved else 0
        self._is_rescored = self.best is None

    def state(self) -> State:
        return {
            "latest": self.latest,
            "best": self.best,
            "evaluations_without_gain": self.evaluations_without_gain,
        }

    def on_start(self, session: Any) -> None:
        self._actor = GraphActor(session)  # Not the collector's, so that scores round as an export does.

    def due_at(self) -> float:
        config = self._run().config
        if self.latest is None and config.train.warm_start_from and config.eval.every_steps:
            return 0  # The old policy is the first to beat.
        last = self.latest["env_steps"] if self.latest else 0
        return next_due(last, config.eval.every_steps, config.train.env_steps)

    def on_due(self) -> None:
        counters, started = self._counters, time.perf_counter()
        try:
            with self._rollouts() as rollouts:
                score = functools.partial(self._score, rollouts)
                summary = score(self._actor)
                self._complete_random_baseline(rollouts)
                if self.best is not None and not self._is_rescored:
                    self.best = self._rescoring.rescored(self.best, score)
        except _Interrupted:
            return
        except UserError as error:
            raise UserError(f"The evaluation at step {counters.env_steps:,} failed. {error}") from None
        self._is_rescored = True
        counters.seconds["evaluating"] += counters.read_clock() - started
        self.latest = {**counters.position(), **summary}
        has_gained = self.best is None or summary["return_mean"] > self.best["return_mean"]
        self.evaluations_without_gain = 0 if has_gained else self.evaluations_without_gain + 1
        if self.best is None or summary["return_mean"] >= self.best["return_mean"]:  # Of equals, the later.
            self.best = self.latest
        self._log.write({"kind": "eval", **self.latest, **counters.random_baseline()})

    def _score(self, rollouts: Rollouts, player: Player) -> Evaluation:
        config = self._run().config
        return summarize(self._all(rollouts.play_for_selection(player, config, False, self._should_stop)))

    def _complete_random_baseline(self, rollouts: Rollouts) -> None:
        """Only where warm-up had too few episodes."""
        run, returns = self._run(), self._counters.random_returns
        wanted = min(max(run.config.eval.episodes, _FEWEST_RANDOM_EPISODES), _ENOUGH_RANDOM_EPISODES)
        if len(returns) < wanted:
            player = RandomPlayer(run.spec.actions, randomness.generator(run.config.seed, "random baseline"))
            seeds = selection_seeds(run.config.seed, range(wanted - len(returns)))
            outcomes = self._all(rollouts.play(player, seeds, interrupted=self._should_stop))
            returns += [outcome.total_reward for outcome in outcomes]

    def _all(self, outcomes: Iterator[Outcome]) -> List[Outcome]:
        played = list(outcomes)
        if self._should_stop():
            raise _Interrupted
        return played
