# POPGym: name the suit of the card four back. Needs the popgym extra.
env: {id: "rl_estimator.envs.suites:popgym", kwargs: {task: RepeatPreviousEasy}}
agent: {algo: dqn, discount: 0.5, n_step: 1, learning_rate: 5e-3}
network: {core: gru, core_size: 32, before_core: [32], hidden: [64]}
replay: {sequence_length: 16, burn_in: 4}
train: {env_steps: 30000, collect_steps: 128, updates: 16, batch_size: 16}
eval: {every_steps: 5000, episodes: 10, num_envs: 10}
