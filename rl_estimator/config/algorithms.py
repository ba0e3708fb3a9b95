"""The algorithms: where each one's head is, what it can do, and its own defaults."""

from typing import Any, Dict, NamedTuple, Tuple


class Algorithm(NamedTuple):
    head: str  # module:class, in rl_estimator.heads. A name, since settings load without TensorFlow.
    actions: Tuple[str, ...]
    exploration: Tuple[str, ...]  # The first is the default.
    defaults: Dict[str, Any] = {}


_ACTION_NOISE = ("gaussian", "ornstein_uhlenbeck", "parameter_noise")
_DDPG = {
    "agent.target_rate": 0.01,
    "agent.target_every_updates": 1,
    "train.collect_steps": 32,
    "train.updates": 32,
    "train.batch_size": 128,
}
_TD3 = {
    **_DDPG,
    "agent.twin_critics": True,
    "agent.actor_every_updates": 2,
    "agent.target_every_updates": 2,
    "agent.target_rate": 0.02,
    "agent.target_noise": 0.2,
}
_SAC = {**_DDPG, "agent.twin_critics": True, "agent.n_step": 1}
_REINFORCE = {
    "agent.learning_rate": 5e-3,
    "agent.n_step": 1,
    "replay.burn_in": 0,
    "replay.sequence_length": 64,
    "train.warmup_steps": 0,
    "train.collect_steps": 1000,
    "train.updates": 1,
}

ALGORITHMS = {
    "dqn": Algorithm("q:QHead", ("discrete",), ("epsilon_greedy", "parameter_noise", "noisy_net")),
    "ddpg": Algorithm("deterministic:DeterministicHead", ("continuous",), _ACTION_NOISE, _DDPG),
    "td3": Algorithm("deterministic:DeterministicHead", ("continuous",), _ACTION_NOISE, _TD3),
    "sac": Algorithm("sac:SacHead", ("continuous",), ("policy",), _SAC),
    "reinforce": Algorithm("reinforce:ReinforceHead", ("discrete", "continuous"), ("policy",), _REINFORCE),
}
