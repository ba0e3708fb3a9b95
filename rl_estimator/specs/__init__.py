"""What an environment gives and takes, as plain data: enough to check, store and serve it without gym."""

from rl_estimator.specs.actions import Actions, BoxActions, DiscreteActions, NestedActions
from rl_estimator.specs.env_spec import EnvSpec
from rl_estimator.specs.inputs import ACTION_MASK, Input

__all__ = ["ACTION_MASK", "Actions", "BoxActions", "DiscreteActions", "EnvSpec", "Input", "NestedActions"]
