env: {id: CartPole-v1}
# A plainer network than the default, which solves this sooner by the clock.
agent: {algo: dqn, dueling: false, n_step: 5}
network: {layer_norm: false}
# With fewer updates, the pole stays up but the cart drifts off the track on many seeds.
train: {env_steps: 25000, warmup_steps: 500, updates: 128}
eval: {every_steps: 2500, episodes: 20, num_envs: 20}
