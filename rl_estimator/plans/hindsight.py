"""Whether a new run can relabel goals, as far as that shows before warm-up."""

import dataclasses
import logging
from typing import Any, Callable

import numpy as np

from rl_estimator.acting.at_random import random_env_action
from rl_estimator.config.schema import Config
from rl_estimator.envs.adapter import Env
from rl_estimator.envs.goals import Unfit
from rl_estimator.replay.hindsight import give_up
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.goals import ACHIEVED, ACHIEVED_KEY, DESIRED, DESIRED_KEY, Goals

logger = logging.getLogger(__name__)


def with_hindsight(env: Env, resolve: Callable[[EnvSpec], Config]) -> EnvSpec:
    """The spaces of a trial instance, with `goals` if the run is to relabel them."""
    config, parts = resolve(env.spec), getattr(env.observation_space, "spaces", None)
    has_keys = hasattr(parts, "keys") and {ACHIEVED_KEY, DESIRED_KEY} <= set(parts.keys())  # type: ignore[union-attr]
    is_offered = config.replay.hindsight == "auto" and config.defaults_version > 1 and has_keys
    if not (is_offered or config.replay.hindsight == "true"):
        return env.spec
    try:
        if not has_keys:
            raise Unfit(f"the observation is no Dict with {ACHIEVED_KEY} and {DESIRED_KEY}")
        return dataclasses.replace(env.spec, goals=_goals(env, config))
    except Unfit as unfit:
        give_up(config, unfit)
        return env.spec


def _goals(env: Env, config: Config) -> Goals:
    if config.on_policy:
        raise Unfit(f"{config.agent.algo} has no replay to relabel, as dqn and sac have")
    forms = [(f.shape, f.sizes, f.start) for f in env.spec.inputs if f.name in (ACHIEVED, DESIRED)]
    if len(forms) != 2 or forms[0] != forms[1]:
        raise Unfit(f"{ACHIEVED_KEY} and {DESIRED_KEY} are not two arrays of one space, or one is omitted")
    first: Any = env.reset(0)
    first = first[0] if env.width else first
    action = random_env_action(env.spec.actions, first, np.random.default_rng(0))
    turns: Any = env.step([action] * env.width if env.width else action)
    second = (turns[0].step if env.width else turns).observation
    goals = env.examine_goals({name: np.stack([first[name], second[name]]) for name in (ACHIEVED, DESIRED)})
    if goals.info and config.replay.prefill:
        raise Unfit("compute_reward() reads info, which the files of replay.prefill do not hold")
    return goals
