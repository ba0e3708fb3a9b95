# Needs the mujoco extra.
env: {id: HalfCheetah-v4}
agent: {algo: sac, discount: 0.98, initial_temperature: 0.2, learning_rate: 1.5e-3}
network: {hidden: [128, 128], layer_norm: true}
train: {env_steps: 100000, warmup_steps: 3000}
eval: {every_steps: 10000, episodes: 3, num_envs: 3}
checkpoint: {every_steps: 10000}
