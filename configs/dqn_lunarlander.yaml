# Needs the box2d extra.
env: {id: LunarLander-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
agent: {algo: dqn}
train: {env_steps: 100000, updates: 128}
eval: {episodes: 20, num_envs: 20}
