"""A config and a folder in; training, scores, policies and exports out."""

import contextlib
import functools
import logging
import textwrap
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from rl_estimator.config.loading import Source
from rl_estimator.config.schema import Config
from rl_estimator.envs.batches import Episode
from rl_estimator.envs.factory import EnvFn
from rl_estimator.errors import UserError, suggest
from rl_estimator.hooks.stopping import CALLBACK, TIME, Callback, explain_stop
from rl_estimator.model.inputs import array_input_fn
from rl_estimator.model.networks.keras_torso import TorsoFn
from rl_estimator.model.sessions import make_estimator
from rl_estimator.offline.episode_files import write_episodes
from rl_estimator.offline.estimates.estimate import Rival, closing_estimate
from rl_estimator.policies import export as exporting
from rl_estimator.policies.policy import Policy
from rl_estimator.run_spec import RunSpec, for_evaluation, for_reading
from rl_estimator.run_state import RunState
from rl_estimator.runs.baselines import NO_BASELINE, Baseline, rule_for
from rl_estimator.runs.estimator_parts import NOT_OUR_INPUT, close_abandoned_call
from rl_estimator.runs.gain_sentences import describe_gain
from rl_estimator.runs.planning import Planner, say_what_was_chosen, say_where_it_stands
from rl_estimator.runs.publishing import BestPublisher
from rl_estimator.runs.scoring import against_baseline, evaluate_greedy, evaluate_logged, play_baseline
from rl_estimator.runs.verdict import judge
from rl_estimator.storage.checkpoints import Checkpoints, Which, require_room_beside
from rl_estimator.storage.files import writing_to
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import PathLike, checked_path
from rl_estimator.system.compat import Tensors, cause_of, tf
from rl_estimator.system.interrupts import Interrupts
from rl_estimator.system.process_setup import without_noise
from rl_estimator.trainer import Modes, Trainer, model_fn

_SUMMARY_BYTES = 8 << 20  # `Estimator.evaluate` writes its whole graph into an event file.
_OF_THE_GAIN = ("baseline_return_mean", "gain_mean", "gain_ci95", "baseline_breaks")

logger = logging.getLogger(__name__)


class Experiment:
    """One run. If `model_dir` holds it already, `config` is laid over its settings, and may be None.

    `config` is anything that `load_config` takes. `env_fn` makes the environment in place of `env.id`, and
    `torso_fn` a Keras model in place of the built-in torso. Pass them again when you open that run.
    `data` is a pandas DataFrame or an Arrow table to learn from, in place of files. Pass it again to resume.
    """

    def __init__(
        self,
        config: Source,
        model_dir: PathLike,
        env_fn: Optional[EnvFn] = None,
        torso_fn: Optional[TorsoFn] = None,
        data: Any = None,
    ) -> None:
        self._planner = Planner(config, model_dir, env_fn, torso_fn, data)
        self._folder = self._planner.folder
        self._known = self._planner.planned
        self._trainer: Optional[Trainer] = None
        self._checkpoints = Checkpoints(self._folder.path)
        self._estimator = None

    @property
    def config(self) -> Config:
        """With every default filled in. Those that wait for warm-up change when it ends."""
        return self._run.config

    @property
    def model_dir(self) -> Path:
        """The run's folder, as an absolute path."""
        return self._folder.path

    @property
    def estimator(self) -> Any:
        """The `tf.estimator.Estimator`, for `evaluate` and `predict` on the latest checkpoint."""
        if self._estimator is None:
            self._estimator = make_estimator(self._model_fn, self.config, self.model_dir)
        return self._estimator

    def input_fn(self, arrays: Mapping[str, Any], batch_size: int = 256) -> Callable[[str], Any]:
        """Feeds your own experience, in the environment's units, to `estimator.predict` or `.evaluate`.

        PREDICT needs `observation`, and takes `state`. EVAL needs `action`, `reward`, `next_observation` and
        `terminated` too. A mask from `info` goes in `action_mask` and `next_action_mask`.
        """
        return array_input_fn(self.config, self._run.spec, arrays, batch_size)

    @without_noise()
    def train(
        self, hooks: Optional[Sequence[Any]] = None, callback: Optional[Callback] = None
    ) -> Dict[str, Any]:
        """Trains, or resumes, up to `train.env_steps`. Each step that `hooks` see is one round.

        `callback` gets each line of metrics as a dict, and returns True to save and stop.
        SIGTERM and Ctrl-C save first, then raise SystemExit and KeyboardInterrupt.
        """
        if callback is not None and not callable(callback):
            raise UserError(f"callback is a {type(callback).__name__}. Pass a function that takes a dict.")
        self._folder.require_ours_or_empty()
        if self.config.checkpoint.export_best_to is not None:
            checked_path(self.config.checkpoint.export_best_to)
        with Interrupts() as interrupts, contextlib.ExitStack() as stack:
            close_abandoned_call(self.model_dir)
            with writing_to(self.model_dir):
                stack.enter_context(self._folder.locked())
            train = functools.partial(self._train, interrupts, list(hooks or []), callback)
            result: Any = train(may_compile=self._known.may_compile) or train(may_compile=False)
            if self.config.train.baseline and not interrupts.pending() and self._is_judged(result):
                with interrupts.at_once():
                    result.update(self._against_baseline(result))
            if self._run.log and result["updates"] and not interrupts.pending() and self._is_judged(result):
                with interrupts.at_once():
                    result.update(self._on_unseen_rows(result))
            for warning in result["warnings"]:
                logger.warning("%s", warning)
            if interrupts.pending():
                logger.warning(
                    "Stopped and saved at step %s. The same command resumes.", f"{result['env_steps']:,}"
                )
            elif not result["updates"] and not result["stopped_by"]:
                logger.warning("No update was made. Raise train.env_steps, or lower train.warmup_steps.")
        return result

    @without_noise()
    def evaluate(
        self,
        episodes: int = 100,
        checkpoint: Which = "best",
        seed: int = 0,
        video: Optional[PathLike] = None,
        record: Optional[PathLike] = None,
        data: Any = None,
        baseline: Optional[Baseline] = None,
        overrides: Optional[Mapping[str, Any]] = None,
        estimate: bool = False,
    ) -> Dict[str, Any]:
        """Plays greedy episodes that training never saw; or, with `data`, scores logged ones.

        `data` is a path, a list of paths, a pandas DataFrame or an Arrow table.
        `baseline` plays the same episodes: "random", a rule or its `module:callable`, a Policy or its path.
        Unset, it is the run's `train.baseline`, which "none" leaves out.
        `overrides`, such as `{"env.kwargs.period": "test"}`, change the environment for this call alone.
        With `data` they say how to read it, and `estimate` adds what the policy and `baseline` would earn.
        `checkpoint` is "best", "latest" or a step count, and `seed` picks the list of episodes. `video` and
        `record` name a film and an episode file to write. It returns the scores as a dict.
        """
        if episodes < 1 or seed < 0:
            raise UserError("episodes must be at least 1, and seed at least 0.")
        if data is not None and (video or record):
            raise UserError("With data, no episode is played, so there is nothing to film or record.")
        if data is not None:
            theirs = None if baseline in (None, NO_BASELINE) else Rival(rule_for(baseline or ""))
            if theirs and not estimate:
                raise UserError("With data, no episode is played. Add --estimate, or leave out the baseline.")
            paths = list(data) if isinstance(data, (list, tuple)) else [data]
            with self._checkpoints.borrow(checkpoint) as borrowed:
                require_room_beside(borrowed, _SUMMARY_BYTES)
                run = for_reading(self._run, overrides or {})
                return evaluate_logged(run, borrowed, paths, seed if estimate else None, theirs)
        if estimate:
            raise UserError("An estimate is made from a log. Name one with --data.")
        run = for_evaluation(self._run, overrides, any_rows=True)
        if run.log and not (run.config.env.id or run.env_fn):
            raise UserError(
                "This run has no environment to play in. Give a log with --data and --estimate, or an "
                "environment with --env."
            )
        rival = None
        if baseline is None and run.config.train.baseline:
            baseline = _own_baseline(run)
        if baseline is not None and baseline != NO_BASELINE:
            # One episode at a time, since a rule may keep state, and a vector seeds only whole batches.
            one_by_one = run.config.eval.model_copy(update={"num_envs": 1})
            run = run._replace(config=run.config.model_copy(update={"eval": one_by_one}))
            rival = functools.partial(play_baseline, run, rule_for(baseline))
        recorded: Optional[List[Episode]] = [] if record else None
        with self._checkpoints.borrow(checkpoint) as borrowed, contextlib.ExitStack() as stack:
            require_room_beside(borrowed, _SUMMARY_BYTES)
            on_frame = None
            if video:
                from rl_estimator.runs.reports.video import filming

                on_frame = stack.enter_context(filming(_output_file(video)))
            path = _output_file(record) if record else None
            results = evaluate_greedy(run, borrowed, episodes, seed, recorded, on_frame, rival)
        if path and recorded:
            with writing_to(path):
                write_episodes(path, recorded, run.spec)
        return results

    @without_noise()
    def export(
        self,
        export_dir: PathLike,
        checkpoint: Which = "best",
        format: str = "saved_model",
        layers: Sequence[str] = (),
    ) -> str:
        """Writes a new version folder and returns its path. `layers` name extra outputs.

        `format` is "saved_model", "onnx" or "c".
        """
        if format not in exporting.FORMATS:
            raise UserError(f"{format} is not an export format.{suggest(format, exporting.FORMATS)}")
        folder = checked_path(export_dir)
        with self._checkpoints.borrow(checkpoint, stand_in=False) as borrowed, writing_to(folder):
            return str(exporting.export(self._run, borrowed, folder, format, layers))

    @without_noise()
    def policy(self, checkpoint: Which = "best") -> Policy:
        """The policy of a checkpoint, with no export needed."""
        with self._checkpoints.borrow(checkpoint) as borrowed:
            return exporting.checkpoint_policy(self._run, borrowed)

    @property
    def _run(self) -> RunSpec:
        if not self._trainer and self._known.config.network.history == "auto":  # Another may have trained.
            manifest = self._checkpoints.newest_manifest()
            history = manifest["config"]["network"].get("history", 0) if manifest else "auto"
            if history != "auto":
                self._known = self._known.with_settings({"network.history": history})
        return self._trainer.run if self._trainer else self._known

    def _model_fn(self, features: Tensors, mode: str) -> Any:
        if mode == Modes.TRAIN:
            raise UserError(NOT_OUR_INPUT)
        return model_fn(self._run, features, mode)

    def _train(
        self, interrupts: Interrupts, hooks: List[Any], callback: Optional[Callback], may_compile: bool
    ) -> Optional[Dict[str, Any]]:
        """Returns where the run stands, or None if XLA could not compile its first round."""
        with interrupts.at_once():
            run, state = self._planner.resume(prunes=True)
        self._known = run = run._replace(may_compile=may_compile)
        with contextlib.closing(state.replay):  # The graph would hold it until a full collection.
            is_named = self._planner.requested._origin.names_export_folder
            publisher = BestPublisher(
                self.model_dir, run.config.checkpoint.export_best_to, self.export, is_named
            )
            publisher.catch_up()
            if state.early_end(run.config):
                return self._result(state, state.early_end(run.config))
            if state.is_finished(run.config):
                reached, key = f"{state.counters.env_steps:,}", "data.updates" if run.log else "--env_steps"
                logger.info("The run is already at step %s. A higher %s trains on.", reached, key)
                return self._result(state, None)
            say_where_it_stands(run, state)
            self._trainer = trainer = Trainer(
                run, state, interrupts, callback, publisher.offer, publisher.rescored
            )
            try:
                say_what_was_chosen(self._planner, state)
                estimator = make_estimator(
                    trainer.model_fn, run.config, self.model_dir, run.config.train.device
                )
                estimator.train(trainer.input_fn, hooks=hooks)
            except tf.errors.OpError as error:
                if not (trainer.rounds and trainer.rounds.was_compiling):
                    raise
                cause = textwrap.shorten(cause_of(error), 200, placeholder=" ...")
                logger.warning("XLA cannot compile this network, so it trains without. (%s)", cause)
                return None
            finally:
                self._known, self._trainer = trainer.run, None
                trainer.close()
            return self._result(state, trainer.stop.reason)

    def _result(self, state: RunState, stopped_by: Optional[str]) -> Dict[str, Any]:
        run, counters, train = self._run, state.counters, self.config.train
        records = list(MetricsReader(self.model_dir).stream())
        verdict = judge(records, self.config.flat(), run.time_limit, bool(stopped_by))
        if stopped_by:
            level = logging.WARNING if stopped_by == TIME else logging.INFO
            logger.log(level, "%s", explain_stop(stopped_by, train, counters.env_steps))
        is_judged = self._is_judged({"env_steps": counters.env_steps, "stopped_by": stopped_by})
        return {
            **counters.position(),
            "episodes": counters.episodes,
            "best": state.scores.best,
            "random_return": verdict.random_return,
            "learned": verdict.learned if is_judged else None,
            "warnings": verdict.warnings if is_judged else [],
            "stopped_by": stopped_by,
            **({"log_rows": run.log.file_rows} if run.log else {}),
        }

    def _is_judged(self, result: Dict[str, Any]) -> bool:
        return result["env_steps"] >= self.config.train.env_steps or result["stopped_by"] not in (
            None,
            CALLBACK,
        )

    def _against_baseline(self, result: Dict[str, Any]) -> Dict[str, Any]:
        """What that adds to the result of `train`."""
        if not result["updates"] or self._run.has_own_model_fn:
            return {}
        best = result["best"]
        episode_steps = best["length_mean"] if best else result["env_steps"] / max(result["episodes"], 1)
        with self._checkpoints.borrow("best" if best else "latest") as borrowed:
            found = against_baseline(for_evaluation(self._run), borrowed, episode_steps)
        return {
            **{name: found[name] for name in _OF_THE_GAIN if name in found},
            "gain_episodes": found["episodes"],
            "warnings": result["warnings"] + [describe_gain(found)] * (found["gain_ci95"][1] < 0),
        }

    def _on_unseen_rows(self, result: Dict[str, Any]) -> Dict[str, Any]:
        """What the closing estimate of a run on logs adds to the result of `train`."""
        with self._checkpoints.borrow("best" if result["best"] else "latest") as borrowed:
            found = closing_estimate(self._run, borrowed)
        loses = (found.get("estimated_gain_ci95") or [0, 0])[1] < 0
        own = found.get("warnings", []) + ["The policy is estimated to earn less than the log did."] * loses
        return {**found, "warnings": result["warnings"] + own}


def _own_baseline(run: RunSpec) -> Baseline:
    try:
        return run.rule() or "random"
    except UserError as error:
        raise UserError(f"{error} To do without train.baseline, give --baseline={NO_BASELINE}.") from None


def _output_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    with writing_to(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a file's name.")
    return file
