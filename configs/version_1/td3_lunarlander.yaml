# Needs the box2d extra.
env: {id: LunarLanderContinuous-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
agent:
  algo: td3
  discount: 0.995
  n_step: 5
  learning_rate: 1.5e-3
  final_learning_rate_fraction: 0.05
  reward_clip: 30 # A crash at its full -100 teaches the lander to hover.
  reward_scale: 0.1
  target_noise: 0.1
network: {layer_norm: true, normalize_observations: false}
exploration: {noise_scale: 0.3, final_noise_scale: 0.1, decay_steps: 60000}
train: {env_steps: 100000, warmup_steps: 5000}
eval: {every_steps: 10000, episodes: 30, num_envs: 30}
