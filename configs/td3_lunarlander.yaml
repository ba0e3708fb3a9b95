# Needs the box2d extra.
env: {id: LunarLanderContinuous-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
# With a crash at its full -100, the lander often learns only to hover.
agent: {algo: td3, reward_clip: 30}
train: {env_steps: 100000, warmup_steps: 5000}
eval: {every_steps: 10000, episodes: 30, num_envs: 30}
