# Needs the mujoco extra.
env: {id: HalfCheetah-v4}
agent: {algo: sac}
train: {env_steps: 100000}
