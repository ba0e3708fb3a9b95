env: {id: CartPole-v1}
agent: {algo: dqn, n_step: 5, target_every_updates: 64}
exploration: {decay_steps: 2500, final_epsilon: 0.02}
train: {env_steps: 25000, warmup_steps: 500}
eval: {every_steps: 2500, episodes: 20, num_envs: 20}
