"""Scores Stable-Baselines3 on tasks of the suite: its defaults, with VecNormalize, on the same episodes.

.venv-peers/bin/python -m benchmarks.suite.peer [TASK ...]  # writes benchmarks/results/suite_peer/TASK.json

Every algorithm that takes the task's actions runs the first seed, and the best of them runs the others too.
"""

import copy
import json
import sys
import time
import types

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks import RESULTS

# The peer needs gymnasium's classes under our tasks, and its environment lacks what the real factory imports.
sys.modules["rl_estimator.envs.registries"] = types.SimpleNamespace(import_gym=lambda: gymnasium)

from benchmarks.suite.tasks import EPISODES, EPISODES_SEED, PEER_ALGORITHMS, SEEDS, TASKS  # noqa: E402
from rl_estimator.envs import applied, tasks  # noqa: E402
from rl_estimator.system.randomness import derive_seed  # noqa: E402

FORMAT_VERSION = 1
EVAL_EVERY_STEPS, EVAL_EPISODES = 5000, 20


def make_env(task):
    module, _, name = task.env["id"].rpartition(":")
    return getattr(applied, name)(**task.env.get("kwargs", {})) if module else gymnasium.make(name)


def mean_return(task, policy, normalizer, seeds):
    """In the plain task's units."""
    env, total = make_env(task), 0.0
    for seed in seeds:
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            action, _ = policy.predict(normalizer.normalize_obs(observation), deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
    return total / len(seeds)


class KeepBest(BaseCallback):
    """Chooses a checkpoint as our runs do, on episodes other than the scored ones."""

    def __init__(self, task, seed):
        super().__init__()
        self._task = task
        self._seeds = [derive_seed(seed, "choice", number) for number in range(EVAL_EPISODES)]
        self.score = -np.inf

    def _on_step(self):
        if self.num_timesteps % EVAL_EVERY_STEPS == 0:
            self._evaluate()
        return True

    def _on_training_end(self):
        self._evaluate()

    def _evaluate(self):
        score = mean_return(self._task, self.model.policy, self.training_env, self._seeds)
        if score >= self.score:
            self.score = score
            self.weights = copy.deepcopy(self.model.policy.state_dict())
            self.statistics = copy.deepcopy(self.training_env.obs_rms)


def run_seed(task, algorithm, seed):
    env = tasks.OtherUnits(make_env(task), task.times, task.plus)
    parts = getattr(env.observation_space, "spaces", None)
    boxes = parts and [key for key, space in parts.items() if isinstance(space, gymnasium.spaces.Box)]
    normalizer = VecNormalize(DummyVecEnv([lambda: env]), norm_obs_keys=boxes)
    policy = "MultiInputPolicy" if parts else "MlpPolicy"
    model = getattr(stable_baselines3, algorithm)(policy, normalizer, seed=seed, device="cpu")
    best, started = KeepBest(task, seed), time.process_time()
    model.learn(task.env_steps, callback=best)
    seconds = round(time.process_time() - started, 1)
    model.policy.load_state_dict(best.weights)
    normalizer.obs_rms = best.statistics
    seeds = [derive_seed(EPISODES_SEED, "evaluation episode", number) for number in range(EPISODES)]
    run = {"seed": seed, "best": mean_return(task, model.policy, normalizer, seeds), "cpu_seconds": seconds}
    print(algorithm, run, flush=True)
    return run


def score_task(name):
    task = TASKS[name]
    runs = {algorithm: [run_seed(task, algorithm, 1)] for algorithm in PEER_ALGORITHMS[name]}
    chosen = max(runs, key=lambda algorithm: runs[algorithm][0]["best"])
    runs[chosen] += [run_seed(task, chosen, seed) for seed in range(2, SEEDS + 1)]
    result = {"format_version": FORMAT_VERSION, "version": stable_baselines3.__version__, "runs": runs}
    folder = RESULTS / "suite_peer"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PEER_ALGORITHMS):
        sys.exit(f"Choose tasks from {', '.join(PEER_ALGORITHMS)}.")
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    for task_name in sys.argv[1:] or PEER_ALGORITHMS:
        score_task(task_name)
