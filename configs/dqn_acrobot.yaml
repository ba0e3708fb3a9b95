env: {id: Acrobot-v1}
agent: {algo: dqn, final_learning_rate_fraction: 0.02}
train: {env_steps: 50000, batch_size: 128}
eval: {episodes: 40, num_envs: 40}
