"""All that is needed to build a run's graphs and environments, in this process or another."""

import contextlib
import logging
import textwrap
from typing import Any, Callable, ContextManager, Dict, Iterator, List, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.algorithms.record import Settings
from rl_estimator.config.loading import checked_settings, load_config, make_config
from rl_estimator.config.resolving import PresetRecord
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import EnvFn, on_trial
from rl_estimator.envs.failures import Failures
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.players import Player
from rl_estimator.envs.rollouts import Rollouts
from rl_estimator.envs.rules import Rule, player_for
from rl_estimator.envs.simulators import Simulators
from rl_estimator.errors import UserError, number
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.model.acting import NativeActor, build_acting, compile_acting
from rl_estimator.model.agent import Agent
from rl_estimator.model.network import core_state_size
from rl_estimator.model.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.model.paths import ACTING, Path, PathChoice
from rl_estimator.model.sessions import session_config
from rl_estimator.model.transfer.old_run import OldRun
from rl_estimator.offline.choosing.choice import unseen_part
from rl_estimator.offline.choosing.folds import split
from rl_estimator.offline.log import Log
from rl_estimator.offline.log_files import read_again
from rl_estimator.offline.replay import LoggedContents
from rl_estimator.specs import Actions, EnvSpec
from rl_estimator.specs.items import Items, items_in
from rl_estimator.specs.recorded import RecordedActions
from rl_estimator.system.compat import tf
from rl_estimator.system.importing import import_callable

_OF_PLAYING = ("eval.env_kwargs", "eval.num_envs", "eval.max_episode_steps")
_LARGEST_BATCH = 16
_OF_THE_POLICY = ("env.frame_stack", "env.omit", "env.unscaled")


logger = logging.getLogger(__name__)


class LogRecord:
    """How a run on logs finds the same steps again. `is_bounded` says that an environment gave the spaces."""

    def __init__(
        self, digest: str, is_bounded: bool, log: Optional[Log] = None, frame: Any = None, folds: Any = ()
    ) -> None:
        self.digest = digest
        self.frame = frame  # The user's table in memory, in place of files.
        self.is_bounded = is_bounded
        self.folds = folds  # If cross-validation chose the settings: what it chose without each fold.
        self.unused = log  # As planning has read it, until replay takes it.
        self.is_described = False
        self.file_rows = 0  # Known once the log is taken.
        self.unseen: Optional[Log] = None  # So is this: the rows for the closing estimate.

    def to_json(self) -> Dict[str, Any]:
        stored = {"digest": self.digest, "is_bounded": self.is_bounded}
        return {**stored, "folds": self.folds} if self.folds else stored

    def take(self, config: Config, spec: EnvSpec, time_limit: Optional[int]) -> Log:
        log, self.unused = self.unused, None
        log = log or read_again(config, spec, self.is_bounded, time_limit, self.digest, self.frame)
        self.file_rows = log.file_rows
        self.unseen = unseen_part(log, config, self.folds)
        return split(log, config.data.holdout)[0] if config.data.holdout else log


class RunSpec(NamedTuple):
    config: Config  # Resolved.
    spec: EnvSpec
    time_limit: Optional[int]  # The environment's own, where known.
    env_fn: Optional[EnvFn] = None
    torso_fn: Optional[TorsoFn] = None
    undecided: Settings = {}  # The keys that are left to warm-up, with their values until it ends.
    preset: PresetRecord = None  # As it was when the run began.
    has_own_model_fn: bool = False
    may_compile: bool = True  # False once XLA has failed on this network.
    path: Optional[Path] = None  # What runs as C. None until the run has had a graph.
    log: Optional[LogRecord] = None
    old_run: Optional[OldRun] = None  # Of a warm start, until this run has weights of its own.
    has_first_defaults: bool = False  # It began on those of release 0.1.0.
    open_rule: Optional[Callable[[str], Optional[Rule]]] = None  # A baseline may be a stored policy.

    @property
    def has_environment(self) -> bool:
        return self.config.env.id is not None or self.env_fn is not None

    @property
    def has_own_bounds(self) -> bool:
        """Whether the spaces are an environment's, and not merely what a log happened to hold."""
        return self.log is None or self.log.is_bounded

    @property
    def saves_replay(self) -> bool:
        """Of a log that is only where sampling stands, which costs nothing."""
        return self.config.checkpoint.save_replay or self.log is not None

    @property
    def items(self) -> Optional[Items]:
        return items_in(self.spec, self.config.network.items)

    @property
    def unit(self) -> str:
        """What its clock counts."""
        return "update" if self.log else "step"

    def recorded_actions(self) -> Optional[RecordedActions]:
        """None unless the policy's state holds actions."""
        return RecordedActions(self.spec.actions) if self.config.history_steps else None

    def with_settings(self, changes: Settings) -> "RunSpec":
        return self._replace(config=make_config({**self.config.flat(), **changes}))

    def before_warmup(self) -> "RunSpec":
        values = self.config.flat()
        is_settled = any(values[key] != value for key, value in self.undecided.items())
        return self.with_settings(self.undecided) if is_settled else self

    def identity(self) -> Dict[str, Any]:
        """What run.json records."""
        needs = {
            "env_fn": self.config.env.id is None and self.has_own_bounds,
            "torso_fn": bool(self.torso_fn) and not self.config.network.torso,
            "model_fn": self.has_own_model_fn,
        }
        task = {"spaces": self.spec.to_json(), "time_limit": self.time_limit}
        task.update({"goals": self.spec.goals.to_json()} if self.spec.goals else {})
        task.update({"log": self.log.to_json()} if self.log else {})
        task.update({"old_run": self.old_run.origin} if self.old_run else {})
        origin = {"preset": self.preset, "has_first_defaults": self.has_first_defaults}
        return {**task, "needs": needs, "undecided": self.undecided, **origin}

    def read_log(self) -> Optional[Log]:
        return self.log.take(self.config, self.spec, self.time_limit) if self.log else None

    def new_replay(self, log: Optional[Log]) -> EpisodicContents:
        config, state_size = self.config, core_state_size(self.config)
        return (
            LoggedContents(config, log, state_size)
            if log
            else EpisodicContents(config, self.spec, state_size)
        )

    def agent(self, learns: bool) -> Agent:
        """Builds the networks in the default graph."""
        if self.has_own_model_fn:
            raise UserError("This run was trained by a model_fn of your own. Use its Estimator to open it.")
        agent = Agent(self.config, self.spec, self.torso(), learns)
        fault = agent.online.trunk.torso.fault
        if fault and not self.has_first_defaults:
            raise UserError(fault)
        if fault:  # Release 0.1.0 trained such a torso, and its runs must still open.
            logger.warning("%s", fault)
        return agent

    def acting_session(self, weights: Optional[str], explores: bool = False) -> Any:
        """With a graph of its own, for an actor. With no checkpoint, the caller sets the weights."""
        with tf.Graph().as_default():
            build_acting(self.agent(learns=False), explores)
            session = tf.Session(config=session_config(self.config.train.threads))
            if weights is None:
                session.run(tf.global_variables_initializer())
            else:
                tf.train.Saver().restore(session, weights)
        return session

    def actor(self, session: Any) -> NativeActor:
        """For any session but that of training. It acts in C if the run does."""
        PathChoice(self.config, self.path).attempt(ACTING, lambda: compile_acting(session.graph, self.config))
        return NativeActor(session)

    def torso(self) -> Optional[TorsoFn]:
        path = self.config.network.torso
        torso_fn = self.torso_fn or (import_callable(path, "network.torso") if path else None)
        if torso_fn is not None:
            require_factory(torso_fn)
        return torso_fn

    def rule(self) -> Optional[Rule]:
        """What `train.baseline` names. None stands for random actions."""
        assert self.open_rule and self.config.train.baseline
        return self.open_rule(self.config.train.baseline)

    def simulators(self, tally: Any = None) -> Simulators:
        """Failures are counted in `tally.restarts`."""
        return Simulators(self.spec, self.env_fn, self.config.seed, Failures(self.config.env.restarts, tally))

    def training_envs(self, simulators: Simulators) -> EnvGroup:
        env = self.config.env
        if self.config.learns_whole_episodes and self.time_limit is None:  # Or it might never learn.
            env = env.model_copy(update={"max_episode_steps": self.config.eval.max_episode_steps})
        return simulators.for_training(env, for_a_rule=self.config.follows_baseline)

    def require_environment(self) -> None:
        if not self.has_environment and not self.has_own_bounds:
            raise UserError(
                "This run learned from logs, and has no environment to play in. Give one with --env, or "
                "estimate its value with --data=FILE --estimate."
            )
        if not self.has_environment:
            raise UserError(
                "This run's environment came from env_fn=. Pass that to Experiment again to play it, or "
                "give --env=module:callable."
            )

    @contextlib.contextmanager
    def rollouts(
        self, episodes: int, simulators: Optional[Simulators] = None, **options: bool
    ) -> Iterator[Rollouts]:
        """For greedy episodes. `simulators` are those of a training run. `options` go to `make_env`."""
        config = self.config
        self.require_environment()
        count = 1 if options.get("render") else min(episodes, config.eval.num_envs or config.env.num_envs)
        cap = self.time_limit or config.eval.max_episode_steps
        # In C, an action does not depend on the rest of its batch.
        may_batch = count == 1 and not config.eval.num_envs and self.path and self.path[ACTING]
        batch = min(episodes, _LARGEST_BATCH) if may_batch else 0
        with (simulators or self.simulators()).for_evaluation(config.env, count, batch, **options) as envs:
            yield Rollouts(envs, self.spec, cap, config.agent.discount, max(count, batch))

    @contextlib.contextmanager
    def played_by(self, rule: Optional[Rule], seed: int) -> Iterator[Tuple[Rollouts, Player]]:
        """One episode at a time, since a rule may keep state. Without one, `seed` gives random actions."""
        run = self
        if not run.has_own_bounds:  # A baseline may take actions that the log never held.
            with on_trial(run.config.env, run.env_fn) as env:
                run = run._replace(spec=env.spec)
        with run.rollouts(1, as_given=rule is not None) as rollouts:
            yield rollouts, player_for(rule, rollouts, run.spec.actions, seed)

    def rollouts_for_selection(
        self, evaluated: "RunSpec", simulators: Simulators
    ) -> ContextManager[Rollouts]:
        """`evaluated` is what `for_evaluation` gave, perhaps before warm-up chose the discount."""
        config = evaluated.config.model_copy(update={"agent": self.config.agent})
        return evaluated._replace(config=config, path=self.path).rollouts(config.eval.episodes, simulators)


def for_evaluation(
    run: RunSpec, overrides: Optional[Mapping[str, Any]] = None, any_rows: bool = False
) -> RunSpec:
    """With `eval.env_kwargs` laid over `env.kwargs`, and `overrides` over both. It checks the spaces.

    With `any_rows` the caller builds a graph of its own, so items may be more or fewer than in training.
    """
    if not overrides and not run.config.eval.env_kwargs:
        return run
    changed = _changed_keys(overrides or {})
    config = _overridden(run.config, overrides or {}, "eval.env_kwargs" in changed)
    run = run._replace(config=config, env_fn=None if "env.id" in changed else run.env_fn)
    run.require_environment()
    source = ", ".join(changed) or "eval.env_kwargs"
    is_its_own = run.has_own_bounds and not {"env.id", "env.wrappers"} & set(changed)
    items = run.items if any_rows else None
    try:
        with on_trial(config.env, run.env_fn, run.spec if is_its_own and not items else None) as env:
            spec, time_limit = env.spec.encoded_as(run.spec), env.time_limit
    except UserError as error:
        raise UserError(
            f"The environment to evaluate on cannot be made with this {source}. {error}"
        ) from None
    if items:
        shapes = {field.name: field.shape for field in spec.inputs}
        run = run._replace(spec=items.fitted_to(shapes.get(items.fields[0].name, ())))
    if not run.has_own_bounds:
        _require_playable(run.spec.actions, spec.actions)
    if spec != run.spec and (run.has_own_bounds or _form(spec) != _form(run.spec)):
        on_logs = " Or give --env beside --data in training, so that the log is read into its spaces."
        raise UserError(
            f"With this {source}, the environment has other spaces than the policy was made for. The "
            f"policy's against the environment's: {'; '.join(run.spec.differences(spec))}. Choose one with "
            f"the same spaces.{'' if run.has_own_bounds else on_logs}"
        )
    return run._replace(time_limit=time_limit)


def for_reading(run: RunSpec, overrides: Mapping[str, Any]) -> RunSpec:
    """A run as it scores a log, whose columns may have other names than training's."""
    for key in checked_settings(overrides):
        if not key.startswith("data.") and key not in ("agent.discount", "env.max_episode_steps"):
            raise UserError(
                f"With data, no episode is played, so {key} cannot be set. Leave it out. The keys of the "
                "data section say how to read the log, and agent.discount how to sum its rewards."
            )
    changed = load_config(run.config, overrides)
    sections = {"data": changed.data, "agent": changed.agent, "env": changed.env}
    return run._replace(config=run.config.model_copy(update=sections))


def _require_playable(logged: Actions, offered: Actions) -> None:
    """A log's actions are the values that it held, which may mean nothing to an environment."""
    for ours, theirs in zip(logged.parts, offered.parts):
        if ours.space.shape == theirs.space.shape and not _is_within(ours.space, theirs.space):
            raise UserError(
                f"The policy's {ours.name} is {_values(ours.space)}, as in its log, and the environment "
                f"takes {_values(theirs.space)}. Wrap the environment so that it takes the log's values, "
                "or train on a log that holds the environment's, with --env beside --data."
            )


def _is_within(ours: Any, theirs: Any) -> bool:
    if bool(ours.sizes) != bool(theirs.sizes):
        return False
    if ours.sizes:
        return all(x in theirs.values_of(d) for d in range(len(ours.sizes)) for x in ours.values_of(d))
    slack = 1e-3 * np.subtract(theirs.high, theirs.low)  # A table may have rounded them.
    return bool(np.all((theirs.low - slack <= ours.low) & (ours.high <= theirs.high + slack)))


def _values(space: Any) -> str:
    if space.sizes:
        choices = (space.values_of(dimension) for dimension in range(len(space.sizes)))
        texts = [f"one of {', '.join(map(str, own[:8]))}{', ...' if own[8:] else ''}" for own in choices]
    else:
        texts = [f"a number from {number(low)} to {number(high)}" for low, high in zip(space.low, space.high)]
    return textwrap.shorten("; then ".join(texts), 200, placeholder=" ...")


def _form(spec: EnvSpec) -> Any:
    """What must agree where a log gave the spaces, whose types and bounds are only those that it held."""
    inputs = [(field.name, field.shape, field.sizes, field.start, field.labels) for field in spec.inputs]
    parts = [(part.name, part.space) for part in spec.actions.parts]
    return inputs, [(name, space.shape, bool(space.sizes), space.dtype == "string") for name, space in parts]


def _changed_keys(overrides: Mapping[str, Any]) -> List[str]:
    keys = list(checked_settings(overrides))
    for key in keys:
        if key in _OF_THE_POLICY or not (key.startswith("env.") or key in _OF_PLAYING):
            raise UserError(
                f"An evaluation cannot change {key}. It takes the keys of the environment, such as "
                f"env.kwargs.NAME, and {', '.join(_OF_PLAYING)}."
            )
    return keys


def _overridden(config: Config, overrides: Mapping[str, Any], sets_eval_kwargs: bool) -> Config:
    asked = load_config(config, overrides)
    # The run's eval.env_kwargs were written for its own environment.
    laid_over = asked.eval.env_kwargs if sets_eval_kwargs or asked.env.id == config.env.id else {}
    env = load_config(load_config(config, {"env.kwargs": {**config.env.kwargs, **laid_over}}), overrides).env
    return config.model_copy(update={"env": env, "eval": asked.eval})
