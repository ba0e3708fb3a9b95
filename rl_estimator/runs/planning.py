"""Lays a command over what a folder already holds: a look at the task, and then its settings."""

import dataclasses
import functools
import logging
import os
import sys
from typing import Any, Optional, Tuple

from rl_estimator.algorithms import algorithm_named
from rl_estimator.algorithms.record import Settings
from rl_estimator.config import resolving, schedules
from rl_estimator.config.loading import Source, as_assignments, load_config
from rl_estimator.config.schema import BASE, Config
from rl_estimator.envs.factory import EnvFn, fitted_to, on_trial, require_resumable
from rl_estimator.errors import UserError, number
from rl_estimator.memory.hindsight import with_hindsight
from rl_estimator.model.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.offline.choosing.choice import choose_for
from rl_estimator.offline.frames import is_frame
from rl_estimator.offline.log_files import as_files, logs_of, read_log
from rl_estimator.offline.log_summary import summary
from rl_estimator.offline.replay import findings_in_log
from rl_estimator.run_spec import LogRecord, RunSpec
from rl_estimator.run_state import RunState, resumed
from rl_estimator.runs import warm_start
from rl_estimator.runs.baselines import rule_for, with_absolute_baseline
from rl_estimator.runs.publishing import served_network
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.env_spec import Goals
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import PathLike, RunFolder

_RATES = ("learning_rate", "actor_learning_rate")
_NOT_WORTH_SAYING = (
    "agent.schedule_steps",
    "exploration.decay_steps",
    "eval.min_steps",
    "train.env_steps",
    "network.history",
    "network.items",
    "agent.value_summary",
)

logger = logging.getLogger(__name__)


class Planner:
    """`planned` is the run as it stood when the planner was made."""

    def __init__(
        self,
        config: Source,
        model_dir: PathLike,
        env_fn: Optional[EnvFn],
        torso_fn: Optional[TorsoFn],
        data: Any = None,
    ) -> None:
        if torso_fn is not None:
            require_factory(torso_fn)
        self.folder = folder = RunFolder(model_dir)
        self._frame = data if is_frame(data) else None
        files = None if data is None else {"data.files": as_files(data)}
        self.requested = requested = with_absolute_baseline(load_config(config, files))
        self._env_fn, self._torso_fn = env_fn, torso_fn
        # Until its first checkpoint a run holds nothing to lose, so a corrected command may start it anew.
        names_a_task = requested.env.id or env_fn or requested.learns_from_logs
        if config is not None and not self._has_begun() and (names_a_task or not folder.has_config()):
            if folder.exists():
                folder.identity()
            self.planned = plan_new(requested, env_fn, torso_fn, self._frame)
        else:
            self.planned = self._plan_from_folder()
        _warn_of_ignored_settings(requested, self.planned.config)

    def resume(self, prunes: bool) -> Tuple[RunSpec, RunState]:
        """Plans anew, since others may have trained here in the meantime. The caller holds the lock."""
        run = self.planned
        if self._has_begun():
            run = self._plan_from_folder()
            if run.has_own_bounds:
                require_resumable(run.config.env, self._env_fn, run.spec)
        if run.log and run.log.unused:
            _describe(run.log, run.config)
            _warn_if_unguarded(run.config)
        run, state = resumed(self.folder, run, run.config.checkpoint.keep if prunes else None)
        if run.config.train.warm_start_from and state.weights is None:
            played = self.folder.identity().get("old_run") if state.source else None
            run = run._replace(old_run=warm_start.read_old_run(run.config, run.spec, played))
        return run, state

    def _has_begun(self) -> bool:
        return bool(Checkpoints(self.folder.path).all())

    def _plan_from_folder(self) -> RunSpec:
        folder = self.folder
        identity, stored = folder.identity(), folder.settings()
        if identity["needs"]["torso_fn"] and self._torso_fn is None:
            raise UserError(
                f"The run in {folder.path} has a torso from torso_fn=. Pass that again in Python. "
                "Runs that set network.torso=module:callable instead also open from the command line."
            )
        if self._torso_fn and not identity["needs"]["torso_fn"] and not stored["network.torso"]:
            raise UserError(
                f"The run in {folder.path} has no torso of yours. Leave out torso_fn=, or start anew."
            )
        spec = EnvSpec.from_json(identity["spaces"])
        spec = dataclasses.replace(spec, goals=Goals.from_json(identity.get("goals")))
        preset, has_first_defaults = identity.get("preset"), folder.has_first_defaults()
        chosen = resolving.choices_on_resume(self.requested, preset, has_first_defaults)
        if chosen.get("replay.hindsight") == "true" and spec.goals is None:
            raise UserError(
                "This run began without hindsight. Leave out replay.hindsight, or give a new --model_dir."
            )
        log = LogRecord(**identity["log"], frame=self._frame) if "log" in identity else None
        if bool(chosen.get("data.files", log)) != bool(log):
            raise UserError(
                "A run cannot change between logs and an environment. Give a new --model_dir, and this one "
                "as train.warm_start_from."
            )
        if log:
            chosen = choices_on_logs(chosen, preset, log.is_bounded)
        return RunSpec(
            resolving.resolve(resolving.resume_with(stored, chosen), spec),
            spec,
            identity["time_limit"],
            self._env_fn,
            self._torso_fn,
            undecided={key: x for key, x in identity.get("undecided", {}).items() if key not in chosen},
            preset=preset,
            has_own_model_fn=identity["needs"].get("model_fn", False),
            log=log,
            has_first_defaults=has_first_defaults,
            open_rule=rule_for,
        )


def plan_new(
    requested: Config, env_fn: Optional[EnvFn] = None, torso_fn: Optional[TorsoFn] = None, frame: Any = None
) -> RunSpec:
    """From a trial instance of the environment, from the logs, or from both."""
    resolving.require_todays_defaults(requested)
    preset, has_environment = resolving.preset_record(requested), bool(requested.env.id or env_fn)
    if requested.train.baseline and requested.learns_from_logs and not has_environment:
        raise UserError(
            "train.baseline needs an environment to play in. Give one with --env, or leave it out. To hold "
            "the policy against it on a log, give it to evaluate --data --estimate as --baseline."
        )
    old, old_spec = warm_start.old_task(requested) if requested.train.warm_start_from else (None, None)
    if old:
        requested = warm_start.before_the_look(requested, old)
    fixed = _fixed_network(requested, old, torso_fn)
    if fixed:
        requested = load_config(requested, fixed)
    if requested.learns_from_logs:
        requested = load_config(choices_on_logs(requested.choices(), preset, has_environment))
    spec, time_limit, log, findings = None, None, None, None
    if has_environment or not requested.learns_from_logs:
        with on_trial(requested.env, env_fn) as env:
            spec, time_limit = env.spec, env.time_limit
            if not requested.learns_from_logs:
                requested = fitted_to(requested, env)
                spec = with_hindsight(env, requested)
        spec = spec.encoded_as(old_spec) if old_spec else spec
    if requested.learns_from_logs:
        logs = logs_of(requested, frame)
        if old and old_spec and not has_environment:
            steps = warm_start.read_log_after(logs, requested, old, old_spec)
        else:
            steps = read_log(logs, requested, spec, has_environment, time_limit, is_new_run=True)
        spec, log = steps.spec, LogRecord(steps.digest(), has_environment, steps, frame)
        findings = (
            None if old or "agent.discount" in requested.choices() else findings_in_log(steps, time_limit)
        )
    assert spec is not None
    as_found = spec

    def resolve(more: Settings) -> Config:
        asked = load_config(requested, more) if more else requested
        if old and old_spec:
            return warm_start.resolve_after(asked, as_found, old, old_spec)
        return resolving.resolve(asked.choices(), as_found, findings)

    if log:
        given = [
            key for key, value in requested.choices().items() if value is not None or key != "agent.algo"
        ]
        given += ["network.hidden"] if old else []  # The old weights have to fit.
        describe = functools.partial(_describe, log, requested)
        config, log.folds, log.unused = choose_for(
            steps, resolve, given, has_environment, bool(torso_fn), not (has_environment or old), describe
        )
        spec = log.unused.spec
    else:
        config = resolve({})
    if config.network.items and torso_fn:
        raise UserError("network.items cannot go with a torso of your own. Leave out one of them.")
    run = RunSpec(config, spec, time_limit, env_fn, torso_fn, resolving.undecided_in(config), preset, log=log)
    run.torso()
    return run._replace(open_rule=rule_for)


def _describe(log: LogRecord, config: Config) -> None:
    if log.unused and not log.is_described:
        print(*summary(log.unused, config.data), sep="\n", file=sys.stderr, flush=True)
        log.is_described = True


def _fixed_network(requested: Config, old: Optional[Config], torso_fn: Optional[TorsoFn]) -> Settings:
    """Where old weights, a torso or the callers of an export folder leave an `auto` no choice."""
    network: Any = served_network(requested.checkpoint.export_best_to)
    if old or torso_fn:
        network = {"items": old.network.items, "history": old.history_steps} if old else {}
    if network is None:
        return {}
    fixed = {"network.items": network.get("items", []), "network.history": network.get("history", 0)}
    return {key: value for key, value in fixed.items() if requested.flat()[key] == "auto"}


def choices_on_logs(chosen: Settings, preset: resolving.PresetRecord, has_environment: bool) -> Settings:
    """The user's choices for a run on logs, new or resumed, as that run will take them."""
    steps = chosen.get("train.env_steps")
    is_presets = preset is not None and preset["settings"].get("train.env_steps") == steps
    if steps and "data.updates" not in chosen and not is_presets:
        raise UserError(
            "A run on logs takes no steps in an environment, so leave out --env_steps. For its length, give "
            f"--set=data.updates={steps}."
        )
    changes: Settings = {} if has_environment else {"eval.every_steps": 0}
    if chosen.get("data.files"):  # So that the run resumes from any folder.
        changes["data.files"] = [
            path if "://" in path else os.path.abspath(os.path.expanduser(path))
            for path in chosen["data.files"]
        ]
    return {**chosen, **changes}


def say_what_was_chosen(planner: Planner, state: RunState) -> None:
    """As a new run begins: the defaults that follow from the task, the budget and the user's choices."""
    config, own = planner.planned.config, planner.requested.choices()
    chosen = {
        key: value
        for key, value in config.flat().items()
        if value != BASE[key] and own.get(key) is None and key not in _NOT_WORTH_SAYING
    }
    if config.agent.planning_discount == 0:  # Single decisions, to which no discount matters.
        chosen = {key: value for key, value in chosen.items() if not key.endswith("discount")}
    is_new = not (state.earlier_settings or config.train.warm_start_from)
    if chosen and is_new:
        print(f"Chosen for this task: {as_assignments(chosen)}.", file=sys.stderr, flush=True)
    spec = planner.planned.spec
    scaled = [name for x in spec.inputs for name, unit in zip(spec.columns_of(x), x.log_units) if unit]
    if scaled and is_new:
        print(f"Learned from on a logarithmic scale: {', '.join(scaled):.500}.", file=sys.stderr, flush=True)
    items = planner.planned.items
    if items and planner.requested.network.items == "auto" and is_new:
        print(
            f"The spaces show {items.rows} like items, so one network is shared over them: "
            f"{as_assignments({'network.items': config.network.items})}. To flatten them, "
            "give --set='network.items=[]'.",
            file=sys.stderr,
            flush=True,
        )


def say_where_it_stands(run: RunSpec, state: RunState) -> None:
    """As training begins. A resumed run's schedule goes on where it stood, which can surprise."""
    config, agent, env_steps = run.config, run.config.agent, state.counters.env_steps
    if config.train.device == "gpu":
        logger.warning(
            "On a GPU, sums are not taken in a fixed order. Runs neither repeat nor resume exactly."
        )
    if not state.earlier_settings:
        return
    logger.info("Resuming at step %s.", f"{env_steps:,}")
    earlier = state.earlier_settings["agent"]
    is_changed = any(getattr(agent, name) != earlier.get(name) for name in _RATES)
    rate = schedules.learning_rate(agent, env_steps)
    if rate != agent.learning_rate and (is_changed or env_steps >= (agent.schedule_steps or 0)):
        logger.log(
            logging.WARNING if is_changed else logging.INFO,
            "The learning rate in force is %s, since agent.learning_rate=%s decays over the run's first %s "
            "steps. To restart at the full rate, add --set=agent.learning_rate_schedule=constant. To spread "
            "the decay over the new total, add --set=agent.schedule_steps=%d.",
            number(rate),
            number(agent.learning_rate),
            f"{agent.schedule_steps:,}",
            config.train.env_steps,
        )


def _warn_of_ignored_settings(requested: Config, config: Config) -> None:
    ignored = resolving.ignored_settings(requested.choices(), config)
    if ignored:
        logger.warning(
            "A run of %s with exploration.kind=%s does not use %s. Leave %s out, or choose another --algo.",
            config.agent.algo,
            config.exploration.kind,
            ", ".join(ignored),
            "it" if len(ignored) == 1 else "them",
        )


def _warn_if_unguarded(config: Config) -> None:
    if not algorithm_named(config.agent.algo or "").is_for_logs:
        logger.warning(
            "%s is made for an environment. On logs it can come to trust actions that they never show, and "
            "then lose heavily. Leave out --algo for one that is made for logs.",
            config.agent.algo,
        )
