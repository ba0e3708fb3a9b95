env: {id: MountainCar-v0}
agent: {algo: dqn, n_step: 5, dueling: true, learning_rate: 2e-3}
exploration: {final_epsilon: 0.02, decay_steps: 10000}
train: {env_steps: 80000, batch_size: 128}
eval: {every_steps: 5000, episodes: 20, num_envs: 20}
