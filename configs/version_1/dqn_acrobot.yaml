env: {id: Acrobot-v1}
agent: {algo: dqn, dueling: true, reward_scale: 0.1, target_every_updates: 32, final_learning_rate_fraction: 0.02}
network: {hidden: [128, 128], layer_norm: false, normalize_observations: false}
train: {env_steps: 50000, batch_size: 128}
eval: {every_steps: 5000, episodes: 40, num_envs: 40}
