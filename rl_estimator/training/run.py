"""Sets a run up, calls `Estimator.train()` once, and clears up."""

import contextlib
import logging
import textwrap
from typing import Any, Callable, Dict, List, Sequence

from rl_estimator.acting.collector import Collector, LocalCollector
from rl_estimator.compat import cause_of, prebuild_steps, start_xla_quietly, tf
from rl_estimator.config import load_config
from rl_estimator.data.episode_files import read_episodes
from rl_estimator.estimator import endpoints
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.interrupts import Interrupts
from rl_estimator.replay.episodes import Episode
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.training import saving
from rl_estimator.training.hook import TrainingHook
from rl_estimator.training.metrics import MetricsLog
from rl_estimator.training.progress import Progress
from rl_estimator.training.trainer import Surroundings, Trainer

logger = logging.getLogger(__name__)


class _CannotCompile(Exception):
    pass


class _QuietXlaHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def __init__(self, threads: int) -> None:
        self._threads = threads

    def after_create_session(self, session: Any, coord: Any) -> None:
        if endpoints.lookup(session.graph, "round")["compiled"]:
            start_xla_quietly(self._threads)


class _QuickStepsHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    def after_create_session(self, session: Any, coord: Any) -> None:
        prebuild_steps(session)


def train(
    blueprint: Blueprint,
    folder: RunFolder,
    hooks: Sequence[Any],
    make_collector: Callable[[Blueprint], Collector],
    interrupts: Interrupts,
    on_best: Callable[[], None],
) -> Dict[str, Any]:
    """Returns where the run stands. The caller holds the folder's lock."""

    def attempt(chosen: Blueprint) -> Dict[str, Any]:
        config, checkpoints = chosen.config, Checkpoints(folder.path)
        with interrupts.at_once(), saving.writing_to(folder.path):
            state = saving.start(config, chosen.spec, checkpoints)
        tally = state.tally
        with contextlib.closing(state.experience), contextlib.ExitStack() as stack:
            if tally.env_steps < config.train.env_steps or _chores_remain(chosen, state):
                collector = stack.enter_context(contextlib.closing(make_collector(chosen)))
                with interrupts.at_once():
                    prefill = _logged_episodes(chosen, state)
                    _restore(collector, chosen, state)
                with saving.writing_to(folder.path):
                    folder.write(blueprint.config, blueprint.identity())
                    metrics = stack.enter_context(
                        contextlib.closing(MetricsLog(folder.path, state.metrics_size))
                    )
                progress = stack.enter_context(
                    contextlib.closing(Progress(config.train.env_steps, tally.env_steps))
                )
                surroundings = Surroundings(
                    folder.path,
                    collector,
                    lambda: stack.enter_context(chosen.rollouts(config.eval.episodes)),
                    metrics,
                    progress,
                    prefill,
                    interrupts.pending,
                    on_best,
                )
                checks = [saving.SameVariablesHook(newest.weights) for newest in checkpoints.all()[-1:]]
                # A user's hook may fetch or feed something else in any step.
                others = [*checks, *(hooks or [_QuickStepsHook()])]
                _run_estimator(chosen, folder, Trainer(config, state, surroundings), others)
            else:
                logger.info(
                    "The run is already at step %s. A higher --env_steps trains on.", f"{tally.env_steps:,}"
                )
        return {**tally.position(), "episodes": tally.episodes, "best": tally.best}

    try:
        return attempt(blueprint)
    except _CannotCompile as error:
        logger.warning("XLA cannot compile this network, so it trains without. (%s)", error)
    return attempt(blueprint._replace(config=load_config(blueprint.config, {"train.xla": False})))


def local_collector(blueprint: Blueprint) -> Collector:
    return LocalCollector(blueprint.config, blueprint.spec, blueprint.envs(blueprint.config.env.num_envs))


def _chores_remain(blueprint: Blueprint, state: saving.RunState) -> bool:
    """A run can be stopped after its last step, and before its last round or evaluation."""
    tally, config = state.tally, blueprint.config
    unevaluated = config.eval.every_steps > 0 and tally.evaluated_at < config.train.env_steps
    unlogged = tally.logged_at < config.train.env_steps
    return unevaluated or unlogged


def _logged_episodes(blueprint: Blueprint, state: saving.RunState) -> List[Episode]:
    is_empty = not state.experience.store.written.any()
    return read_episodes(blueprint.config.replay.prefill, blueprint.spec) if is_empty else []


def _restore(collector: Collector, blueprint: Blueprint, state: saving.RunState) -> None:
    if state.collector_state is None:
        return
    logger.info("Resuming at step %s.", f"{state.tally.env_steps:,}")
    has_replay = bool(state.experience.store.written.any())
    reason = collector.restore(
        state.collector_state, has_replay and blueprint.config.checkpoint.rebuild_episodes
    )
    if reason and has_replay:
        logger.warning("The resume is not exact: %s.", reason)


def _run_estimator(blueprint: Blueprint, folder: RunFolder, trainer: Trainer, hooks: Sequence[Any]) -> None:
    quiet, hook = _QuietXlaHook(blueprint.config.train.threads), TrainingHook(trainer)
    try:
        blueprint.estimator(folder.path).train(trainer.stream.input_fn, hooks=[quiet, *hooks, hook])
    except tf.errors.OpError as error:
        if not hook.was_compiling:
            raise
        raise _CannotCompile(textwrap.shorten(cause_of(error), 200, placeholder=" ...")) from None
