"""Defaults for any task and units, over those of version 1. docs/reference/defaults.md has why."""

from rl_estimator.config.situation import Layer, Rule, Situation

_OWN_UNITS = ("agent.reward_scale", "agent.value_min", "agent.value_max")

_DQN = {
    "agent.learning_rate": 2e-3,
    "agent.target_every_updates": 50,
    "exploration.final_epsilon": 0.02,
    "train.updates": 96,
}
_SHORT = {
    "agent.target_every_updates": 20,
    "exploration.final_epsilon": 0.1,
    "exploration.decay_steps": Rule("a fifth of the budget", lambda run: max(1, run.budget // 5)),
    "eval.every_steps": 2500,
}
_TABLE = {
    "agent.n_step": 1,
    "agent.target_every_updates": 10,
    "exploration.final_epsilon": 0.1,
    "train.updates": 64,
}
_OWN_NOISE = ("exploration.kind", "exploration.noise_scale", "exploration.final_noise_scale")
_EARLY_STEPS = Rule("half the budget, and at most 15,000", lambda run: min((run.budget + 1) // 2, 15_000))
_WIDE_NOISE = {
    "exploration.noise_scale": 0.7,
    "exploration.final_noise_scale": 0.2,
    "exploration.decay_steps": _EARLY_STEPS,
}
_SAC = {
    "agent.initial_temperature": 0.1,
    "agent.actor_every_updates": 2,
    "agent.target_rate": 0.02,
}
_HALF_THE_DIMENSIONS = Rule("-0.5 for each action dimension", lambda run: -run.continuous_dimensions / 2)
_LARGE = {
    "network.hidden": [128, 128],
    "agent.learning_rate": 1.5e-3,
    "agent.final_learning_rate_fraction": 0.3,
    "train.updates": 48,
    "train.warmup_steps": 8000,
    "eval.episodes": 5,
}


def _is_dense_dqn(run: Situation) -> bool:
    return run.algo == "dqn" and run.is_dense


def _has_free_scale(run: Situation) -> bool:
    """C51's atoms, and rewards that are left in the user's units, already fix the values' scale."""
    normalizes = run.chosen.get("agent.normalize_rewards", not run.sets(*_OWN_UNITS))
    return normalizes and run.plain.agent.distribution != "c51"


def _is_actor_critic(run: Situation) -> bool:
    return run.algo in ("ddpg", "td3", "sac") and run.is_dense


LAYERS = [
    Layer(
        "No `agent.reward_scale`, `agent.value_min` or `agent.value_max` of yours",
        lambda run: not run.sets(*_OWN_UNITS),
        {"agent.normalize_rewards": True},
    ),
    Layer("DQN, without a core or images", _is_dense_dqn, _DQN),
    Layer(
        "The same, with normalised rewards and without C51",
        lambda run: _is_dense_dqn(run) and _has_free_scale(run),
        {"agent.reward_scale": 8.0},
    ),
    Layer(
        "DQN, without a core or images, for under 50,000 steps",
        lambda run: _is_dense_dqn(run) and run.budget < 50_000,
        _SHORT,
    ),
    Layer(
        "DQN, without a core, on one `Discrete` observation",
        lambda run: _is_dense_dqn(run) and run.has_numbered_states,
        _TABLE,
    ),
    Layer(
        "DQN, SAC or PPO, on several action dimensions with over 64 combinations",
        lambda run: run.algo in ("dqn", "sac", "ppo") and run.combinations > 64,
        {"agent.factored": True},
    ),
    Layer(
        "DDPG, TD3 or SAC, without a core or images",
        _is_actor_critic,
        {"network.layer_norm": True, "agent.learning_rate": 2e-3},
    ),
    Layer("DDPG or TD3", lambda run: run.algo in ("ddpg", "td3"), {"agent.saturation_penalty": 0.01}),
    Layer(
        "DDPG or TD3, without a core or images, and no kind or scale of noise of yours",
        lambda run: run.algo in ("ddpg", "td3") and run.is_dense and not run.sets(*_OWN_NOISE),
        _WIDE_NOISE,
    ),
    Layer("SAC", lambda run: run.algo == "sac", _SAC),
    Layer(
        "SAC, with continuous action dimensions",
        lambda run: run.algo == "sac" and run.continuous_dimensions > 0,
        {"agent.target_entropy": _HALF_THE_DIMENSIONS},
    ),
    Layer(
        "DDPG, TD3 or SAC, without a core or images, from 100,000 steps and 3 action dimensions on",
        lambda run: _is_actor_critic(run) and run.budget >= 100_000 and run.continuous_dimensions >= 3,
        _LARGE,
    ),
    Layer(
        "DQN, without a core or images, on goals",
        lambda run: _is_dense_dqn(run) and run.has_goals,
        {"network.hidden": [128, 128], "train.updates": 192},
    ),
    Layer(
        "DDPG, TD3 or SAC, without a core or images, on goals",
        lambda run: _is_actor_critic(run) and run.has_goals,
        {"network.hidden": [128, 128, 128], "replay.hindsight_goals": "episode"},
    ),
]
