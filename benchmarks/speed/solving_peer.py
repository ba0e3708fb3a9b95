"""Trains Stable-Baselines3 or SBX by a recipe of zoo.py, and evaluates it on the episodes that we use.

Runs in the peers' environment: its arguments are a folder, and a job as JSON.
"""

import importlib
import json
import os
import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.speed.zoo import TASKS
from rl_estimator.system.randomness import derive_seed

EPISODES, FEWEST_STEPS = 10, 3000  # As our defaults have it.
MOST_EVALUATING = 0.1  # Of the run's time. Beyond it, an evaluation is passed over.


class Evaluate(BaseCallback):
    def __init__(self, file, task, seed):
        super().__init__()
        self._file, self._every, self._seed = file, task.eval_every_steps, seed
        self._envs = [gymnasium.make(task.env) for _ in range(EPISODES)]
        self._last_at, self._spent, self._started = 0, 0.0, time.time()

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        is_due = self.model.num_timesteps // self._every > self._last_at // self._every
        if is_due and self._spent <= MOST_EVALUATING * (time.time() - self._started):
            self._evaluate()

    def _on_training_end(self):
        self._evaluate()

    def _evaluate(self):
        started, total, episodes, steps = time.time(), 0.0, 0, 0
        while steps < FEWEST_STEPS:
            for reward in self._rewards(episodes):
                total, steps = total + reward, steps + 1
            episodes += EPISODES
        self._last_at, self._spent = self.model.num_timesteps, self._spent + time.time() - started
        line = {"env_steps": self._last_at, "return_mean": total / episodes, "time": time.time()}
        print(json.dumps({"kind": "eval", **line}), file=self._file, flush=True)

    def _rewards(self, first_episode):
        """Of ten episodes side by side. The batch keeps its size, or JAX would compile for each."""
        seeds = (derive_seed(self._seed, "selection episode", first_episode + i) for i in range(EPISODES))
        seen = np.array([env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds)])
        playing, normalizer = set(range(EPISODES)), self.model.get_vec_normalize_env()
        while playing:
            inputs = normalizer.normalize_obs(seen) if normalizer else seen
            actions, _ = self.model.predict(inputs, deterministic=True)
            for i in sorted(playing):
                seen[i], reward, terminated, truncated, _ = self._envs[i].step(actions[i])
                yield float(reward)
                if terminated or truncated:
                    playing.remove(i)


def options_for(side, recipe):
    options = {"policy_kwargs": {}, **recipe.options}
    if recipe.decays:
        options["learning_rate"] = lambda left: left * recipe.options["learning_rate"]
        options["clip_range"] = lambda left: left * 0.2
    if side == "sb3":  # As fast as it goes, with the same algorithm.
        torch.distributions.Distribution.set_default_validate_args(False)
        epsilon = {"eps": 1e-5} if recipe.algo == "ppo" else {}  # Its PPO's default, unless others are given.
        options["policy_kwargs"] = {
            **options["policy_kwargs"],
            "optimizer_kwargs": {"fused": True, **epsilon},
        }
    return options


def main(folder, job):
    task = TASKS[job["task"]]
    recipe = task.recipes[job["recipe"]]
    torch.set_num_threads(1)
    library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[job["side"]])
    env, options = make_vec_env(task.env, recipe.envs, job["seed"]), options_for(job["side"], recipe)
    if recipe.normalizes:
        env = VecNormalize(env, gamma=options.get("gamma", 0.99))
    model = getattr(library, recipe.algo.upper())("MlpPolicy", env, seed=job["seed"], device="cpu", **options)
    os.makedirs(folder)
    with open(os.path.join(folder, "metrics.jsonl"), "w") as file:
        model.learn(recipe.env_steps, callback=Evaluate(file, task, job["seed"]))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
