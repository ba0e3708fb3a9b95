env: {id: MountainCar-v0}
agent: {algo: dqn}
train: {env_steps: 80000}
