# Needs the mujoco extra.
env: {id: HalfCheetah-v4}
# With a shorter warm-up, a lower discount and less entropy, some seeds settle on a slow gait.
agent:
  algo: sac
  learning_rate: 1.5e-3
  final_learning_rate_fraction: 0.3
  target_rate: 0.02
  initial_temperature: 0.2
  target_entropy: -3
network: {hidden: [128, 128], layer_norm: true}
train: {env_steps: 100000, warmup_steps: 8000}
eval: {every_steps: 10000, episodes: 3, num_envs: 3}
checkpoint: {every_steps: 10000}
