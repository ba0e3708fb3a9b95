"""All that is needed to build a run's graphs and environments, in this process or another."""

import contextlib
import functools
from pathlib import Path
from typing import Any, Dict, Iterator, NamedTuple, Optional, Sequence

from rl_estimator.acting.rollouts import Rollouts
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import EnvFn, make_env
from rl_estimator.envs.groups import EnvGroup, make_group
from rl_estimator.errors import UserError, import_callable
from rl_estimator.estimator.model import make_estimator, make_model_fn
from rl_estimator.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.specs import EnvSpec


class Blueprint(NamedTuple):
    config: Config  # Resolved.
    spec: EnvSpec
    time_limit: Optional[int]  # The environment's own, where known.
    env_fn: Optional[EnvFn] = None
    torso_fn: Optional[TorsoFn] = None

    def identity(self) -> Dict[str, Any]:
        """What run.json records."""
        needs = {
            "env_fn": self.config.env.id is None,
            "torso_fn": bool(self.torso_fn) and not self.config.network.torso,
        }
        return {"spaces": self.spec.to_json(), "time_limit": self.time_limit, "needs": needs}

    def torso(self) -> Optional[TorsoFn]:
        path = self.config.network.torso
        torso_fn = self.torso_fn or (import_callable(path, "network.torso") if path else None)
        if torso_fn is not None:
            require_factory(torso_fn)
        return torso_fn

    def model_fn(self, export_layers: Sequence[str] = ()) -> Any:
        return make_model_fn(self.config, self.spec, self.torso(), export_layers)

    def estimator(self, model_dir: Path, export_layers: Sequence[str] = ()) -> Any:
        return make_estimator(self.model_fn(export_layers), self.config, model_dir)

    def envs(self, count: int) -> EnvGroup:
        """For training."""
        env = self.config.env
        if self.config.on_policy and self.time_limit is None:  # REINFORCE learns only when episodes end.
            env = env.model_copy(update={"max_episode_steps": self.config.eval.max_episode_steps})
        return make_group(functools.partial(make_env, env, self.env_fn, self.spec), count, env.workers)

    @contextlib.contextmanager
    def rollouts(self, episodes: int, render: bool = False) -> Iterator[Rollouts]:
        """For greedy episodes. With `render`, on one environment in this process."""
        config = self.config
        if config.env.id is None and self.env_fn is None:
            raise UserError(
                "This run's environment came from env_fn=. Pass that to Experiment again to play it."
            )
        count = 1 if render else min(episodes, config.eval.num_envs or config.env.num_envs)
        make = functools.partial(make_env, config.env, self.env_fn, self.spec, render)
        with contextlib.closing(make_group(make, count, config.env.workers and not render)) as envs:
            yield Rollouts(
                envs, self.spec, self.time_limit or config.eval.max_episode_steps, config.agent.discount
            )
