"""Trains on an environment of your own: a Dict observation, an action mask and a success flag.

    python examples/own_environment.py runs/courier

The command line takes the same class:

    rl-estimator train --model_dir=runs/courier2 --env=examples.own_environment:Courier --env_steps=4000
"""

import sys

import gym
import numpy as np

import rl_estimator as rle

MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class Courier(gym.Env):
    """Walks a square grid to an address. The mask forbids moves off the edge."""

    def __init__(self, size=5):
        self.size = size
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.observation_space = gym.spaces.Dict(
            position=gym.spaces.Box(0, size - 1, (2,)),
            address=gym.spaces.Box(0, size - 1, (2,)),
            action_mask=gym.spaces.MultiBinary(len(MOVES)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # Draw only from self.np_random, and a stopped run resumes exactly.
        cells = self.np_random.choice(self.size**2, 2, replace=False)
        self.position, self.address = np.transpose(np.divmod(cells, self.size))
        return self.observe(), {}

    def step(self, action):
        self.position += MOVES[action]
        arrived = (self.position == self.address).all()
        return self.observe(), 1.0 if arrived else -0.1, arrived, False, {"is_success": arrived}

    def observe(self):
        # Integers for a float Box, and an array that later changes in place, are both fine.
        reached = self.position + MOVES
        on_grid = ((reached >= 0) & (reached < self.size)).all(axis=1)
        return {"position": self.position, "address": self.address, "action_mask": on_grid}


def main(model_dir):
    config = rle.load_config({"env.max_episode_steps": 20, "train.env_steps": 4000})
    run = rle.Experiment(config, model_dir, env_fn=Courier)
    run.train()
    print(f"success rate: {run.evaluate(episodes=50)['success_rate']:.2f}")

    policy, env = run.policy(), Courier()
    observation, _ = env.reset(seed=0)
    state = policy.initial_state()
    route = [env.position.tolist()]
    for _ in range(20):
        action, state = policy.act(observation, state)
        observation, _, arrived, _, _ = env.step(action)
        route.append(env.position.tolist())
        if arrived:
            break
    print(f"route to {env.address.tolist()}: {route}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/courier")
