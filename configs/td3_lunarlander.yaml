# Needs the box2d extra.
env: {id: LunarLanderContinuous-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
agent:
  algo: td3
  n_step: 5
  reward_clip: 40 # A crash at its full -100 teaches the lander to hover.
  reward_scale: 0.1
  target_noise: 0.1
  final_learning_rate_fraction: 0.05
network: {hidden: [128, 128], normalize_observations: false}
exploration: {final_noise_scale: 0.05, decay_steps: 60000}
train: {env_steps: 100000, warmup_steps: 5000, updates: 16}
eval: {every_steps: 10000, episodes: 20, num_envs: 20}
