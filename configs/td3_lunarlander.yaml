# Needs the box2d extra.
env: {id: LunarLanderContinuous-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
agent: {algo: td3, reward_scale: 0.1}
network: {hidden: [128, 128]}
train: {env_steps: 100000, warmup_steps: 2000, updates: 16}
eval: {every_steps: 10000, episodes: 20, num_envs: 20}
