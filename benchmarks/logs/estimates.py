"""Sets `evaluate --estimate` beside the true value, for policies from poor to good.

python -m benchmarks.logs.estimates [TASK ...]  # writes benchmarks/results/logs_estimates/TASK.json

The policies are the checkpoints of runs in the environment, which never saw the log, clones of base-stock
rules, and some that are trained on the log. A true value is the mean discounted return of 200 episodes.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, Tuple

import numpy as np

import rl_estimator as rle
from benchmarks import RESULTS
from benchmarks.logs.making import TASKS
from benchmarks.logs.run import settings_for

FORMAT_VERSION = 2
SEEDS, TUNING_SEED = (21, 22, 23), 101  # Each makes a log of its own, and the policies.
DISCOUNT = 0.99
# For each log: the steps of the run in the environment, and those between the checkpoints that are taken.
ONLINE = {"inventory_1_noisy": (12_000, 3000), "cartpole": (6000, 600), "inventory_5_noisy": (0, 1)}
DAYS_OF_COVER = {"inventory_1_noisy": [3, 3.6, 5, 7, 9, 11, 13, 15, 18, 21]}
ON_THE_LOG = {"inventory_5_noisy": ["bc", "iql", "td3"]}


def clone_of_rule(log: Path, days_of_cover: float, folder: Path) -> Dict[str, Any]:
    """Settings that train on the log's states, with the rule's actions."""
    table = np.genfromtxt(log, delimiter=",", names=True)
    stock = sum(table[f"observation_{index}"] for index in range(3))
    table["action_0"] = np.clip(np.rint((days_of_cover * table["observation_3"] - stock) / 4), 0, 9)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{days_of_cover}.csv"
    np.savetxt(path, table, "%g", ",", header=",".join(table.dtype.names), comments="")
    return {"agent.algo": "bc", "data.files": [path], "data.updates": 5000}


def policies(name: str, folder: Path, seed: int) -> Iterator[Tuple[str, rle.Experiment, Any]]:
    (total, every), common = ONLINE[name], {"seed": seed, "agent.discount": DISCOUNT, "eval.every_steps": 0}
    if total:
        saving = {"checkpoint.every_steps": every, "checkpoint.keep": 100, "checkpoint.save_replay": False}
        settings = {"env": TASKS[name].env, "train.env_steps": total, **common, **saving}
        run = rle.Experiment(settings, folder / "online")
        run.train()
        yield from ((f"online, step {step:,}", run, step) for step in range(every, total + 1, every))
    on_log = settings_for(name, folder, seed)
    others = {f"{algo} on the log": {"agent.algo": algo} for algo in ON_THE_LOG.get(name, [])}
    for days in DAYS_OF_COVER.get(name, []):
        others[f"{days} days of cover"] = clone_of_rule(on_log["data"]["files"][0], days, folder)
    for label, settings in others.items():
        run = rle.Experiment(rle.load_config(on_log, {**common, **settings}), folder / label)
        run.train()
        yield label, run, "latest"


def measure(name: str, seed: int) -> Dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        data, rows = settings_for(name, Path(folder), seed)["data"], []
        paths = data.pop("files")
        for label, run, step in policies(name, Path(folder), seed):
            found = run.evaluate(checkpoint=step, data=paths, overrides={"data": data}, estimate=True)
            rows.append(
                {
                    "policy": label,
                    "true": run.evaluate(200, step)["discounted_return"],
                    "estimate": found["estimated_return"],
                    "interval": found["estimated_return_ci95"],
                    "outside_share": found["outside_share"],
                    "is_flagged": bool(found["warnings"]),
                }
            )
            print(name, json.dumps(rows[-1]), flush=True)
    return {"seed": seed, "logged": found["logged_return"], "policies": rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=" ".join(ONLINE))
    parser.add_argument("--tune", action="store_true", help="another seed; writes nothing")
    options = parser.parse_args()
    for task in options.tasks or ONLINE:
        runs = [measure(task, seed) for seed in ([TUNING_SEED] if options.tune else SEEDS)]
        if not options.tune:
            path = RESULTS / "logs_estimates" / f"{task}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, "runs": runs}) + "\n")
