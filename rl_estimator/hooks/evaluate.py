"""Scores the greedy policy as training goes, and remembers the best score."""

import logging
import math
import time
from typing import Any, Callable, ContextManager, Iterator, List, Optional

from rl_estimator.envs.players import Player, RandomPlayer
from rl_estimator.envs.rollouts import Outcome, Rollouts, selection_seeds, summarize
from rl_estimator.errors import UserError, number
from rl_estimator.hooks.collect import TimedHook, next_due
from rl_estimator.model.acting import GraphActor
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import Evaluation, RunState
from rl_estimator.storage.metrics_file import MetricsWriter
from rl_estimator.system import randomness

_FEWEST_RANDOM_EPISODES, _ENOUGH_RANDOM_EPISODES = 5, 10

logger = logging.getLogger(__name__)


class _Interrupted(Exception):
    """The resumed run plays the episodes again."""


class EvaluateHook(TimedHook):
    def __init__(
        self,
        run: RunSpec,
        state: RunState,
        rollouts: Callable[[], ContextManager[Rollouts]],
        log: MetricsWriter,
        should_stop: Callable[[], bool],
        on_rescored: Callable[[Evaluation], None],
    ) -> None:
        self._run = run
        self._counters, self._scores, self._checkpoints = state.counters, state.scores, state.checkpoints
        self._rollouts = rollouts
        self._log = log
        self._should_stop = should_stop
        self._on_rescored = on_rescored
        self._is_rescored = state.scores.best is None

    def on_start(self, session: Any) -> None:
        self._actor = GraphActor(session)  # Not the collector's, so that scores round as an export does.
        config = self._run.config
        is_old_policy = config.train.warm_start_from and not self._counters.updates
        if is_old_policy and config.eval.every_steps and not (self._scores.latest or self._should_stop()):
            self._evaluate(env_steps=0)  # It is the first to beat.

    def due_at(self) -> float:
        config, latest = self._run.config, self._scores.latest
        return next_due(latest["env_steps"] if latest else 0, config.eval.every_steps, config.train.env_steps)

    def on_due(self) -> None:
        self._evaluate(self._counters.env_steps)

    def _evaluate(self, env_steps: int) -> None:
        counters, scores, started = self._counters, self._scores, time.perf_counter()
        try:
            with self._rollouts() as rollouts:
                summary = self._score(rollouts, self._actor)
                self._complete_random_baseline(rollouts)
                if scores.best is not None and not self._is_rescored:
                    scores.best = self._rescored(scores.best, rollouts)
        except _Interrupted:
            return
        except UserError as error:
            raise UserError(f"The evaluation at step {env_steps:,} failed. {error}") from None
        self._is_rescored = True
        counters.seconds["evaluating"] += counters.read_clock() - started
        scores.latest = {**counters.position(), "env_steps": env_steps, **summary}
        to_beat = scores.best["return_mean"] if scores.best else -math.inf
        has_gained = summary["return_mean"] > to_beat
        scores.evaluations_without_gain = 0 if has_gained else scores.evaluations_without_gain + 1
        if summary["return_mean"] >= to_beat:  # Of equals, the later.
            scores.best = scores.latest
        self._log.write({"kind": "eval", **scores.latest, **counters.random_baseline()})

    def _rescored(self, best: Evaluation, rollouts: Rollouts) -> Optional[Evaluation]:
        """An earlier process took that score, and the environment is code. None if the checkpoint is lost."""
        step = f"{best['env_steps']:,}"
        checkpoint = self._checkpoints.whole_at(best["env_steps"])
        if checkpoint is None:
            logger.warning("The best checkpoint, at step %s, is lost. The best is chosen anew.", step)
            return None
        if self._run.has_own_model_fn:  # Only its owner can build that network again.
            return best
        with self._run.acting_session(checkpoint.weights) as session:
            summary = self._score(rollouts, GraphActor(session))
        if not math.isclose(summary["return_mean"], best["return_mean"], rel_tol=1e-6):
            logger.warning(
                "The best checkpoint, at step %s, was scored again: its return is %s, and was %s. The "
                "environment or the eval settings have changed, or episodes do not follow from their seeds. "
                "The new score counts.",
                step,
                number(summary["return_mean"]),
                number(best["return_mean"]),
            )
            best = {**best, **summary}
        self._on_rescored(best)
        return best

    def _score(self, rollouts: Rollouts, player: Player) -> Evaluation:
        config = self._run.config
        return summarize(self._all(rollouts.play_for_selection(player, config, False, self._should_stop)))

    def _complete_random_baseline(self, rollouts: Rollouts) -> None:
        """Only where warm-up had too few episodes."""
        run, returns = self._run, self._counters.random_returns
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
