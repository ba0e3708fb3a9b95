env: {id: MountainCar-v0}
agent: {algo: dqn, n_step: 5, dueling: true, learning_rate: 2e-3}
# Single random actions seldom rock the car up to the flag, and on some seeds never do.
exploration: {kind: parameter_noise}
train: {env_steps: 80000, batch_size: 128}
eval: {every_steps: 5000, episodes: 20, num_envs: 20}
