"""A config and a folder in; training, scores, policies and exports out."""

import contextlib
import logging
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence, Union

from rl_estimator.acting.collector import Collector
from rl_estimator.acting.policy import Policy
from rl_estimator.config.loading import Source, load_config
from rl_estimator.config.resolving import resolve, resume_with
from rl_estimator.config.schema import Config
from rl_estimator.data.episode_files import read_episodes, write_episodes
from rl_estimator.envs.factory import EnvFn, make_env
from rl_estimator.errors import UserError, suggest
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.estimator.evaluation import evaluate_greedy, evaluate_logged
from rl_estimator.estimator.inputs import array_input_fn
from rl_estimator.exporting import export as exporting
from rl_estimator.exporting.description import read_description, versions
from rl_estimator.interrupts import Interrupts
from rl_estimator.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.replay.episodes import Episode
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints, Which
from rl_estimator.storage.files import DamagedError
from rl_estimator.storage.run_folder import PathLike, RunFolder, checked_path
from rl_estimator.training import run as training
from rl_estimator.training.saving import writing_to

logger = logging.getLogger(__name__)


class Experiment:
    """One run. If `model_dir` holds it already, `config` is laid over its settings, and may be None."""

    def __init__(
        self,
        config: Source,
        model_dir: PathLike,
        env_fn: Optional[EnvFn] = None,
        torso_fn: Optional[TorsoFn] = None,
    ) -> None:
        if torso_fn is not None:
            require_factory(torso_fn)
        self._folder = RunFolder(model_dir)
        self._checkpoints = Checkpoints(self._folder.path)
        self._requested = None if config is None else load_config(config)
        self._env_fn = env_fn
        self._torso_fn = torso_fn
        self._blueprint = self._plan()
        self._estimator = None

    @property
    def config(self) -> Config:
        """With every default filled in."""
        return self._blueprint.config

    @property
    def model_dir(self) -> Path:
        return self._folder.path

    @property
    def estimator(self) -> Any:
        """The `tf.estimator.Estimator`, for `evaluate` and `predict` on the latest checkpoint."""
        if self._estimator is None:
            self._estimator = self._blueprint.estimator(self.model_dir)
        return self._estimator

    def input_fn(self, arrays: Mapping[str, Any], batch_size: int = 256) -> Callable[[str], Any]:
        """Feeds your own experience, in the environment's units, to `estimator.predict` or `.evaluate`.

        PREDICT needs `observation`, and takes `state`. EVAL needs `action`, `reward`, `next_observation` and
        `terminated` too. A mask from `info` goes in `action_mask` and `next_action_mask`.
        """
        return array_input_fn(self.config, self._blueprint.spec, arrays, batch_size)

    def train(self, hooks: Optional[Sequence[Any]] = None) -> Dict[str, Any]:
        """Trains, or resumes, up to `train.env_steps`. Each step that `hooks` see is one round.

        SIGTERM and Ctrl-C save first, then raise SystemExit and KeyboardInterrupt.
        """
        self._folder.require_ours_or_empty()
        if self.config.checkpoint.export_best_to is not None:
            checked_path(self.config.checkpoint.export_best_to)
        with Interrupts() as interrupts, contextlib.ExitStack() as stack:
            with writing_to(self.model_dir):
                stack.enter_context(self._folder.locked())
            if self._checkpoints.all():
                self._blueprint = self._plan()  # Another process may have trained here since.
                self._require_same_spaces()
                self._export_best()
            result = training.train(
                self._blueprint,
                self._folder,
                hooks or [],
                _make_collector,
                interrupts,
                self._export_best,
            )
            if interrupts.pending():
                logger.warning(
                    "Stopped and saved at step %s. The same command resumes.", f"{result['env_steps']:,}"
                )
            elif not result["updates"]:
                logger.warning("No update was made. Raise train.env_steps, or lower train.warmup_steps.")
        return result

    def evaluate(
        self,
        episodes: int = 100,
        checkpoint: Which = "best",
        seed: int = 0,
        video: Optional[PathLike] = None,
        record: Optional[PathLike] = None,
        data: Union[None, PathLike, Sequence[PathLike]] = None,
    ) -> Dict[str, Any]:
        """Plays greedy episodes that training never saw; or, with `data`, scores logged ones."""
        if episodes < 1 or seed < 0:
            raise UserError("episodes must be at least 1, and seed at least 0.")
        if data is not None and (video or record):
            raise UserError("With data, no episode is played, so there is nothing to film or record.")
        blueprint = self._blueprint
        recorded: Optional[List[Episode]] = [] if record else None
        with self._checkpoints.borrow(checkpoint) as borrowed, contextlib.ExitStack() as stack:
            if data is not None:
                paths = data if isinstance(data, (list, tuple)) else [data]
                return evaluate_logged(blueprint, borrowed, read_episodes(paths, blueprint.spec))
            on_frame = None
            if video:
                from rl_estimator.reporting.video import filming

                on_frame = stack.enter_context(filming(_output_file(video)))
            path = _output_file(record) if record else None
            results = evaluate_greedy(blueprint, borrowed, episodes, seed, recorded, on_frame)
        if path and recorded:
            write_episodes(path, recorded, blueprint.spec)
        return results

    def export(
        self,
        export_dir: PathLike,
        checkpoint: Which = "best",
        format: str = "saved_model",
        layers: Sequence[str] = (),
    ) -> str:
        """Writes a new version folder and returns its path. `layers` name extra outputs."""
        if format not in exporting.FORMATS:
            raise UserError(f"{format} is not an export format.{suggest(format, exporting.FORMATS)}")
        folder = checked_path(export_dir)
        with self._checkpoints.borrow(checkpoint) as borrowed, writing_to(folder):
            return str(exporting.export(self._blueprint, borrowed, folder, format, layers))

    def policy(self, checkpoint: Which = "best") -> Policy:
        with self._checkpoints.borrow(checkpoint) as borrowed:
            return exporting.checkpoint_policy(self._blueprint, borrowed)

    def _plan(self) -> Blueprint:
        folder, requested = self._folder, self._requested
        started = bool(self._checkpoints.all())
        # Until its first checkpoint a run holds nothing to lose, so a corrected command may start it anew.
        if (
            requested is not None
            and not started
            and (requested.env.id or self._env_fn or not folder.has_config())
        ):
            if folder.exists():
                folder.identity()
            return self._plan_afresh(requested)
        identity = folder.identity()
        if identity["needs"]["torso_fn"] and self._torso_fn is None:
            raise UserError(
                f"The run in {folder.path} has a torso from torso_fn=. Pass that again in Python. "
                "Runs that set network.torso=module:callable instead also open from the command line."
            )
        stored = self._stored_config()
        if self._torso_fn and not identity["needs"]["torso_fn"] and not stored.network.torso:
            raise UserError(
                f"The run in {folder.path} has no torso of yours. Leave out torso_fn=, or start anew."
            )
        spec = EnvSpec.from_json(identity["spaces"])
        config = resolve(resume_with(stored, requested or load_config()), spec)
        return Blueprint(config, spec, identity["time_limit"], self._env_fn, self._torso_fn)

    def _stored_config(self) -> Config:
        """config.yaml may have been edited or lost, so it is held against the newest checkpoint's."""
        manifest = self._checkpoints.newest_manifest()
        if manifest is None:
            return self._folder.config()
        saved = load_config(manifest["config"])
        if not self._folder.has_config():
            return saved
        try:
            return resume_with(saved, self._folder.config())
        except UserError as error:
            raise UserError(
                f"{error}\nThe fault is in the run's own config.yaml. Delete that file to go on with the "
                "checkpoint's settings."
            ) from None

    def _plan_afresh(self, config: Config) -> Blueprint:
        with contextlib.closing(make_env(config.env, self._env_fn)) as env:
            blueprint = Blueprint(
                resolve(config, env.spec), env.spec, env.time_limit, self._env_fn, self._torso_fn
            )
        blueprint.torso()
        return blueprint

    def _require_same_spaces(self) -> None:
        with contextlib.closing(make_env(self.config.env, self._env_fn)) as env:
            if env.spec != self._blueprint.spec:
                raise UserError(
                    "The environment's spaces have changed since this run began.\n"
                    f"  then: {self._blueprint.spec}\n"
                    f"  now: {env.spec}\nChange them back to resume, or give a new --model_dir."
                )

    def _export_best(self) -> None:
        """Also called on resume, in case the run was killed between a save and its export."""
        if self.config.checkpoint.export_best_to is None:
            return
        folder = checked_path(self.config.checkpoint.export_best_to)
        with self._checkpoints.borrow("best") as best:
            evaluation = best.manifest()["evaluation"]
        with contextlib.suppress(IndexError, DamagedError):
            if read_description(folder / str(versions(folder)[-1]))["evaluation"] == evaluation:
                return
        if evaluation is not None:
            self.export(folder)


def _make_collector(blueprint: Blueprint) -> Collector:
    if not blueprint.config.distributed.actors:
        return training.local_collector(blueprint)
    from rl_estimator.distributed.collector import RayCollector

    return RayCollector(blueprint)


def _output_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    with writing_to(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a file's name.")
    return file
