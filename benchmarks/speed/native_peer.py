"""Trains RLtools, and writes metrics.jsonl lines as `train` does. It needs a C++ compiler.

Runs in its own environment: its arguments are a folder, and a job from work.py as JSON.
With an empty name for the folder, it only compiles.
"""

import json
import os
import sys
import time

import gymnasium
import numpy as np
import rltools


class UnitActions:
    """RLtools wants actions in [-1, 1]. gymnasium's wrappers would add more to each step than this does."""

    def __init__(self, name, seed):
        self._env = gymnasium.make(name, disable_env_checker=True)
        self._env.reset(seed=seed)
        self._scale = self._env.action_space.high
        self.action_space = gymnasium.spaces.Box(-1, 1, self._scale.shape)
        self.observation_space, self.spec = self._env.observation_space, self._env.spec
        self.reset = self._env.reset

    def step(self, action):
        return self._env.step(np.multiply(action, self._scale))


def main(folder, job):
    module = getattr(rltools, job["algo"].upper())(
        lambda: UnitActions(job["env"], job["seed"]),
        enable_evaluation=False,
        force_recompile=not folder,
        interface_name="rl_estimator_benchmark",
        **job["options"],
    )
    if not folder:
        return
    state, steps, period = module.State(job["seed"]), 0, job["log_every_steps"]
    os.makedirs(folder)
    with open(os.path.join(folder, "metrics.jsonl"), "w") as file:
        while True:
            for _ in range(period):
                state.step()
            steps += period
            updates = max(0, steps - job["options"]["N_WARMUP_STEPS"])
            line = {"kind": "train", "env_steps": steps, "updates": updates, "time": time.time()}
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
