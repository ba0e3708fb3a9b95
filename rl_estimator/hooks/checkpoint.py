"""When a run is saved, and how its variables come back."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any, Callable, Optional

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.hooks.collect import TimedHook, next_due
from rl_estimator.hooks.rounds import DIVERGED
from rl_estimator.hooks.stopping import StopHook
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import Evaluation, RunState
from rl_estimator.sources.contract import Source
from rl_estimator.storage.checkpoints import WEIGHTS
from rl_estimator.storage.metrics_file import MetricsWriter
from rl_estimator.system import private_api
from rl_estimator.system.compat import tf


class Saving(TimedHook):
    """Saves on the run's schedule. It needs no graph: a run that has weights keeps those that it had."""

    def __init__(self, run: RunSpec, state: RunState, source: Source, log: MetricsWriter) -> None:
        self._run = run
        self._state = state
        self._source = source
        self._log = log

    def due_at(self) -> float:
        config = self._run.config
        return next_due(self._state.saved_at[0], config.checkpoint.every_steps, config.train.env_steps)

    def on_due(self) -> None:
        self.save()

    def save(self) -> None:
        state = self._state
        if not self._has_news():
            return
        if not state.checkpoints.all():  # From now on the network is fixed, so a fault in it must show first.
            with tf.Graph().as_default() as trial:
                self._run.agent(learns=False)
                private_api.forget_graph(trial)
        self._commit(state.counters.env_steps, self._copy_weights if state.weights else None)

    def _has_news(self) -> bool:
        counters = self._state.counters
        return (counters.env_steps, counters.updates, self._log.size) != self._state.saved_at

    def _commit(self, env_steps: int, write_weights: Optional[Callable[[Path], None]]) -> None:
        state = self._state
        started = state.counters.read_clock()
        state.source, state.logged.size = self._source.state(), self._log.commit()
        state.commit(self._run, env_steps, write_weights)
        state.counters.seconds["saving"] += time.perf_counter() - started

    def _copy_weights(self, folder: Path) -> None:
        for path in Path(str(self._state.weights)).parent.glob(f"{WEIGHTS}.*"):
            shutil.copyfile(path, folder / path.name)


class CheckpointHook(Saving, tf.train.CheckpointSaverHook):  # type: ignore[name-defined]
    """Takes the stock hook's place, which rewrites what it has just restored and saves before other hooks.

    It saves on the run's own schedule, for each new best, on the RunConfig's schedule, and at the end.
    """

    def __init__(
        self,
        run: RunSpec,
        state: RunState,
        source: Source,
        log: MetricsWriter,
        stop: StopHook,
        run_config: Any,
        on_best: Callable[[Evaluation], None],
    ) -> None:
        Saving.__init__(self, run, state, source, log)
        tf.train.CheckpointSaverHook.__init__(self, run_config.model_dir, save_steps=1)
        state.keep = run_config.keep_checkpoint_max or sys.maxsize
        self._stop = stop
        self._on_best = on_best
        self._announced = state.scores.latest
        self._model_variables = len(tf.global_variables())
        self._milestone_seconds = 3600 * run_config.keep_checkpoint_every_n_hours
        seconds, steps = run_config.save_checkpoints_secs, run_config.save_checkpoints_steps
        self._stock_timer = tf.train.SecondOrStepTimer(seconds, steps) if seconds or steps else None

    def has_stock_evaluator(self) -> bool:
        """Whether `train_and_evaluate` is at work."""
        return any(map(private_api.is_stock_evaluator, private_api.saving_listeners(self)))

    def begin(self) -> None:
        for listener in private_api.saving_listeners(self):
            listener.begin()
        has_more = len(tf.global_variables()) > self._model_variables
        self._saver = (
            tf.train.Saver(max_to_keep=None) if has_more else tf.get_collection(tf.GraphKeys.SAVERS)[0]
        )

    def on_start(self, session: Any) -> None:
        self._session, state = session, self._state
        if self._stock_timer:
            self._stock_timer.update_last_triggered_step(state.counters.updates)
        is_fresh = state.weights is None
        if is_fresh and not self._new_best() and self._stop.should_stop():  # Perhaps inside warm-up.
            return
        starts_warm = self._run.config.train.warm_start_from and not state.counters.updates
        if starts_warm and (is_fresh or self._new_best()):
            self._save_as(0)  # That is the old policy, and from now on the run can do without the old one.
            self._announce_best()
        elif private_api.saving_listeners(self):  # They count on a first call, with a checkpoint in place.
            self._save_as(state.counters.env_steps if is_fresh else None)

    def after_create_session(self, session: Any, coord: Any) -> None:
        pass

    def before_run(self, run_context: Any) -> None:
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        updates = self._state.counters.updates
        if self._stock_timer and self._stock_timer.should_trigger_for_step(updates):
            self._stock_timer.update_last_triggered_step(updates)
            self.save()
        if self._stop.is_asked_by_listener:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self.save()
        state, config = self._state, self._run.config
        for listener in private_api.saving_listeners(self) if state.weights else ():
            if private_api.is_stock_evaluator(listener) and (
                state.is_finished(config) or state.early_end(config)
            ):
                private_api.make_next_export_final(listener)
            listener.end(session, state.counters.updates)

    def due_at(self) -> float:
        return 0 if self._new_best() else super().due_at()

    def on_due(self) -> None:
        self.save()
        self._announce_best()

    def save(self) -> None:
        state = self._state
        ends_in_warmup = (
            state.weights is None and state.counters.env_steps >= self._run.config.train.env_steps
        )
        if self._has_news() or ends_in_warmup:
            self._save_as(state.counters.env_steps)

    def _new_best(self) -> Optional[Evaluation]:
        scores = self._state.scores
        return scores.best if scores.latest is scores.best and scores.best is not self._announced else None

    def _announce_best(self) -> None:
        best = self._new_best()
        if best:
            self._announced = best
            self._on_best(best)

    def _save_as(self, env_steps: Optional[int]) -> None:
        """With None, only the listeners are called."""
        listeners, counters = private_api.saving_listeners(self), self._state.counters
        for listener in listeners:
            listener.before_save(self._session, counters.updates)
        if env_steps is not None:
            self._require_sound_weights()
            self._note_milestone(env_steps)
            self._commit(env_steps, self._write_weights)
        for listener in listeners:
            self._stop.is_asked_by_listener |= bool(listener.after_save(self._session, counters.updates))

    def _note_milestone(self, env_steps: int) -> None:
        counters, milestones = self._state.counters, self._state.milestones
        counters.read_clock()
        if counters.wall_seconds - (milestones[-1][1] if milestones else 0) >= self._milestone_seconds:
            milestones.append((env_steps, counters.wall_seconds))

    def _write_weights(self, folder: Path) -> None:
        self._saver.save(self._session, str(folder / WEIGHTS), write_meta_graph=False, write_state=False)

    def _require_sound_weights(self) -> None:
        session, counters = self._session, self._state.counters
        if session.run(tf.train.get_global_step(session.graph)) != counters.updates:
            own = " A model_fn of your own must raise global_step by train.updates in each step."
            raise UserError(
                "A hook ended training in the middle of a round, which cannot be saved. Earlier "
                "checkpoints are intact. Stop with run_context.request_stop() instead of an exception."
                + (own if self._run.has_own_model_fn else "")
            )
        variables = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)[: self._model_variables]
        for variable, value in zip(variables, session.run(variables)):
            if variable.dtype.is_floating and not np.isfinite(value).all():
                raise UserError(
                    f"At step {counters.env_steps:,}, {variable.op.name} is not finite. {DIVERGED}"
                )


class VariablesHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Made with the model's Saver. As a chief hook, it sets hooks' own variables before those hooks run."""

    def __init__(self, weights: Optional[str]) -> None:
        self._weights = weights
        self._restored = {variable.op.name: variable.shape.as_list() for variable in tf.global_variables()}
        self._stored = dict(tf.train.list_variables(weights)) if weights else {}

    def begin(self) -> None:
        """A torso or a head is code, and can change between runs while the settings stay the same."""
        before, now = self._stored, self._restored
        differences = [
            f"\n  {name}: {before.get(name, 'absent')} in the run, {now.get(name, 'absent')} now"
            for name in sorted({*before, *now})
            if before.get(name) != now.get(name) and name.startswith("online/")
        ]
        if self._weights and differences:
            raise UserError(
                f"The network has changed since this run began:{''.join(differences[:8])}\n"
                "Change the torso or the head back to resume, or give a new --model_dir."
            )

    def after_create_session(self, session: Any, coord: Any) -> None:
        """A hook's own variables come from the checkpoint if it has them, and else start anew."""
        variables = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) if self._weights else []
        for variable in (variable for variable in variables if variable.op.name not in self._restored):
            if self._stored.get(variable.op.name) == variable.shape.as_list():
                assign_values(session, [variable], [tf.train.load_variable(self._weights, variable.op.name)])
            else:
                session.run(variable.initializer)
