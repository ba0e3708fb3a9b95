"""What a study searches when the user gives no space."""

from typing import Callable, Dict, List

from rl_estimator.config.schema import Config
from rl_estimator.config.search_space import Range, Space, unread_keys


def default_space(config: Config) -> Space:
    """`config` is resolved. An algorithm without a space of its own gets the common one."""
    own = _BY_ALGORITHM.get(config.agent.algo or "")
    space = {**_common(config), **(own(config) if own else {})}
    if config.train.warm_start_from:  # The old weights fix it.
        del space["network.hidden"]
    unread = unread_keys(space, config)
    return {key: values for key, values in space.items() if key not in unread and len(values) > 1}


def _halved_and_doubled(size: int) -> List[int]:
    """Sizes stay near the untuned ones, so that no trial costs many times what the user expects."""
    return sorted({max(1, size // 2), size, 2 * size})


def _common(config: Config) -> Space:
    hidden = config.network.hidden
    layers = {tuple(max(1, int(width * factor)) for width in hidden) for factor in (0.5, 1, 2)}
    return {
        "agent.learning_rate": Range(1e-4, 1e-2, log=True),
        "agent.discount": [0.9, 0.95, 0.98, 0.99, 0.995],
        "network.hidden": [list(widths) for widths in sorted(layers)],
    }


def _dqn(config: Config) -> Space:
    return {
        "agent.n_step": [1, 3, 5],
        "agent.target_every_updates": Range(10, 500, log=True),
        "exploration.final_epsilon": Range(0.01, 0.2, log=True),
        "train.updates": _halved_and_doubled(config.train.updates),
    }


def _actor_critic(config: Config) -> Space:
    return {
        "agent.n_step": [1, 3, 5],
        "agent.target_rate": Range(0.003, 0.05, log=True),
        "train.updates": _halved_and_doubled(config.train.updates),
    }


def _deterministic(config: Config) -> Space:
    return {**_actor_critic(config), "exploration.noise_scale": Range(0.05, 0.8, log=True)}


def _sac(config: Config) -> Space:
    return {**_actor_critic(config), "agent.initial_temperature": Range(0.01, 1.0, log=True)}


def _reinforce(config: Config) -> Space:
    return {
        "agent.learning_rate": Range(3e-4, 3e-2, log=True),
        "agent.entropy_bonus": [0.0, 0.001, 0.01, 0.1],
        "train.collect_steps": _halved_and_doubled(config.train.collect_steps),
    }


def _ppo(config: Config) -> Space:
    return {
        "agent.learning_rate": Range(1e-4, 3e-3, log=True),
        "agent.gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "agent.clip_range": [0.1, 0.2, 0.3],
        "agent.entropy_bonus": [0.0, 0.001, 0.01],
        "train.collect_steps": _halved_and_doubled(config.train.collect_steps),
    }


_BY_ALGORITHM: Dict[str, Callable[[Config], Space]] = {
    "dqn": _dqn,
    "ddpg": _deterministic,
    "td3": _deterministic,
    "sac": _sac,
    "ppo": _ppo,
    "reinforce": _reinforce,
}
