env: {id: CartPole-v1}
# With fewer updates, the pole stays up but the cart drifts off the track on many seeds.
agent: {algo: dqn, dueling: false, n_step: 5, learning_rate: 2e-3, reward_scale: 0.1, target_every_updates: 64}
network: {layer_norm: false}
exploration: {decay_steps: 2500}
train: {env_steps: 25000, warmup_steps: 500, updates: 128}
eval: {every_steps: 2500, episodes: 20, num_envs: 20}
