"""How much of its gain over the logger a policy keeps when a fifth of the weightiest column is missing.

python -m benchmarks.logs.gaps  # writes benchmarks/results/logs_gaps.json

The cells are missing at random, in the log and again when the policy acts. All settings are the defaults.
The values on the same logs without gaps are those of deciding.py.
"""

import csv
import json
import tempfile
from pathlib import Path
from typing import Any, Dict

import numpy as np

import rl_estimator as rle
from benchmarks import RESULTS
from benchmarks.logs import tasks
from benchmarks.logs.deciding import SEEDS

FORMAT_VERSION = 2
TASKS, CUSTOMERS = ("Offers", "OffersUniform"), 50_000
COLUMN, SHARE = "spend", 0.2


def empty_cells(path: Path, share: float, seed: int) -> None:
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    for row in np.flatnonzero(np.random.default_rng([seed, 1]).random(len(rows)) < share):
        rows[row][header.index(COLUMN)] = ""
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def trained_value(task: Any, share: float, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        tasks.write_log(task, CUSTOMERS, seed, path)
        empty_cells(path, share, seed)
        run = rle.Experiment(
            {"seed": seed, "data": tasks.data_settings(task)}, Path(folder, "run"), data=path
        )
        run.train()
        policy = run.policy()

    def act(x: Dict[str, np.ndarray]) -> np.ndarray:
        seen = {**x, **{name: np.array(labels)[x[name]] for name, labels in task.categories.items()}}
        seen[COLUMN] = np.where(_is_missing(x, share), np.nan, x[COLUMN])
        return np.searchsorted(task.actions, policy.act(seen)[0])

    return tasks.true_value(task, act)


def best_value(task: Any, share: float) -> float:
    """Of the policy that knows the true model, and averages it over the values that a gap may hide."""
    hidden = np.quantile(
        task.start(100_000, np.random.default_rng(0))[COLUMN], np.linspace(0.005, 0.995, 100)
    )

    def act(x: Dict[str, np.ndarray]) -> np.ndarray:
        blind = sum(task.conversion({**x, COLUMN: np.full_like(x[COLUMN], value)}) for value in hidden)
        return np.where(_is_missing(x, share), np.argmax(blind, 1), task.conversion(x).argmax(1))

    return tasks.true_value(task, act)


def _is_missing(x: Dict[str, np.ndarray], share: float) -> np.ndarray:
    return np.random.default_rng(0).random(len(x[COLUMN])) < share


def main() -> None:
    results = {}
    for name in TASKS:
        task = getattr(tasks, name)()
        results[name] = {
            "logger": tasks.true_value(task),
            "best": [best_value(task, 0), best_value(task, SHARE)],
            "with_gaps": [trained_value(task, SHARE, seed) for seed in SEEDS],
        }
        print(name, results[name], flush=True)
    result = {"format_version": FORMAT_VERSION, "tasks": results}
    (RESULTS / "logs_gaps.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
