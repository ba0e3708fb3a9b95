"""What Stable-Baselines3 calls our settings, for the message about an unknown key."""

_OURS = {
    "gamma": "agent.discount",
    "tau": "agent.target_rate",
    "target_update_interval": "agent.target_every_updates, which counts updates and not steps",
    "policy_delay": "agent.actor_every_updates",
    "target_policy_noise": "agent.target_noise",
    "max_grad_norm": "agent.max_gradient_norm",
    "ent_coef": "agent.entropy_bonus, or for SAC agent.initial_temperature",
    "n_critics": "agent.twin_critics",
    "optimizer_class": "agent.optimizer",
    "norm_reward": "agent.normalize_rewards",
    "clip_reward": "agent.reward_clip",
    "n_steps": "train.collect_steps for the length of a rollout, and agent.n_step for that of a return",
    "buffer_size": "replay.capacity",
    "learning_starts": "train.warmup_steps",
    "train_freq": "train.collect_steps",
    "gradient_steps": "train.updates",
    "total_timesteps": "train.env_steps",
    "n_timesteps": "train.env_steps",
    "log_interval": "train.log_every_steps, which counts steps and not episodes",
    "exploration_initial_eps": "exploration.initial_epsilon",
    "exploration_final_eps": "exploration.final_epsilon",
    "exploration_fraction": "exploration.decay_steps, which counts steps",
    "action_noise": "exploration.kind",
    "noise_type": "exploration.kind",
    "noise_std": "exploration.noise_scale",
    "net_arch": "network.hidden",
    "policy_kwargs": "the network section, such as network.hidden",
    "features_extractor_class": "network.torso",
    "features_extractor_kwargs": "network.torso_kwargs",
    "lstm_hidden_size": "network.core_size",
    "normalize": "network.normalize_observations",
    "norm_obs": "network.normalize_observations",
    "clip_obs": "network.observation_clip",
    "n_envs": "env.num_envs",
    "n_stack": "env.frame_stack",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "eval_freq": "eval.every_steps",
    "n_eval_episodes": "eval.episodes",
    "save_freq": "checkpoint.every_steps",
}


def our_name_for(name: str) -> str:
    """A sentence, or nothing for a name that is not theirs."""
    return f" Stable-Baselines3's {name} is our {_OURS[name]}." if name in _OURS else ""
