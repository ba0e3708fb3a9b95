env: {id: Pendulum-v1}
agent: {algo: ddpg}
train: {env_steps: 10000, warmup_steps: 500, updates: 64, batch_size: 64}
eval: {every_steps: 1000, episodes: 20, num_envs: 20}
