env: {id: CartPole-v1, num_envs: 2}
agent: {algo: reinforce}
train: {env_steps: 100000, collect_steps: 500}
eval: {every_steps: 10000, episodes: 20, num_envs: 20}
