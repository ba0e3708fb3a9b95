"""The trainer as a `model_fn`, an `input_fn` and a list of hooks, for any `tf.estimator.Estimator`."""

import functools
from typing import Any, Callable, Dict, Generator, List, Optional

from rl_estimator.acting.actor import Player
from rl_estimator.compat import Tensor, Tensors, tf
from rl_estimator.config.loading import Source
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import EnvFn
from rl_estimator.errors import UserError
from rl_estimator.estimator import inputs, model
from rl_estimator.estimator.episodes_input import episodes_input, with_episodes
from rl_estimator.estimator.training_call import Supervisor, TrainingCall
from rl_estimator.hooks.checkpoint import CheckpointHook
from rl_estimator.hooks.closing import ClosingHook
from rl_estimator.hooks.collect import CollectHook
from rl_estimator.hooks.evaluate import EvaluateHook
from rl_estimator.hooks.logged import LogHook
from rl_estimator.hooks.metrics import MetricsHook
from rl_estimator.hooks.overlap import OverlappingCollectHook
from rl_estimator.hooks.priorities import PriorityHook
from rl_estimator.hooks.rescoring import Rescoring
from rl_estimator.hooks.rounds import DivergenceHook, RoundHook
from rl_estimator.hooks.saved import newest_replay
from rl_estimator.hooks.stopping import StopHook
from rl_estimator.hooks.variables import VariablesHook
from rl_estimator.hooks.warm_start import WarmStartHook, read_old_run
from rl_estimator.inference import named_tensors
from rl_estimator.inference.graph_actor import build_own_acting, input_placeholders
from rl_estimator.memory.base import INDEX
from rl_estimator.memory.episodic import EpisodicMemory
from rl_estimator.networks.keras_torso import TorsoFn
from rl_estimator.plans.planning import Planner
from rl_estimator.replay.episodes import Episode
from rl_estimator.session_setup import start_xla
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import PathLike

_TRAIN = tf.estimator.ModeKeys.TRAIN


class EstimatorParts:
    """The trainer as a `model_fn` and its inputs, for any Estimator. It takes what `Experiment` takes.

    `memory` is the replay, with the `len`, `read` and `write` of every memory.
    """

    def __init__(
        self,
        config: Source,
        model_dir: PathLike,
        env_fn: Optional[EnvFn] = None,
        torso_fn: Optional[TorsoFn] = None,
    ) -> None:
        self._follow(Planner(config, model_dir, env_fn, torso_fn))

    def _follow(self, planner: Planner) -> None:
        self._planner = planner
        self._call = TrainingCall(self._planner, self._planner.plan(), Supervisor())
        self._planner.warn_of_ignored_settings(self.config)
        self.memory = EpisodicMemory(lambda: newest_replay(self._planner.folder.path, self._call.run))

    @property
    def config(self) -> Config:
        """With every default filled in. Those that wait for warm-up change when it ends."""
        return self._call.run.config

    @property
    def feature_spec(self) -> Dict[str, Any]:
        """The inputs in a `tf.Example`, for `build_parsing_serving_input_receiver_fn`."""
        return inputs.example_features(self.config, self._call.run.spec)

    def model_fn(
        self,
        features: Tensors,
        labels: Any = None,
        mode: str = _TRAIN,
        params: Any = None,
        config: Any = None,
    ) -> Any:
        """For all three modes. In TRAIN it brings the hooks that collect, log, evaluate and save."""
        self._require_own_input(mode)
        return self._with_hooks(model.model_fn(self._call.run, features, mode), config)

    def attach(
        self, spec: Any, config: Any, act: Callable[[Tensors], Tensor], priorities: Optional[Tensor] = None
    ) -> Any:
        """Gives the spec of a `model_fn` of your own the same hooks. `act` maps inputs to greedy actions."""
        self._require_own_input(spec.mode)
        if spec.mode != tf.estimator.ModeKeys.PREDICT:
            self._call.take_own_model_fn()
            build_own_acting(self._call.run.spec, act)
        if spec.mode == _TRAIN:
            named_tensors.publish_round(
                {"loss": spec.loss}, priorities, compiled=False, sets_global_step=False
            )
            init_fn = spec.scaffold.init_fn
            spec = spec._replace(scaffold=model.scaffold(init_fn, spec.scaffold.saver))
        return self._with_hooks(spec, config)

    def train_input_fn(self) -> Tensors:
        """One round of batches from replay for each step."""
        self.memory.hold(None)
        self._call = call = self._call.next()
        self.memory.hold(call.saved.replay)
        return call.input_fn()

    def eval_input_fn(self) -> Tensors:
        """The greedy episodes by which training compares its checkpoints. It ends by itself."""
        run = self._call.run

        def play(player: Player) -> Generator[Episode, None, None]:
            with self._call.rollouts() as rollouts:
                for outcome in rollouts.play_for_selection(player, run.config, keep_episodes=True):
                    assert outcome.episode is not None
                    yield outcome.episode

        return episodes_input(run, play)

    def serving_input_receiver_fn(self) -> Any:
        """The inputs of our exports' signature, for stock exporters."""
        run = self._call.run
        placeholders = input_placeholders(run.spec, inputs.state_size(run.config, run.spec), takes_words=True)
        return tf.estimator.export.ServingInputReceiver(placeholders, placeholders)

    def close(self) -> None:
        """Closes the environments that a `train` call left open because it raised an error."""
        self._call.close()

    def _require_own_input(self, mode: str) -> None:
        if mode == _TRAIN and not self._call.feeds_default_graph():
            raise UserError(
                "TRAIN learns from the run's replay, so nothing was trained. Call Experiment.train(), or "
                "pass EstimatorParts.train_input_fn. To learn from your own experience, set replay.prefill."
            )

    def _with_hooks(self, spec: Any, run_config: Any) -> Any:
        if spec.mode != _TRAIN:
            return with_episodes(spec)
        call = self._call
        starts_warm = call.run.config.train.warm_start_from and not call.saved.weights
        old = read_old_run(call.run.config) if starts_warm else None
        warm_start = [WarmStartHook(call.run, old, call.saved.replay.store)] if old else []
        run_config = call.open(run_config)
        config, saved, counters, replay = call.run.config, call.saved, call.saved.counters, call.saved.replay
        tensors = named_tensors.lookup(tf.get_default_graph(), "round")
        tf.add_to_collection(tf.GraphKeys.SAVERS, spec.scaffold.saver)
        if tensors["compiled"]:
            start_xla(run_config.session_config)

        def should_stop() -> bool:
            return call.supervisor.is_interrupted() or checkpoint.is_told_to_stop or bool(stop.reason)

        divergence = DivergenceHook(counters, tensors)
        call.rounds = RoundHook(counters, config.train.updates, tensors, divergence)
        priorities: List[Any] = []
        if "priorities" in tensors and config.replay.prioritized:
            priorities.append(
                PriorityHook(self.memory, counters, call.features[INDEX], tensors["priorities"])
            )
        exploration = (lambda env_steps: {}) if call.run.log else call.collector.metrics
        metrics = MetricsHook(config, counters, replay, call.log, exploration, saved.hooks.get("metrics"))
        rescoring = Rescoring(call.run, Checkpoints(call.folder.path), call.supervisor.on_rescored)
        evaluate = EvaluateHook(
            lambda: call.run,
            call.rollouts,
            counters,
            call.log,
            rescoring,
            should_stop,
            saved.hooks.get("evaluate"),
        )
        call.stop = stop = StopHook(config.train, call.callbacks, evaluate.state)
        call.log.followers.append(stop.on_line)
        checkpoint = CheckpointHook(
            lambda: call.run, run_config, saved, call.log, evaluate, call.supervisor.on_best
        )
        is_interrupted = stop.with_time_limit(call.supervisor.is_interrupted)

        def settle() -> Config:
            if old:  # Again, now that warm-up's rows are there.
                WarmStartHook(call.run, old, replay.store).after_create_session(checkpoint._session, None)
            return call.settle()

        collect: Any
        if call.run.log:
            collect = LogHook(config.train.env_steps, counters, should_stop, is_interrupted)
        else:
            collect = _collect_hook(call, run_config)(
                config,
                counters,
                replay,
                call.collector,
                saved.hooks.get("collect"),
                call.prefill,
                should_stop,
                is_interrupted,
                settle,
            )
        collect.timed, collect.on_steps = [metrics, evaluate, checkpoint], call.progress.show
        checkpoint.stateful = {"collect": collect, "metrics": metrics, "evaluate": evaluate}

        # The Estimator runs chief hooks first, then those passed to `train`, and then these.
        first = [VariablesHook(saved.weights), *warm_start, divergence]
        last = [
            call.stream,
            *priorities,
            call.rounds,
            metrics,
            evaluate,
            collect,
            checkpoint,
            ClosingHook(call.close),
            stop,
        ]
        return spec._replace(
            training_chief_hooks=(*first, *spec.training_chief_hooks),
            training_hooks=(*spec.training_hooks, *last),
        )


def _collect_hook(call: TrainingCall, run_config: Any) -> Callable[..., CollectHook]:
    if not call.run.config.train.overlap:
        return CollectHook
    snapshot = call.saved.hooks.get("collect", {}).get("snapshot")
    return functools.partial(
        OverlappingCollectHook, call.sampled, run_config.session_config, call.resources, snapshot
    )
