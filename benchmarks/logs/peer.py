"""Trains d3rlpy on the episode files that run.py wrote, and scores it on the same episodes.

.venv-d3rlpy/bin/python -m benchmarks.logs.peer [--logs=FOLDER] [TASK ...]  # writes results/logs_peer/

Each of its algorithms that fits runs the first seed, and the better one runs the others too.
"""

import argparse
import json
import time
from pathlib import Path

import d3rlpy
import gym
import numpy as np
import torch
from d3rlpy import algos, preprocessing

from benchmarks import RESULTS, ROOT
from rl_estimator.system.randomness import derive_seed

FORMAT_VERSION = 1
UPDATES, EPISODES, SEEDS = 20_000, 100, 3
ENVIRONMENTS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1", "hopper": "Hopper-v4"}


def dataset_of(path):
    with np.load(path) as file:
        arrays = dict(file)
    ends = arrays["episode_lengths"].cumsum()
    observations = np.delete(arrays["observation"], ends + np.arange(len(ends)), axis=0)
    terminals, timeouts = np.zeros((2, ends[-1]), np.float32)
    terminals[ends - 1], timeouts[ends - 1] = arrays["terminated"], ~arrays["terminated"]
    rewards = arrays["reward"].astype(np.float32)
    return d3rlpy.dataset.MDPDataset(
        observations.astype(np.float32), arrays["action"], rewards, terminals, timeouts
    )


def configs_for(space):
    """Its defaults and its scalers. CQL's defaults are for Atari, so it gets rates that suit a short run."""
    scaled = {"observation_scaler": preprocessing.StandardObservationScaler()}
    if not space.shape:
        rates = {"learning_rate": 1e-3, "target_update_interval": 100, "batch_size": 128}
        return {"DiscreteCQL": algos.DiscreteCQLConfig(**scaled, **rates)}
    scaled["action_scaler"] = preprocessing.MinMaxActionScaler(space.low, space.high)
    by_returns = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    return {
        "IQL": algos.IQLConfig(**scaled, reward_scaler=by_returns),
        "TD3+BC": algos.TD3PlusBCConfig(**scaled),
    }


def mean_return(env, model):
    total = 0.0
    for number in range(EPISODES):
        observation, is_over = env.reset(seed=derive_seed(0, "evaluation episode", number))[0], False
        while not is_over:
            action = model.predict(observation[None].astype(np.float32))[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


def run_seed(env, path, algorithm, seed):
    d3rlpy.seed(seed)
    started, model = time.process_time(), configs_for(env.action_space)[algorithm].create(device="cpu")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    model.fit(dataset_of(path), n_steps=UPDATES, n_steps_per_epoch=UPDATES, **quiet)
    seconds = round(time.process_time() - started, 1)
    run = {"seed": seed, "return": mean_return(env, model), "cpu_seconds": seconds}
    print(path.stem, algorithm, run, flush=True)
    return run


def score_task(name, folder):
    env, path = gym.make(ENVIRONMENTS[name]), folder / f"{name}.npz"
    runs = {algorithm: [run_seed(env, path, algorithm, 1)] for algorithm in configs_for(env.action_space)}
    chosen = max(runs, key=lambda algorithm: runs[algorithm][0]["return"])
    runs[chosen] += [run_seed(env, path, chosen, seed) for seed in range(2, SEEDS + 1)]
    result = {"format_version": FORMAT_VERSION, "version": d3rlpy.__version__, "runs": runs}
    (RESULTS / "logs_peer").mkdir(exist_ok=True)
    (RESULTS / "logs_peer" / f"{name}.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=" ".join(ENVIRONMENTS))
    parser.add_argument("--logs", type=Path, default=ROOT / "runs" / "logs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    for task in options.tasks or ENVIRONMENTS:
        score_task(task, options.logs)
