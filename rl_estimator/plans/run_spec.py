"""All that is needed to build a run's graphs and environments, in this process or another."""

import contextlib
import functools
from typing import Any, Dict, Iterator, NamedTuple, Optional

from rl_estimator.acting.rollouts import Rollouts
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import EnvFn, make_env
from rl_estimator.envs.groups import EnvGroup, make_group
from rl_estimator.errors import UserError
from rl_estimator.importing import import_callable
from rl_estimator.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.specs import EnvSpec


class RunSpec(NamedTuple):
    config: Config  # Resolved.
    spec: EnvSpec
    time_limit: Optional[int]  # The environment's own, where known.
    env_fn: Optional[EnvFn] = None
    torso_fn: Optional[TorsoFn] = None
    undecided: Dict[str, Any] = {}  # The keys that are left to warm-up, with their values until it ends.
    preset: Optional[Dict[str, Any]] = None  # As it was when the run began.
    has_own_model_fn: bool = False
    may_compile: bool = True  # False once XLA has failed on this network.

    def identity(self) -> Dict[str, Any]:
        """What run.json records."""
        needs = {
            "env_fn": self.config.env.id is None,
            "torso_fn": bool(self.torso_fn) and not self.config.network.torso,
            "model_fn": self.has_own_model_fn,
        }
        task = {"spaces": self.spec.to_json(), "time_limit": self.time_limit}
        return {**task, "needs": needs, "undecided": self.undecided, "preset": self.preset}

    def torso(self) -> Optional[TorsoFn]:
        path = self.config.network.torso
        torso_fn = self.torso_fn or (import_callable(path, "network.torso") if path else None)
        if torso_fn is not None:
            require_factory(torso_fn)
        return torso_fn

    def envs(self, count: int) -> EnvGroup:
        """For training."""
        env = self.config.env
        if (
            self.config.learns_whole_episodes and self.time_limit is None
        ):  # REINFORCE learns only when episodes end.
            env = env.model_copy(update={"max_episode_steps": self.config.eval.max_episode_steps})
        return make_group(functools.partial(make_env, env, self.env_fn, self.spec), count, env.workers)

    def require_environment(self) -> None:
        if self.config.env.id is None and self.env_fn is None:
            raise UserError(
                "This run's environment came from env_fn=. Pass that to Experiment again to play it, or "
                "give --env=module:callable."
            )

    @contextlib.contextmanager
    def rollouts(self, episodes: int, render: bool = False, as_given: bool = False) -> Iterator[Rollouts]:
        """For greedy episodes. With `render`, on one environment in this process.

        With `as_given`, observations also come as the environment gave them.
        """
        config = self.config
        self.require_environment()
        count = 1 if render else min(episodes, config.eval.num_envs or config.env.num_envs)
        make = functools.partial(make_env, config.env, self.env_fn, self.spec, render, as_given)
        with contextlib.closing(make_group(make, count, config.env.workers and not render)) as envs:
            yield Rollouts(
                envs, self.spec, self.time_limit or config.eval.max_episode_steps, config.agent.discount
            )
