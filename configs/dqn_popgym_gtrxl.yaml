# POPGym: name the suit of the card 32 back. Needs the popgym extra.
env: {id: "rl_estimator.envs.suites:popgym", kwargs: {task: RepeatPreviousMedium}, num_envs: 4}
# No action changes what comes next, so nothing is gained by looking ahead.
agent: {algo: dqn, discount: 0, n_step: 1}
network: {core: gtrxl, core_size: 32, before_core: [32], hidden: [32], memory_length: 32, gate_bias: 0}
exploration: {final_epsilon: 0.5}
replay: {sequence_length: 32, burn_in: 32}
train: {env_steps: 60000, collect_steps: 256, updates: 32, batch_size: 8}
eval: {every_steps: 5000, episodes: 10, num_envs: 10}
