env: {id: Acrobot-v1}
agent: {algo: dqn, dueling: true}
exploration: {final_epsilon: 0.02}
train: {env_steps: 50000, updates: 128, batch_size: 128}
eval: {every_steps: 5000, episodes: 20, num_envs: 20}
