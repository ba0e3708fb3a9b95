"""The trainer as a `model_fn` and its inputs, for any `tf.estimator.Estimator`."""

import contextlib
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Generator, Iterator, MutableMapping, Optional

from rl_estimator.config.loading import Source
from rl_estimator.config.schema import Config
from rl_estimator.envs.batches import Episode
from rl_estimator.envs.factory import EnvFn
from rl_estimator.envs.players import Player
from rl_estimator.errors import UserError
from rl_estimator.hooks.episodes import episodes_input, with_episodes
from rl_estimator.hooks.stopping import ClosingHook
from rl_estimator.memory.episodic import EpisodicMemory
from rl_estimator.model import graphs, inputs, named_tensors
from rl_estimator.model.acting import build_own_acting, input_placeholders
from rl_estimator.model.networks.keras_torso import TorsoFn
from rl_estimator.run_spec import RunSpec, for_evaluation
from rl_estimator.run_state import newest_replay
from rl_estimator.runs.planning import Planner, say_what_was_chosen, say_where_it_stands
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.interrupts import Interrupts
from rl_estimator.system.private_api import graphs_in_use
from rl_estimator.trainer import Modes, Trainer, model_fn

NOT_OUR_INPUT = (
    "TRAIN learns from the run's replay, so nothing was trained. Call Experiment.train(), or pass "
    "EstimatorParts.train_input_fn. To learn from your own experience, set replay.prefill."
)

_training: MutableMapping[Path, "EstimatorParts"] = (
    weakref.WeakValueDictionary()
)  # By the folder that each locks.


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
        self._planner = Planner(config, model_dir, env_fn, torso_fn)
        self._run = self._planner.planned
        self._trainer: Optional[Trainer] = None
        self._graph: Any = None  # Of the `train` call that the trainer serves.
        self._opened = contextlib.ExitStack()
        self.memory = EpisodicMemory(lambda: newest_replay(self._planner.folder, self._run))

    @property
    def config(self) -> Config:
        """With every default filled in. Those that wait for warm-up change when it ends."""
        return self._run.config

    @property
    def feature_spec(self) -> Dict[str, Any]:
        """The inputs in a `tf.Example`, for `build_parsing_serving_input_receiver_fn`."""
        return inputs.example_features(self.config, self._run.spec)

    def model_fn(
        self,
        features: Tensors,
        labels: Any = None,
        mode: str = Modes.TRAIN,
        params: Any = None,
        config: Any = None,
    ) -> Any:
        """For all three modes. In TRAIN it brings the hooks that collect, log, evaluate and save."""
        if mode != Modes.TRAIN:
            return model_fn(self._run, features, mode)
        with self._training() as trainer:
            say_what_was_chosen(self._planner, trainer.state)
            return self._closed_at_the_end(trainer.model_fn(features, mode, self._checked(config)))

    def attach(
        self, spec: Any, config: Any, act: Callable[[Tensors], Tensor], priorities: Optional[Tensor] = None
    ) -> Any:
        """Gives the spec of a `model_fn` of your own the same hooks. `act` maps inputs to greedy actions."""
        if spec.mode == Modes.PREDICT:
            return spec
        if spec.mode == Modes.EVAL:
            build_own_acting(self._run.spec, act)
            return with_episodes(spec)
        with self._training() as trainer:
            self._run = trainer.run = _with_own_model_fn(trainer.run, self._planner.requested)
            trainer.state.write_settings(trainer.run)
            build_own_acting(self._run.spec, act)
            named_tensors.publish_round(
                {"loss": spec.loss}, priorities, compiled=False, sets_global_step=False
            )
            spec = spec._replace(scaffold=graphs.scaffold(own=spec.scaffold))
            return self._closed_at_the_end(trainer.with_hooks(spec, self._checked(config)))

    def train_input_fn(self, config: Any = None) -> Tensors:
        """Warms up, if that is still to do. Then it gives one round of batches from replay for each step."""
        self.close()
        self.memory.hold(None)
        keep, folder = config and self._checked(config).keep_checkpoint_max, self._planner.folder
        folder.require_ours_or_empty()
        with contextlib.ExitStack() as opened:
            close_abandoned_call(folder.path)
            opened.enter_context(folder.locked())
            run, state = self._planner.resume(prunes=False)  # The RunConfig has its say at the next save.
            state.keep = keep or state.keep
            if run.config.network.history == "auto":
                # A model_fn of the user's may follow, and exporters may have read the inputs already.
                undecided = {key: x for key, x in run.undecided.items() if key != "network.history"}
                run = run.with_settings({"network.history": 0})._replace(undecided=undecided)
            if run.config.checkpoint.export_best_to is not None:
                raise UserError(
                    "A stock Estimator cannot honour checkpoint.export_best_to. Train with Experiment, or "
                    'set {"checkpoint.export_best_to": None} and use BestExporter.'
                )
            say_where_it_stands(run, state)
            trainer = opened.enter_context(contextlib.closing(Trainer(run, state, Interrupts())))
            features = trainer.input_fn()
            opened.callback(setattr, self, "_trainer", None)
            self._run, self._trainer, self._graph = trainer.run, trainer, tf.get_default_graph()
            self._graphs_in_use = graphs_in_use()
            self._opened, _training[folder.path] = opened.pop_all(), self
        self.memory.hold(state.replay)
        return features

    def eval_input_fn(self) -> Tensors:
        """The greedy episodes by which training compares its checkpoints. It ends by itself."""
        run, trainer = self._run, self._trainer

        def play(player: Player) -> Generator[Episode, None, None]:
            opened = trainer.rollouts() if trainer else for_evaluation(run).rollouts(run.config.eval.episodes)
            with opened as rollouts:
                for outcome in rollouts.play_for_selection(player, run.config, keep_episodes=True):
                    assert outcome.episode is not None
                    yield outcome.episode

        return episodes_input(run, play)

    def serving_input_receiver_fn(self) -> Any:
        """The inputs of our exports' signature, for stock exporters."""
        run = self._run
        placeholders = input_placeholders(
            run.spec, inputs.state_size(run.config, run.spec), takes_labels=True, items=run.items
        )
        return tf.estimator.export.ServingInputReceiver(placeholders, placeholders)

    def close(self) -> None:
        """Closes the environments and frees the folder, should an error have kept a `train` call from it."""
        self._opened.close()

    @contextlib.contextmanager
    def _training(self) -> Iterator[Trainer]:
        if self._trainer is None or self._graph is not tf.get_default_graph():
            raise UserError(NOT_OUR_INPUT)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            yield self._trainer
            on_error.pop_all()

    def _closed_at_the_end(self, spec: Any) -> Any:
        return spec._replace(training_hooks=(*spec.training_hooks, ClosingHook(self._opened.close)))

    def _checked(self, run_config: Any) -> Any:
        """The RunConfig in force: a `model_fn` that wraps ours may have passed none on."""
        folder = self._planner.folder.path
        run_config = run_config or tf.estimator.RunConfig(str(folder))
        theirs = Path(run_config.model_dir).resolve()
        if theirs != folder:
            raise UserError(
                f"The Estimator saves in {theirs}, and the parts in {folder}. Give both the same model_dir, "
                "with no ~ in it, which the Estimator does not expand."
            )
        if run_config.num_worker_replicas > 1 or run_config.num_ps_replicas or run_config.train_distribute:
            raise UserError("One process learns. Train without a cluster or a strategy, and unset TF_CONFIG.")
        return run_config


def close_abandoned_call(folder: Path) -> None:
    """An error before the session exists tells no hook, and leaves the folder locked by this process."""
    parts = _training.get(folder)
    if parts is not None and parts._trainer is not None and parts._graph not in parts._graphs_in_use:
        parts.close()


def _with_own_model_fn(run: RunSpec, requested: Config) -> RunSpec:
    config = run.config
    needs_our_network = {
        "network.core": config.has_memory,
        "network.history": config.history_steps > 0,
        "env.frame_stack": config.env.frame_stack > 1,
        "network.items": requested.network.items not in ("auto", []),
        "train.overlap": config.train.overlap,
        "distributed.actors": config.distributed.actors > 0,
        f"exploration.kind={config.exploration.kind}": config.exploration.kind
        in ("policy", "noisy_net", "parameter_noise"),
    }
    for setting in (setting for setting, is_used in needs_our_network.items() if is_used):
        raise UserError(
            f"{setting} works only with our model_fn. Leave it out (for continuous actions, set "
            "agent.algo=ddpg), or write a head instead: see docs/guides/networks.md."
        )
    return (run.with_settings({"network.items": []}) if run.items else run)._replace(has_own_model_fn=True)
