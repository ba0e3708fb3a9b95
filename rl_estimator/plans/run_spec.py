"""All that is needed to build a run's graphs and environments, in this process or another."""

import contextlib
from typing import Any, Dict, Iterator, NamedTuple, Optional

from rl_estimator.acting.rollouts import Rollouts
from rl_estimator.acting.simulators import Simulators
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import EnvFn
from rl_estimator.envs.failures import Failures
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.errors import UserError
from rl_estimator.importing import import_callable
from rl_estimator.networks.keras_torso import TorsoFn, require_factory
from rl_estimator.plans.logs import LogSource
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
    log: Optional[LogSource] = None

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
        return {**task, "needs": needs, "undecided": self.undecided, "preset": self.preset}

    def torso(self) -> Optional[TorsoFn]:
        path = self.config.network.torso
        torso_fn = self.torso_fn or (import_callable(path, "network.torso") if path else None)
        if torso_fn is not None:
            require_factory(torso_fn)
        return torso_fn

    def simulators(self, tally: Any = None) -> Simulators:
        """Failures are counted in `tally.restarts`."""
        return Simulators(self.spec, self.env_fn, self.config.seed, Failures(self.config.env.restarts, tally))

    def training_envs(self, simulators: Simulators) -> EnvGroup:
        env = self.config.env
        if (
            self.config.learns_whole_episodes and self.time_limit is None
        ):  # REINFORCE learns only when episodes end.
            env = env.model_copy(update={"max_episode_steps": self.config.eval.max_episode_steps})
        return simulators.for_training(env)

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
        with (simulators or self.simulators()).for_evaluation(config.env, count, **options) as envs:
            yield Rollouts(envs, self.spec, cap, config.agent.discount, count)
