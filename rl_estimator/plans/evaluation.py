"""A run as evaluation sees it, where that is on another environment than training's."""

import textwrap
from typing import Any, List, Mapping, Optional

import numpy as np

from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import on_trial
from rl_estimator.errors import UserError
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.specs import Actions, EnvSpec
from rl_estimator.wording import number

_OF_PLAYING = ("eval.env_kwargs", "eval.num_envs", "eval.max_episode_steps")
_OF_THE_POLICY = ("env.frame_stack", "env.omit", "env.unscaled")


def for_evaluation(run: RunSpec, overrides: Optional[Mapping[str, Any]] = None) -> RunSpec:
    """With `eval.env_kwargs` laid over `env.kwargs`, and `overrides` over both. It checks the spaces."""
    if not overrides and not run.config.eval.env_kwargs:
        return run
    changed = _changed_keys(overrides or {})
    config = _overridden(run.config, overrides or {}, "eval.env_kwargs" in changed)
    run = run._replace(config=config, env_fn=None if "env.id" in changed else run.env_fn)
    run.require_environment()
    source = ", ".join(changed) or "eval.env_kwargs"
    is_its_own = run.has_own_bounds and not {"env.id", "env.wrappers"} & set(changed)
    try:
        with on_trial(config.env, run.env_fn, run.spec if is_its_own else None) as env:
            spec, time_limit = env.spec.encoded_as(run.spec), env.time_limit
    except UserError as error:
        raise UserError(
            f"The environment to evaluate on cannot be made with this {source}. {error}"
        ) from None
    if not run.has_own_bounds:
        _require_playable(run.spec.actions, spec.actions)
    if spec != run.spec and (run.has_own_bounds or _form(spec) != _form(run.spec)):
        raise UserError(
            f"With this {source}, the environment has other spaces than the policy was made for.\n"
            f"  the policy's: {run.spec}\n  the environment's: {spec}\nChoose one with the same spaces."
            + " Or give --env beside --data in training, so that the log is read into its spaces."
            * (not run.has_own_bounds)
        )
    return run._replace(time_limit=time_limit)


def for_reading(run: RunSpec, overrides: Mapping[str, Any]) -> RunSpec:
    """A run as it scores a log, whose columns may have other names than training's."""
    for key in chosen_settings(load_config(None, overrides)):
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
    keys = list(chosen_settings(load_config(None, overrides)))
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
