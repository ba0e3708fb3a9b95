# All six parts of Rainbow (Hessel et al., 2018), sized for a small task.
env: {id: CartPole-v1}
agent:
  algo: dqn
  n_step: 5
  dueling: true
  distribution: c51
  atoms: 21
  value_min: 0
  value_max: 100 # A reward of 1 for ever, at discount 0.99.
network: {layer_norm: false}
exploration: {kind: noisy_net}
replay: {prioritized: true}
train: {env_steps: 25000, warmup_steps: 500, updates: 128}
eval: {every_steps: 2500, episodes: 20, num_envs: 20}
