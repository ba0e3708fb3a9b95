"""What one call of `Estimator.train` has loaded and opened."""

import contextlib
import logging
import sys
import threading
from pathlib import Path
from typing import Any, Callable, ContextManager, Dict, List, Optional

from rl_estimator.acting.collector import Collector, LocalCollector
from rl_estimator.acting.rollouts import Rollouts
from rl_estimator.acting.simulators import Simulators
from rl_estimator.compat import Tensors, tf
from rl_estimator.config.schema import Config
from rl_estimator.data.log import summary
from rl_estimator.data.log_files import read_as_episodes
from rl_estimator.errors import UserError
from rl_estimator.estimator.inputs import rounds
from rl_estimator.hooks.metrics_log import MetricsLog
from rl_estimator.hooks.rounds import RoundHook
from rl_estimator.hooks.saved import SavedRun, start_from
from rl_estimator.hooks.stopping import Callback, StopHook
from rl_estimator.hooks.warmup import settled
from rl_estimator.hooks.writing import writing_to
from rl_estimator.importing import import_callable
from rl_estimator.plans.evaluation import for_evaluation
from rl_estimator.plans.logs import warn_if_unguarded
from rl_estimator.plans.notes import as_assignments, chosen_for, note_learning_rate
from rl_estimator.plans.planning import Planner
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.replay.episodes import Episode
from rl_estimator.reporting.progress import Progress
from rl_estimator.storage.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


class Supervisor:
    """What `Experiment` adds to a stock Estimator's run. This one adds nothing."""

    def __init__(self, is_interrupted: Callable[[], bool] = lambda: False) -> None:
        self.is_interrupted = is_interrupted  # Asked before every step, so no method wraps it.
        self.callbacks: List[Callback] = []

    def at_once(self) -> ContextManager[None]:
        """Around slow work that leaves nothing to save."""
        return contextlib.nullcontext()

    def on_best(self, best: Dict[str, Any]) -> None:
        """Called once the best checkpoint is committed."""

    def on_rescored(self, best: Dict[str, Any]) -> None:
        pass

    def kept_on_resume(self, config: Config) -> int:
        """Checkpoints. The RunConfig has its say at the next save."""
        return sys.maxsize

    def check(self, config: Config) -> None:
        if config.checkpoint.export_best_to is not None:
            logger.warning(
                "checkpoint.export_best_to needs Experiment. With a stock Estimator, use BestExporter."
            )


class TrainingCall:
    """`next` loads the checkpoint, `input_fn` makes the input, and `open` starts environments and logs."""

    saved: SavedRun

    def __init__(self, planner: Planner, run: RunSpec, supervisor: Supervisor) -> None:
        self.run = run  # Replaced when warm-up has made its choices.
        self.folder = planner.folder
        self.supervisor = supervisor
        self.resources = contextlib.ExitStack()
        self.rounds: Optional[RoundHook] = None
        self.stop: Optional[StopHook] = None
        self.stream: Any = None
        self.sampled = threading.Event()
        self.features: Tensors = {}
        self._planner = planner
        self._graph: Any = None
        self._is_loaded = False
        self._simulators: Optional[Simulators] = None
        self._evaluated: Optional[RunSpec] = None

    def next(self) -> "TrainingCall":
        """A call that has loaded the newest checkpoint, and has not been used."""
        if self._is_loaded and self._graph is None:
            return self
        self.close()
        self.folder.require_ours_or_empty()
        with self.supervisor.at_once():
            started = bool(Checkpoints(self.folder.path).all())
            run = self._planner.plan_to_resume() if started else self.run
            if run.log and run.log.unused:
                print(*summary(run.log.unused, run.config.data), sep="\n", file=sys.stderr, flush=True)
                warn_if_unguarded(run.config)
            call = TrainingCall(
                self._planner, run._replace(may_compile=self.run.may_compile), self.supervisor
            )
            with writing_to(self.folder.path):
                call.saved = start_from(
                    self.folder.path, call.run, self.supervisor.kept_on_resume(run.config)
                )
        call.run, call._is_loaded = call.saved.run, True
        return call

    def input_fn(self) -> Tensors:
        self._graph = tf.get_default_graph()
        self.stream = rounds(self.saved.replay, self.saved.counters, self.sampled.set)
        self.features = self.stream.input_fn()
        return dict(self.features)

    def feeds_default_graph(self) -> bool:
        return self._graph is tf.get_default_graph()

    def take_own_model_fn(self) -> None:
        config = self.run.config
        needs_our_network = {
            "network.core": config.has_memory,
            "env.frame_stack": config.env.frame_stack > 1,
            "train.overlap": config.train.overlap,
            "distributed.actors": config.distributed.actors > 0,
            f"exploration.kind={config.exploration.kind}": config.exploration.kind
            in ("policy", "noisy_net", "parameter_noise"),
        }
        for setting in (setting for setting, is_used in needs_our_network.items() if is_used):
            raise UserError(
                f"{setting} works only with our model_fn. Leave it out (for continuous actions, set "
                "agent.algo=ddpg), or write a head instead: see docs/guides/heads.md."
            )
        self.run = self.run._replace(has_own_model_fn=True)

    def open(self, run_config: Any) -> Any:
        """Returns the RunConfig in force: a `model_fn` that wraps ours may have passed none on."""
        run_config = self._checked(run_config or tf.estimator.RunConfig(str(self.folder.path)))
        config, saved = self.run.config, self.saved
        self.supervisor.check(config)
        named = [import_callable(path, "train.callbacks") for path in config.train.callbacks]
        self.callbacks: List[Callback] = [*named, *self.supervisor.callbacks]
        if config.train.device == "gpu":
            logger.warning(
                "On a GPU, sums are not taken in a fixed order. Runs neither repeat nor resume exactly."
            )
        if config.eval.every_steps:
            with self.supervisor.at_once():
                self._evaluated = for_evaluation(self.run)  # While no other instance is in use.
        self._simulators = simulators = self.run.simulators(saved.counters)
        self.resources.callback(simulators.close)
        if not self.run.log:
            collector = _collector(self.run, simulators)
            self.collector: Collector = self.resources.enter_context(contextlib.closing(collector))
        if self.run.spec.goals:
            saved.replay.relabel_with(simulators.reward_function(config.env))
        with self.supervisor.at_once():
            is_empty = saved.replay.is_empty
            files = config.replay.prefill if is_empty else []
            self.prefill: List[Episode] = list(
                read_as_episodes(files, config, self.run.spec, True, self.run.time_limit)
            )
            self._resume_collecting()
        with writing_to(self.folder.path):
            self.folder.path.mkdir(parents=True, exist_ok=True)
            self.folder.write(config, self.run.identity())
        self.progress = Progress(
            config.train.env_steps, saved.counters.env_steps, "update" if self.run.log else "step"
        )
        self.resources.callback(self.progress.close)
        size = saved.hooks.get("metrics", {}).get("size", 0)
        self.log = MetricsLog(self.folder.path, size, lambda: self.run.config, self._show)
        self.resources.callback(self.log.close)
        chosen = chosen_for(config, self._planner.requested)
        if chosen and not (saved.weights or self.run.has_own_model_fn or config.train.warm_start_from):
            self.progress.say(f"Chosen for this task: {as_assignments(chosen)}.")
        return run_config

    def rollouts(self) -> ContextManager[Rollouts]:
        """For the episodes by which checkpoints are compared."""
        run = self._evaluated or for_evaluation(self.run)
        agent = self.run.config.agent  # Warm-up may have chosen the discount since.
        run = run._replace(config=run.config.model_copy(update={"agent": agent}))
        return run.rollouts(run.config.eval.episodes, self._simulators)

    def settle(self) -> Config:
        self.run = settled(self.run, self.saved.replay, self.folder, self.progress.say)
        return self.run.config

    def close(self) -> None:
        self.resources.close()

    def discard(self) -> None:
        """Also lets the graph go, and frees replay, which the graph would hold until a full collection."""
        self._is_loaded, self._graph, self.rounds = False, None, None
        self.stop, self.stream, self.features = None, None, {}
        with contextlib.closing(self.saved.replay):
            self.close()

    def _checked(self, run_config: Any) -> Any:
        if Path(run_config.model_dir).expanduser().resolve() != self.folder.path:
            raise UserError(
                f"The Estimator saves in {run_config.model_dir}, and the parts in {self.folder.path}. "
                "Give both the same model_dir."
            )
        if run_config.num_worker_replicas > 1 or run_config.num_ps_replicas or run_config.train_distribute:
            raise UserError("One process learns. Train without a cluster or a strategy, and unset TF_CONFIG.")
        return run_config

    def _resume_collecting(self) -> None:
        saved, config = self.saved, self.run.config
        if not saved.weights:
            return
        logger.info("Resuming at step %s.", f"{saved.counters.env_steps:,}")
        note_learning_rate(config, saved.settings["agent"], saved.counters.env_steps)
        if self.run.log:
            return
        has_replay = not saved.replay.is_empty
        reason = self.collector.restore(
            saved.hooks["collect"]["collector"], has_replay and config.checkpoint.rebuild_episodes
        )
        if reason and has_replay:
            logger.warning("The resume is not exact: %s.", reason)

    def _show(self, record: Dict[str, Any]) -> None:
        self.progress.show(record["env_steps"], record)


def _collector(run: RunSpec, simulators: Simulators) -> Collector:
    if not run.config.distributed.actors:
        return LocalCollector(run.config, run.spec, run.training_envs(simulators))
    from rl_estimator.distributed.collector import RayCollector

    return RayCollector(run)
