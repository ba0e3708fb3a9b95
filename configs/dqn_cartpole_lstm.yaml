# CartPole without its velocities, which the policy must infer from memory.
env:
  id: CartPole-v1
  wrappers: [{"rl_estimator.envs.tasks:KeepFeatures": {indices: [0, 2]}}]
  num_envs: 4
agent: {algo: dqn, n_step: 5, dueling: true, learning_rate: 2e-3, target_every_updates: 50}
network: {core: lstm, core_size: 32, before_core: [32], hidden: [64]}
exploration: {decay_steps: 10000}
replay: {sequence_length: 16, burn_in: 4}
train: {env_steps: 60000, collect_steps: 128, updates: 16, batch_size: 16}
eval: {every_steps: 5000, episodes: 20, num_envs: 20}
