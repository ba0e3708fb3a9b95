"""Lays a command over what a folder already holds."""

import dataclasses
import functools
import logging
from typing import Optional

from rl_estimator.config.loading import Source, chosen_settings, load_config
from rl_estimator.config.resolving import ignored_settings, resolve
from rl_estimator.config.resuming import preset_record, resume_with, with_preset_as_it_was
from rl_estimator.config.schema import Config
from rl_estimator.config.warmup import left_to_warmup
from rl_estimator.data.log_files import read_log
from rl_estimator.envs.factory import EnvFn, fitted_to, on_trial, require_resumable
from rl_estimator.errors import UserError
from rl_estimator.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.plans import logs
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.plans.warm_start import read_log_after, resolve_new, source_of, with_old_inputs
from rl_estimator.replay.hindsight import with_hindsight
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.env_spec import Goals
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import PathLike, RunFolder

logger = logging.getLogger(__name__)


def plan_new(requested: Config, env_fn: Optional[EnvFn] = None) -> RunSpec:
    """From a trial instance of the environment, from the logs, or from both."""
    requested = with_old_inputs(requested)
    if requested.learns_from_logs:
        return _plan_on_logs(requested, env_fn)
    with on_trial(requested.env, env_fn) as env:
        requested = fitted_to(requested, env)
        spec = with_hindsight(env, functools.partial(resolve_new, requested))
        if requested.train.warm_start_from:
            with source_of(requested) as folder:
                spec = spec.encoded_as(EnvSpec.from_json(folder.identity()["spaces"]))
        config = resolve_new(requested, spec)
        # A warm start's warm-up is not random, and the old run has chosen already.
        undecided = {} if config.train.warm_start_from else left_to_warmup(requested, config)
        return RunSpec(config, spec, env.time_limit, env_fn, undecided=undecided)


def _plan_on_logs(requested: Config, env_fn: Optional[EnvFn]) -> RunSpec:
    has_environment = bool(requested.env.id or env_fn)
    requested = logs.for_logs(requested, has_environment)
    spec, time_limit = None, None
    if has_environment:
        with on_trial(requested.env, env_fn) as env:
            spec, time_limit = env.spec, env.time_limit
    if requested.replay.hindsight == "true":
        raise UserError("A run on logs does not relabel goals. Leave out replay.hindsight.")
    log = read_log(requested.data.files, requested, spec, has_environment, time_limit)
    if requested.train.warm_start_from and not has_environment:
        with source_of(requested) as folder:
            old, spec = folder.config(), EnvSpec.from_json(folder.identity()["spaces"])
        log = read_log_after(requested, old, spec)
    else:
        log = read_log(requested.data.files, requested, spec, has_environment)
    config = resolve_new(logs.with_horizon_for(log, requested, time_limit), log.spec)
    source = logs.LogSource(log.digest(), has_environment, log)
    return RunSpec(config, log.spec, time_limit, env_fn, log=source)


class Planner:
    def __init__(
        self, config: Source, model_dir: PathLike, env_fn: Optional[EnvFn], torso_fn: Optional[TorsoFn]
    ) -> None:
        if torso_fn is not None:
            require_factory(torso_fn)
        self.folder = RunFolder(model_dir)
        self.requested = None if config is None else load_config(config)
        self._env_fn = env_fn
        self._torso_fn = torso_fn

    def plan(self) -> RunSpec:
        folder, requested = self.folder, self.requested
        started = bool(Checkpoints(folder.path).all())
        # Until its first checkpoint a run holds nothing to lose, so a corrected command may start it anew.
        if (
            requested is not None
            and not started
            and (requested.env.id or self._env_fn or requested.learns_from_logs or not folder.has_config())
        ):
            if folder.exists():
                folder.identity()
            return self._plan_afresh(requested)
        return self._plan_from_folder(requested or load_config())

    def plan_to_resume(self) -> RunSpec:
        """Anew, since another process may have trained here in the meantime."""
        run = self.plan()
        if run.has_own_bounds:
            require_resumable(run.config.env, self._env_fn, run.spec)
        return run

    def warn_of_ignored_settings(self, config: Config) -> None:
        ignored = ignored_settings(self.requested, config) if self.requested else []
        if ignored:
            logger.warning(
                "A run of %s with exploration.kind=%s does not use %s. Leave %s out.",
                config.agent.algo,
                config.exploration.kind,
                ", ".join(ignored),
                "it" if len(ignored) == 1 else "them",
            )

    def _plan_afresh(self, requested: Config) -> RunSpec:
        run = plan_new(requested, self._env_fn)
        run = run._replace(torso_fn=self._torso_fn, preset=preset_record(requested))
        run.torso()
        return run

    def _plan_from_folder(self, requested: Config) -> RunSpec:
        folder = self.folder
        identity = folder.identity()
        if identity["needs"]["torso_fn"] and self._torso_fn is None:
            raise UserError(
                f"The run in {folder.path} has a torso from torso_fn=. Pass that again in Python. "
                "Runs that set network.torso=module:callable instead also open from the command line."
            )
        stored = folder.config()
        if self._torso_fn and not identity["needs"]["torso_fn"] and not stored.network.torso:
            raise UserError(
                f"The run in {folder.path} has no torso of yours. Leave out torso_fn=, or start anew."
            )
        spec, preset = EnvSpec.from_json(identity["spaces"]), identity.get("preset")
        spec = dataclasses.replace(spec, goals=Goals.from_json(identity.get("goals")))
        if requested.replay.hindsight == "true" and spec.goals is None:
            raise UserError(
                "This run began without hindsight. Leave out replay.hindsight, or give a new --model_dir."
            )
        requested = with_preset_as_it_was(requested, preset, stored.defaults_version)
        log = logs.LogSource(**identity["log"]) if "log" in identity else None
        if log:
            requested = logs.for_logs(requested, log.is_bounded)
        chosen = chosen_settings(requested)
        if bool(chosen.get("data.files", log)) != bool(log):
            raise UserError(
                "A run cannot change between logs and an environment. Give a new --model_dir, and this one "
                "as train.warm_start_from."
            )
        return RunSpec(
            resolve(resume_with(stored, requested), spec),
            spec,
            identity["time_limit"],
            self._env_fn,
            self._torso_fn,
            {key: value for key, value in identity.get("undecided", {}).items() if key not in chosen},
            preset,
            identity["needs"].get("model_fn", False),
            log=log,
        )
