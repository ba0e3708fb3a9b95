"""The algorithms: where each one's head is, what it can do, and which settings it reads."""

from typing import Any, Mapping, NamedTuple, Tuple

from rl_estimator.errors import UserError
from rl_estimator.importing import import_callable
from rl_estimator.specs import Actions


class Algorithm(NamedTuple):
    head: str  # module:Class. A name, since settings load without TensorFlow.
    actions: Tuple[str, ...]
    exploration: Tuple[str, ...]  # The first that suits the actions is the default.
    settings: Tuple[str, ...]  # Those that it reads, of the keys that some algorithm does not.
    sampling: str = "replay"
    defaults: Mapping[str, Any] = {}  # A user's head's. Ours are versioned, in defaults.py.


ACTION_NOISE = ("gaussian", "ornstein_uhlenbeck", "parameter_noise")

_TD = (
    "agent.n_step",
    "agent.loss",
    "agent.target_rate",
    "agent.target_every_updates",
    "exploration.hold_steps",
    "train.batch_size",
)
_DQN = (
    *_TD,
    "agent.double_q",
    "agent.atoms",
    "agent.value_min",
    "agent.value_max",
    "agent.munchausen_scale",
    "agent.munchausen_temperature",
)
_ACTOR_CRITIC = (*_TD, "agent.actor_learning_rate", "agent.twin_critics", "agent.actor_every_updates")
_DDPG = (*_ACTOR_CRITIC, "agent.target_noise", "agent.target_noise_clip", "agent.saturation_penalty")
_SAC = (*_ACTOR_CRITIC, "agent.initial_temperature", "agent.target_entropy")
_REINFORCE = ("agent.baseline", "agent.entropy_bonus")
_PPO = ("agent.clip_range", "agent.gae_lambda", "agent.entropy_bonus", "train.batch_size")
_IQL = (*_TD, "agent.actor_learning_rate", "agent.twin_critics", "agent.advantage_weight")

_DISCRETE, _CONTINUOUS = ("discrete", "multi_discrete"), ("continuous",)
_ANY = (*_DISCRETE, *_CONTINUOUS, "mixed")
_DETERMINISTIC = Algorithm(
    "rl_estimator.heads.deterministic:DeterministicHead", _CONTINUOUS, ACTION_NOISE, _DDPG
)

ALGORITHMS = {
    "dqn": Algorithm(
        "rl_estimator.heads.q:QHead", _DISCRETE, ("epsilon_greedy", "parameter_noise", "noisy_net"), _DQN
    ),
    "ddpg": _DETERMINISTIC,
    "td3": _DETERMINISTIC,
    "sac": Algorithm("rl_estimator.heads.sac:SacHead", _ANY, ("policy",), _SAC),
    "reinforce": Algorithm(
        "rl_estimator.heads.on_policy:ReinforceHead", _ANY, ("policy",), _REINFORCE, "episodes"
    ),
    "ppo": Algorithm("rl_estimator.heads.on_policy:PpoHead", _ANY, ("policy",), _PPO, "rollouts"),
    "bc": Algorithm("rl_estimator.heads.imitation:CloningHead", _ANY, ("policy",), ("train.batch_size",)),
    "cql": Algorithm(
        "rl_estimator.heads.q:CqlHead", _DISCRETE, ("epsilon_greedy",), (*_DQN, "agent.conservatism")
    ),
    "td3_bc": Algorithm(
        "rl_estimator.heads.deterministic:Td3BcHead", _CONTINUOUS, ACTION_NOISE, (*_DDPG, "agent.departure")
    ),
    "iql": Algorithm("rl_estimator.heads.imitation:IqlHead", _ANY, ("policy",), _IQL),
}
FOR_LOGS = ("bc", "cql", "td3_bc", "iql")
SETTINGS_OF_SOME = tuple(sorted({key for known in ALGORITHMS.values() for key in known.settings}))

SETTINGS_BY_EXPLORATION = {
    "epsilon_greedy": ("initial_epsilon", "final_epsilon"),
    "gaussian": ("noise_scale", "final_noise_scale"),
    "ornstein_uhlenbeck": ("noise_scale", "final_noise_scale", "mean_reversion"),
    "parameter_noise": ("parameter_distance", "initial_parameter_scale"),
    "noisy_net": ("noisy_scale",),
    "policy": (),
}


def algorithm(name: str) -> Algorithm:
    """One of ours, or what the user's `module:Class` says of itself. That imports their module."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    head = import_callable(name, "agent.algo")
    if not isinstance(head, type) or not hasattr(head, "objectives"):
        raise UserError(f"agent.algo: {name} is not a head. Make it a subclass of rl_estimator.Head.")
    says: Any = head
    return Algorithm(
        name, says.action_kinds, says.exploration, SETTINGS_OF_SOME, says.sampling, says.defaults
    )


def usual_algorithm(actions: Actions, on_logs: bool = False) -> str:
    if on_logs:
        return "iql" if actions.dimensions else "cql"
    return "sac" if actions.dimensions else "dqn"


def explorations(name: str, actions: Actions) -> Tuple[str, ...]:
    """The kinds of exploration open to this algorithm on such actions."""
    unsuited = ("gaussian", "ornstein_uhlenbeck") if actions.factors else ("epsilon_greedy",)
    return tuple(kind for kind in algorithm(name).exploration if kind not in unsuited)
