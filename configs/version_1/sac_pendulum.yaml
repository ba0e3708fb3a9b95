env: {id: Pendulum-v1}
agent: {algo: sac, discount: 0.98, n_step: 3, learning_rate: 3e-3, reward_scale: 0.1, initial_temperature: 0.02}
train: {env_steps: 10000, warmup_steps: 500, updates: 64, batch_size: 64}
eval: {every_steps: 1000, episodes: 20, num_envs: 20}
