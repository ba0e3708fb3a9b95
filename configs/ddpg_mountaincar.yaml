env: {id: MountainCarContinuous-v0}
agent: {algo: ddpg, n_step: 3}  # With one-step returns, the policy loses the far goal in mid-run.
train: {env_steps: 50000, updates: 16, batch_size: 64}
