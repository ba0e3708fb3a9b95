"""Trains Stable-Baselines3 or SBX, and writes metrics.jsonl lines as `train` does.

Runs in the peers' environment: its arguments are a folder, and a job from work.py as JSON.
"""

import json
import os
import sys
import time

import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.speed import frames


class Metrics(BaseCallback):
    """Logs between rounds, from the first update on."""

    def __init__(self, file, job):
        super().__init__()
        self._file = file
        self._period = job["log_every_steps"]
        self._previous_steps = 0

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        steps, period = self.model.num_timesteps, self._period
        if self.model._n_updates and steps // period > self._previous_steps // period:
            line = {
                "kind": "train",
                "env_steps": steps,
                "updates": self.model._n_updates,
                "time": time.time(),
            }
            print(json.dumps(line), file=self._file, flush=True)
        self._previous_steps = steps


def load_sb3(job, options):
    import stable_baselines3

    # Two switches that make it faster and leave the algorithm as it is.
    torch.distributions.Distribution.set_default_validate_args(False)
    options["policy_kwargs"]["optimizer_kwargs"] = {"fused": True}
    if job["algo"] == "dqn":
        # Its DQN has no switch for this, and would pay for a norm that the other sides do not take.
        torch.nn.utils.clip_grad_norm_ = lambda *args, **kwargs: None
    if job["env"] == "frames":
        options["policy_kwargs"]["net_arch"] = []  # The 512 units are part of its NatureCNN.
    return stable_baselines3


def load_sbx(job, options):
    import sbx

    return sbx


def main(folder, job):
    torch.set_num_threads(1)
    options = dict(job["options"], policy_kwargs={"net_arch": job["hidden"]})
    library = {"sb3": load_sb3, "sbx": load_sbx}[job["side"]](job, options)
    if job["env"] == "frames":
        policy, env = "CnnPolicy", frames.make("gymnasium")
    else:
        policy, env = "MlpPolicy", gymnasium.make(job["env"])
    model = getattr(library, job["algo"].upper())(policy, env, seed=job["seed"], device="cpu", **options)
    os.makedirs(folder)
    with open(os.path.join(folder, "metrics.jsonl"), "w") as file:
        model.learn(job["env_steps"], callback=Metrics(file, job))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
