# Twenty states in a row, with the large reward at the far end: random steps almost never get there.
env: {id: "rl_estimator.envs.tasks:Chain", kwargs: {states: 20}}
agent: {algo: dqn, dueling: false, discount: 0.95}
network: {hidden: [16, 16]}
exploration: {kind: parameter_noise}
train: {env_steps: 10000, warmup_steps: 145, collect_steps: 58, updates: 8, batch_size: 32}
eval: {every_steps: 1000, episodes: 1}
