# Needs the box2d extra.
env: {id: LunarLander-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
# With a crash at its full -100, the lander sometimes learns only to hover.
agent: {algo: dqn, reward_clip: 30}
train: {env_steps: 100000, updates: 128}
eval: {episodes: 20, num_envs: 20}
