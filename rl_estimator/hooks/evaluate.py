"""Scores the greedy policy as training goes, and remembers the best checkpoint."""

import logging
import math
import time
from typing import Any, Callable, ContextManager, List, Optional

from rl_estimator import guidance, selection
from rl_estimator.envs.info_metrics import PREFIX
from rl_estimator.envs.limits import BROKEN, may_be_best
from rl_estimator.envs.players import Player
from rl_estimator.envs.rollouts import Outcome, Rollouts, summarize
from rl_estimator.envs.rules import compare
from rl_estimator.envs.yardsticks import Yardsticks, against_constant
from rl_estimator.errors import UserError, number
from rl_estimator.hooks.collect import TimedHook, next_due
from rl_estimator.hooks.limits import Check, LimitsHook
from rl_estimator.model.acting import NativeActor
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import Evaluation, RunState
from rl_estimator.storage.metrics_file import MetricsWriter

logger = logging.getLogger(__name__)


class _Interrupted(Exception):
    """The resumed run plays the episodes again."""


class EvaluateHook(TimedHook):
    def __init__(
        self,
        run: RunSpec,
        state: RunState,
        rollouts: Callable[[], ContextManager[Rollouts]],
        limits: LimitsHook,
        log: MetricsWriter,
        should_stop: Callable[[], bool],
        on_rescored: Callable[[Evaluation], None],
    ) -> None:
        self._run = run
        self._counters, self._scores, self._checkpoints = state.counters, state.scores, state.checkpoints
        self._baseline = state.baseline
        self._rollouts, self._horizon = rollouts, state.replay.horizon
        self._limits = limits
        self._log = log
        self._should_stop = should_stop
        self._on_rescored = on_rescored
        self._is_rescored = state.scores.best is None

    def on_start(self, session: Any) -> None:
        self._actor = NativeActor(session)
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
        self._actor.forget_weights()
        try:
            with self._rollouts() as rollouts:
                rollouts.discount = self._horizon.discount(env_steps)  # That of the predicted values.
                outcomes = self._play(rollouts, self._actor)
                if not self._is_rescored:
                    self._rescore(rollouts)
                if scores.constant is None:
                    self._play_yardsticks(rollouts, outcomes)
                summary = {"env_steps": env_steps, **summarize(outcomes)}
                check = self._check_limits(rollouts, summary, outcomes)
        except _Interrupted:
            return
        except UserError as error:
            raise UserError(f"The evaluation at step {env_steps:,} failed. {error}") from None
        self._is_rescored = True
        counters.seconds["evaluating"] += counters.read_clock() - started
        evaluation = {**counters.position(), **summary, **(check.line() if check else {})}
        guidance.steer(self._run.config, scores, env_steps, outcomes, self._baseline)
        selection.record(scores, evaluation, _returns(outcomes))
        assert scores.latest
        if not scores.best or scores.best is scores.latest:
            self._keep_episode(env_steps, outcomes)
        self._log.write(
            {
                "kind": "eval",
                **scores.latest,
                "best_env_steps": scores.best and scores.best["env_steps"],
                **counters.random_baseline(),
                **compare(outcomes, self._baseline),
                **against_constant(scores.constant or {}, outcomes),
            }
        )

    def _keep_episode(self, env_steps: int, outcomes: List[Outcome]) -> None:
        theirs = next((outcome.trace for outcome in self._baseline if outcome.trace), None)
        self._scores.episode = {"env_steps": env_steps, "policy": outcomes[0].trace, "baseline": theirs}

    def _check_limits(
        self, rollouts: Rollouts, summary: Evaluation, outcomes: List[Outcome]
    ) -> Optional[Check]:
        if not self._run.config.train.limits:
            return None
        check = self._limits.screen(outcomes)
        if check.standing != BROKEN:
            if not selection.is_worth_checking(self._scores, summary, _returns(outcomes)):
                return check
            check = self._limits.check(rollouts, self._limits.actor())
            self._require_whole()
        self._limits.steer(check.samples, check.outcomes)  # Rare events show here, if anywhere.
        return check

    def _rescore(self, rollouts: Rollouts) -> None:
        """An earlier process took the best's score, and the environment is code."""
        scores, best = self._scores, self._scores.best
        assert best
        step = f"{best['env_steps']:,}"
        checkpoint = self._checkpoints.whole_at(best["env_steps"])
        if checkpoint is None:
            logger.warning("The best checkpoint, at step %s, is lost. The best is chosen anew.", step)
            scores.best = None
            return
        if self._run.has_own_model_fn:  # Only its owner can build that network again.
            return
        with self._run.acting_session(checkpoint.weights) as session:
            actor = self._run.actor(session)
            outcomes = self._play(rollouts, actor)
            summary = summarize(outcomes)
            if any(_differs(PREFIX + key, summary, best) for key in self._run.config.train.limits):
                best = {**best, **self._limits.check(rollouts, actor).line()}
                self._require_whole()
        if not may_be_best(best):
            logger.warning(
                "The best checkpoint, at step %s, was checked again, and is no longer shown to meet "
                "train.limits. The best is chosen anew.",
                step,
            )
            scores.best, scores.peak_returns, scores.constant = None, [], None
            return
        if _differs("return_mean", summary, best):
            logger.warning(
                "The best checkpoint, at step %s, was scored again: its return is %s, and was %s. The "
                "environment or the eval settings have changed, or episodes do not follow from their seeds. "
                "The new score counts.",
                step,
                number(summary["return_mean"]),
                number(best["return_mean"]),
            )
            scores.best = best = {**best, **summary, "highest_return": summary["return_mean"]}
            scores.peak_returns, scores.constant = [], None  # They are as stale as its score.
            self._keep_episode(best["env_steps"], outcomes)
        scores.peak_returns = scores.peak_returns or _returns(outcomes)
        self._on_rescored(best)

    def _play(self, rollouts: Rollouts, player: Player) -> List[Outcome]:
        outcomes = list(rollouts.play_for_selection(player, self._run.config, False, self._should_stop))
        self._require_whole()
        return sorted(outcomes, key=lambda outcome: outcome.number)

    def _play_yardsticks(self, rollouts: Rollouts, own: List[Outcome]) -> None:
        yardsticks = Yardsticks(self._run.config, self._run.spec.actions, rollouts, own, self._should_stop)
        returns = yardsticks.more_random_returns(len(self._counters.random_returns))
        constant = yardsticks.best_constant()
        self._require_whole()
        self._counters.random_returns += returns
        self._scores.constant = constant

    def _require_whole(self) -> None:
        if self._should_stop():
            raise _Interrupted


def _differs(name: str, one: Evaluation, other: Evaluation) -> bool:
    return not math.isclose(one.get(name, 0), other.get(name, 0), rel_tol=1e-6)


def _returns(outcomes: List[Outcome]) -> List[float]:
    return [outcome.total_reward for outcome in outcomes]
