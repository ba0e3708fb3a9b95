"""CartPole, in a process whose Estimator steps go through the stock `session.run`."""

from typing import Any

from rl_estimator.envs.registries import import_gym
from rl_estimator.hooks import rounds


def make() -> Any:
    assert hasattr(rounds, "prebuild_steps")
    rounds.prebuild_steps = lambda session: None
    return import_gym().make("CartPole-v1")
