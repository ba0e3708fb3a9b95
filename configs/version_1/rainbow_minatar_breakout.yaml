# Needs the minatar extra.
env: {id: "rl_estimator.envs.suites:MinAtar", kwargs: {game: breakout}, num_envs: 16}
agent:
  algo: dqn
  dueling: true
  distribution: c51
  atoms: 31
  value_min: 0
  value_max: 12
  learning_rate: 1e-3
  adam_epsilon: 1e-4
  target_every_updates: 200
network: {hidden: [128]}
exploration: {kind: noisy_net}
replay: {prioritized: true}
train: {env_steps: 1000000, warmup_steps: 5000, collect_steps: 512, updates: 32, batch_size: 64, log_every_steps: 10000}
eval: {every_steps: 50000, episodes: 64, num_envs: 64}
checkpoint: {every_steps: 50000}
