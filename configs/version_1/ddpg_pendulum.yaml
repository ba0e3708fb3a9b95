env: {id: Pendulum-v1}
# A quicker actor, or one without LayerNorm, sometimes saturates its tanh and stays there.
agent: {algo: ddpg, discount: 0.98, learning_rate: 3e-3, actor_learning_rate: 1e-3, reward_scale: 0.1}
network: {layer_norm: true}
train: {env_steps: 10000, warmup_steps: 500, updates: 64, batch_size: 64}
eval: {every_steps: 1000, episodes: 20, num_envs: 20}
