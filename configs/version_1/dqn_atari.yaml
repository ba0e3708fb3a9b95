# Needs the atari extra and the game's ROM: --set=env.kwargs.game=Breakout. A step is four frames.
# The schedule of Mnih et al. (2015), with Adam, double Q, dueling and 3-step returns. Not tuned.
env: {id: "rl_estimator.envs.suites:atari", kwargs: {game: Pong}, frame_stack: 4, max_episode_steps: 27000}
agent:
  algo: dqn
  dueling: true
  loss: huber
  reward_clip: 1
  learning_rate: 1e-4
  learning_rate_schedule: constant
  adam_epsilon: 1.5e-4
  target_every_updates: 2000
network: {cnn: nature, hidden: []}
exploration: {final_epsilon: 0.01, decay_steps: 250000}
replay: {capacity: 1000000} # 7 GB.
train: {env_steps: 10000000, warmup_steps: 20000, collect_steps: 32, updates: 8, batch_size: 32, log_every_steps: 10000}
eval: {every_steps: 250000, episodes: 5}
checkpoint: {every_steps: 50000}
