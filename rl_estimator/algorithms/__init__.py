"""One record for each algorithm: its head, settings, defaults, refusals and search space. No TensorFlow."""

from typing import Any

from rl_estimator.algorithms.actor_critics import DDPG, SAC, TD3
from rl_estimator.algorithms.offline import BC, CQL, FQI, IQL, TD3_BC
from rl_estimator.algorithms.policy_gradients import PPO, REINFORCE
from rl_estimator.algorithms.q_learning import DQN
from rl_estimator.algorithms.record import Algorithm
from rl_estimator.errors import UserError
from rl_estimator.specs import Actions
from rl_estimator.system.importing import import_callable

ALGORITHMS = {
    record.name: record for record in (DQN, DDPG, TD3, SAC, REINFORCE, PPO, BC, CQL, TD3_BC, IQL, FQI)
}
# The keys that not every algorithm reads. A user's head may read any.
OPTIONAL_SETTINGS = ("agent.head_kwargs", *sorted({key for a in ALGORITHMS.values() for key in a.settings}))


def algorithm_named(name: str) -> Algorithm:
    """One of ours, or what the user's `module:Class` says of itself. That imports their module."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    head: Any = import_callable(name, "agent.algo")
    if not (isinstance(head, type) and hasattr(head, "objectives")):
        raise UserError(f"agent.algo: {name} is not a head. Make it a subclass of rl_estimator.Head.")
    return _record_of(head, name)


def usual_algorithm(actions: Actions, on_logs: bool) -> Algorithm:
    if on_logs:
        return IQL if actions.dimensions else CQL
    return SAC if actions.dimensions else DQN


def _record_of(head: Any, path: str) -> Algorithm:
    return Algorithm(
        path,
        head=path,
        actions=head.action_kinds,
        exploration=head.exploration,
        settings=OPTIONAL_SETTINGS,
        sampling=head.sampling,
        is_for_logs=True,  # Only its author knows.
        head_defaults=head.defaults,
    )
