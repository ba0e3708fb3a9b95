env: {id: Pendulum-v1}
# Without LayerNorm this builds, compiles and learns sooner than ddpg_pendulum.
agent: {algo: ddpg}
network: {layer_norm: false}
train: {env_steps: 10000, warmup_steps: 500, updates: 64, batch_size: 64}
eval: {every_steps: 1000, episodes: 20, num_envs: 20}
