"""Commits the weights, replay and every hook's state as one checkpoint."""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, Optional, Tuple

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from rl_estimator.hooks.base import TimedHook, next_due
from rl_estimator.hooks.evaluate import EvaluateHook
from rl_estimator.hooks.metrics_log import MetricsLog
from rl_estimator.hooks.rescoring import Evaluation
from rl_estimator.hooks.rounds import DIVERGED
from rl_estimator.hooks.saved import STATE, SavedRun
from rl_estimator.hooks.writing import writing_to
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.private_api import saving_listeners
from rl_estimator.storage.checkpoints import OBSERVATIONS, WEIGHTS, Checkpoints
from rl_estimator.storage.files import save_state
from rl_estimator.storage.table import parts_in


class CheckpointHook(TimedHook, tf.train.CheckpointSaverHook):  # type: ignore[name-defined]
    """Takes the stock hook's place, which rewrites what it has just restored and saves before other hooks.

    It saves on the run's own schedule, for each new best, on the RunConfig's schedule, and at the end.
    """

    def __init__(
        self,
        run: Callable[[], RunSpec],
        run_config: Any,
        saved: SavedRun,
        log: MetricsLog,
        evaluations: EvaluateHook,
        on_best: Callable[[Evaluation], None],
    ) -> None:
        tf.train.CheckpointSaverHook.__init__(self, run_config.model_dir, save_steps=1)
        self.stateful: Mapping[
            str, Any
        ] = {}  # Hooks, by the names under which `saved` gives their states back.
        self.is_told_to_stop = False  # By a listener.
        self._run = run
        self._folder = Path(run_config.model_dir).resolve()
        self._checkpoints = Checkpoints(self._folder)  # One for all saves: it remembers what it has read.
        self._keep = run_config.keep_checkpoint_max or sys.maxsize
        self._counters, self._replay = saved.counters, saved.replay
        self._log = log
        self._evaluations = evaluations
        self._on_best = on_best
        self._saved_at: Tuple[int, int, int] = self._position()
        self._is_fresh = saved.weights is None
        self._announced = evaluations.latest
        self._model_variables = len(tf.global_variables())
        seconds, steps = run_config.save_checkpoints_secs, run_config.save_checkpoints_steps
        self._stock_timer = tf.train.SecondOrStepTimer(seconds, steps) if seconds or steps else None

    def begin(self) -> None:
        for listener in saving_listeners(self):
            listener.begin()
        # Whoever evaluates through a listener writes to `eval/`, and reads its best score back from there.
        self._log.shows_evaluations_to_stock_hooks = not saving_listeners(self)
        has_more = len(tf.global_variables()) > self._model_variables
        self._saver = (
            tf.train.Saver(max_to_keep=None) if has_more else tf.get_collection(tf.GraphKeys.SAVERS)[0]
        )

    def on_start(self, session: Any) -> None:
        self._session = session
        self._counters.start_clock()
        if self._stock_timer:
            self._stock_timer.update_last_triggered_step(self._counters.updates)
        if self._is_fresh and self._run().config.train.warm_start_from:  # Now it can do without the old run.
            self._between_listeners(self._commit)
        elif saving_listeners(self):  # They count on a first call, with a checkpoint in place.
            self._between_listeners(self._commit if self._is_fresh else lambda: None)

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: Any) -> None:
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._stock_timer and self._stock_timer.should_trigger_for_step(self._counters.updates):
            self._stock_timer.update_last_triggered_step(self._counters.updates)
            self._save()
        if self.is_told_to_stop:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._save()
        for listener in saving_listeners(self):
            listener.end(session, self._counters.updates)

    def due_at(self) -> float:
        config = self._run().config
        if self._new_best():
            return 0
        return next_due(self._saved_at[0], config.checkpoint.every_steps, config.train.env_steps)

    def on_due(self) -> None:
        best = self._new_best()
        self._save()
        if best:
            self._announced = best
            self._on_best(best)

    def _new_best(self) -> Optional[Evaluation]:
        latest = self._evaluations.latest
        return latest if latest is self._evaluations.best and latest is not self._announced else None

    def _position(self) -> Tuple[int, int, int]:
        """While this stays the same, there is nothing new to save."""
        return self._counters.env_steps, self._counters.updates, self._log.lines_written

    def _save(self) -> None:
        if self._position() != self._saved_at:
            self._between_listeners(self._commit)

    def _between_listeners(self, save: Callable[[], None]) -> None:
        for listener in saving_listeners(self):
            listener.before_save(self._session, self._counters.updates)
        save()
        for listener in saving_listeners(self):
            self.is_told_to_stop |= bool(listener.after_save(self._session, self._counters.updates))

    def _commit(self) -> None:
        counters, run, latest = self._counters, self._run(), self._evaluations.latest
        started = counters.read_clock()
        self._require_sound_weights()
        with writing_to(self._folder):
            replay = self._replay.save(self._checkpoints.parts_folder) if run.saves_replay else None
            state: Dict[str, Any] = {name: hook.state() for name, hook in self.stateful.items()}
            state.update(counters=dataclasses.asdict(counters), replay=replay)

            def write(folder: Path) -> None:
                self._saver.save(
                    self._session, str(folder / WEIGHTS), write_meta_graph=False, write_state=False
                )
                save_state(folder / STATE, state)
                save_state(folder / OBSERVATIONS, self._replay.recent_observations())

            facts = {
                "updates": counters.updates,
                "evaluation": latest if latest and latest["env_steps"] == counters.env_steps else None,
                "best": self._evaluations.best,
                "evaluations_without_gain": self._evaluations.evaluations_without_gain,
                "parts": parts_in(replay),
                "identity": run.identity(),
                "metrics_size": state["metrics"]["size"],
                "config": run.config.model_dump(),
            }
            self._checkpoints.commit(counters.env_steps, write, facts, self._keep)
        self._saved_at = self._position()
        counters.seconds["saving"] += time.perf_counter() - started

    def _require_sound_weights(self) -> None:
        session, counters = self._session, self._counters
        if session.run(tf.train.get_global_step(session.graph)) != counters.updates:
            raise UserError(
                "A hook ended training in the middle of a round, which cannot be saved. Earlier "
                "checkpoints are intact. Stop with run_context.request_stop() instead of an exception."
                + " A model_fn of your own must raise global_step by train.updates in each step."
                * self._run().has_own_model_fn
            )
        variables = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)[: self._model_variables]
        for variable, value in zip(variables, session.run(variables)):
            if variable.dtype.is_floating and not np.isfinite(value).all():
                raise UserError(
                    f"At step {counters.env_steps:,}, {variable.op.name} is not finite. {DIVERGED}"
                )
