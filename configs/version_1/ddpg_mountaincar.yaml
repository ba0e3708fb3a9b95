# Only noise that drifts for many steps ever rocks the car up to the flag.
env: {id: MountainCarContinuous-v0}
agent: {algo: ddpg, n_step: 5, reward_scale: 0.1}
exploration: {kind: ornstein_uhlenbeck, noise_scale: 0.5, mean_reversion: 0.05, final_noise_scale: 0.1, decay_steps: 30000}
train: {env_steps: 50000, updates: 16, batch_size: 64}
eval: {every_steps: 5000, episodes: 10, num_envs: 10}
