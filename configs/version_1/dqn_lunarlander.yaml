# Needs the box2d extra.
env: {id: LunarLander-v2, wrappers: ["rl_estimator.envs.suites:WithoutExhaust"]}
# With a crash at its full -100, or a discount of 0.99, the lander learns to hover.
agent: {algo: dqn, dueling: true, discount: 0.995, reward_clip: 30, reward_scale: 0.1}
network: {hidden: [128, 128], layer_norm: false, normalize_observations: false}
exploration: {decay_steps: 10000, final_epsilon: 0.03}
train: {env_steps: 100000, updates: 128}
eval: {every_steps: 5000, episodes: 20, num_envs: 20}
