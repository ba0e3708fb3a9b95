# Pendulum without its velocity.
env:
  id: Pendulum-v1
  wrappers: [{"rl_estimator.envs.tasks:KeepFeatures": {indices: [0, 1]}}]
agent: {algo: td3, learning_rate: 3e-3, target_rate: 0.05}
network: {core: gru, core_size: 32, before_core: [32], hidden: [64, 64]}
replay: {sequence_length: 12, burn_in: 4}
train: {env_steps: 40000, collect_steps: 96, updates: 16, batch_size: 16}
eval: {every_steps: 4000, episodes: 20, num_envs: 20}
