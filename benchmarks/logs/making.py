"""The logs that run.py learns from. They are made anew from fixed seeds, and kept in a folder."""

import csv
import tempfile
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional

import numpy as np

import rl_estimator as rle
from rl_estimator.envs.applied import Inventory, base_stock

STEPS = 30_000
LOGGING_SEED = 7


class LogTask(NamedTuple):
    env: Dict[str, Any]
    random_share: float = 0  # Of the base-stock rule's actions.
    half_trained_at: Optional[float] = None  # Or else the return at which the logging agent stops learning.
    budget: int = 0
    noise: float = 0  # That agent's chance of a random action, or the deviation of its noise.


def _inventory(random_share: float, **arguments: Any) -> LogTask:
    return LogTask({"id": "rl_estimator.envs.applied:Inventory", "kwargs": arguments}, random_share)


TASKS = {
    "inventory_1_noisy": _inventory(0.5, products=1),
    "inventory_1_clean": _inventory(0, products=1),
    "inventory_5_noisy": _inventory(0.5, products=5, continuous=True),
    "inventory_5_clean": _inventory(0, products=5, continuous=True),
    "cartpole": LogTask({"id": "CartPole-v1"}, 0, 150, 25_000, 0.2),
    "pendulum": LogTask({"id": "Pendulum-v1"}, 0, -800, 15_000, 0.3),
    "hopper": LogTask({"id": "Hopper-v4"}, 0, 700, 50_000, 0.2),
}


def log_of(name: str, folder: Path, seed: int = LOGGING_SEED) -> Dict[str, Any]:
    """The settings that read this task's log, which is written if it is not there."""
    task = TASKS[name]
    path = folder / (f"{name}.csv" if task.half_trained_at is None else f"{name}.npz")
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (_write_table if task.half_trained_at is None else _write_episodes)(task, path, seed)
    if path.suffix == ".npz":
        return {"files": [path]}
    with path.open() as file:
        header = next(csv.reader(file))
    columns = {key: [name for name in header if name.startswith(key)] for key in ("observation", "action")}
    return {"files": [path], **columns, "last_row": "cut"}


def _write_table(task: LogTask, path: Path, seed: int) -> None:
    env, random, rows = Inventory(**task.env["kwargs"]), np.random.default_rng(seed), []
    env.action_space.seed(seed)
    for episode in range(STEPS // 60):
        observation = env.reset(seed=int(random.integers(2**31)))[0]
        for day in range(61):
            seen = np.hstack([np.ravel(observation[key]) for key in env.observation_space.spaces])
            action = (
                env.action_space.sample() if random.random() < task.random_share else base_stock(observation)
            )
            observation, reward = env.step(action)[:2] if day < 60 else (None, 0)
            rows.append([episode, reward, *seen, *action])
    names = [
        f"{key}_{index}" for key, x in (("observation", seen), ("action", action)) for index in range(len(x))
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["episode", "reward", *names], *rows])


def _write_episodes(task: LogTask, path: Path, seed: int) -> None:
    from rl_estimator.envs.registries import import_gym

    stopping = {"train.stop_at_return": task.half_trained_at, "eval.every_steps": task.budget // 50}
    settings = {"env": task.env, "seed": seed, "train.env_steps": task.budget, "eval.episodes": 5}
    with tempfile.TemporaryDirectory() as folder:
        run = rle.Experiment({**settings, **stopping}, folder)
        run.train()
        policy = run.policy()
    env, random = import_gym().make(task.env["id"]), np.random.default_rng(seed)
    arrays: Dict[str, Any] = {
        key: [] for key in ("observation", "action", "reward", "episode_lengths", "terminated")
    }
    while len(arrays["reward"]) < STEPS:
        arrays["observation"].append(env.reset(seed=int(random.integers(2**31)))[0])
        steps_before, terminated, truncated = len(arrays["reward"]), False, False
        while not (terminated or truncated):
            action = _noisy(policy.act(arrays["observation"][-1])[0], env.action_space, task.noise, random)
            observation, reward, terminated, truncated, _ = env.step(action)
            for key, value in (("observation", observation), ("action", action), ("reward", reward)):
                arrays[key].append(value)
        arrays["episode_lengths"].append(len(arrays["reward"]) - steps_before)
        arrays["terminated"].append(terminated)
    np.savez(path, format_version=2, **arrays)


def _noisy(action: Any, space: Any, noise: float, random: np.random.Generator) -> Any:
    if not space.shape:
        return int(random.integers(space.n)) if random.random() < noise else action
    noisy = action + noise * space.high * random.standard_normal(space.shape)
    return np.clip(noisy, space.low, space.high).astype(np.float32)
