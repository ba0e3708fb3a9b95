# Name the token seen two steps ago. For the other cores, add --set=network.core=gru or gtrxl.
env: {id: "rl_estimator.envs.tasks:RepeatToken"}
agent: {algo: dqn, discount: 0.5, n_step: 1, learning_rate: 3e-3}
network: {core: lstm, core_size: 32, before_core: [32], hidden: [32], memory_length: 4}
replay: {sequence_length: 8, burn_in: 2}
train: {env_steps: 10000, updates: 16, batch_size: 16, collect_steps: 128}
eval: {every_steps: 2000, episodes: 10, num_envs: 10}
