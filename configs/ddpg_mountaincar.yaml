env: {id: MountainCarContinuous-v0}
agent: {algo: ddpg}
train: {env_steps: 50000, updates: 16, batch_size: 64}
