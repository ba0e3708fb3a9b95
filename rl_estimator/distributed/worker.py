"""What runs inside one Ray actor: its own environments, and a copy of the network that only acts."""

import os
from typing import Dict, List, Optional, Tuple

import numpy as np

from rl_estimator import randomness
from rl_estimator.acting.collector import Collected, LocalCollector, Request
from rl_estimator.agent.agent import Agent
from rl_estimator.compat import tf
from rl_estimator.config.schema import Config
from rl_estimator.inference.graph_actor import CollectingActor, build_acting
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.process_setup import set_up_process
from rl_estimator.session_setup import session_config

# The last actor explores this many times more than the settings say, and the first as many times less.
_EPSILON_SPREAD = 4.0
_NOISE_SPREAD = 2.0


def actor_config(config: Config, index: int, env_steps: int, life: int) -> Config:
    """Its own exploration rate (Horgan et al., 2018), and a seed that no earlier actor of the run had."""
    count, exploration = config.distributed.actors, config.exploration
    place = 2 * index / (count - 1) - 1 if count > 1 else 0
    rates = {
        "final_epsilon": min(1.0, exploration.final_epsilon * _EPSILON_SPREAD**place),
        "noise_scale": exploration.noise_scale * _NOISE_SPREAD**place,
        "final_noise_scale": exploration.final_noise_scale
        and exploration.final_noise_scale * _NOISE_SPREAD**place,
    }
    seed = randomness.derive_seed(config.seed, "actor", index, env_steps, life)
    return config.model_copy(update={"seed": seed, "exploration": exploration.model_copy(update=rates)})


class RolloutWorker:
    def start(self, run: RunSpec, directory: str) -> None:
        """Not the constructor, whose errors Ray would report as a lost actor."""
        set_up_process()
        if os.path.isdir(directory):
            os.chdir(directory)
        config = run.config
        self._collector = LocalCollector(config, run.spec, run.training_envs(run.simulators()))
        with tf.Graph().as_default():
            build_acting(Agent(config, run.spec, run.torso(), learns=False), explores=True)
            session = tf.Session(config=session_config(1))
            session.run(tf.global_variables_initializer())
        self._actor = CollectingActor(session)

    def collect(
        self, weights: Optional[List[np.ndarray]], env_steps: int, count: int, random_until: int
    ) -> Tuple[Collected, Dict[str, float]]:
        """Takes exactly `count` steps, as if the run stood at `env_steps`."""
        if weights is not None:
            self._actor.set_weights(weights)
        end = env_steps + count
        collected = self._collector.collect(
            self._actor, Request(env_steps, end, end, random_until, False, bool)
        )
        return collected, self._collector.metrics(end)

    def reconfigure(self, config: Config) -> None:
        self._collector.reconfigure(config)

    def close(self) -> None:
        self._collector.close()
