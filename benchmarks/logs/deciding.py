"""Trains on the tables of tasks.py with the defaults, and sets the policy's true value beside linear models'.

python -m benchmarks.logs.deciding [TASK ...]  # writes benchmarks/results/logs_deciding/TASK.json
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any, Dict

import numpy as np

import rl_estimator as rle
from benchmarks import RESULTS
from benchmarks.logs import linear, tasks
from benchmarks.logs.policies import DISCOUNT, TABLES, Act, table_settings, table_value
from rl_estimator.offline.log_files import read_log

FORMAT_VERSION = 1
SEEDS, TUNING_SEED = (4, 5, 6), 101  # Each makes a log of its own.
_OF_THE_ESTIMATE = ("estimated_gain", "estimated_gain_ci95", "gain_over_constant", "gain_over_constant_ci95")


def acting(task: Any, policy: rle.Policy) -> Act:
    def act(x: Dict[str, np.ndarray]) -> np.ndarray:
        inputs = {f"observation_{name}": x[name].astype(np.int32) for name in task.categories}
        inputs["observation"] = np.column_stack([x[name] for name in task.continuous]).astype(np.float32)
        actions = policy.predict_encoded(inputs, ["action"])["action"]
        return np.searchsorted(task.actions, actions.astype(str))

    return act


def measure(name: str, seed: int) -> Dict[str, Any]:
    task = getattr(tasks, name)()
    with tempfile.TemporaryDirectory() as folder:
        data, started = table_settings(name, Path(folder), seed), time.process_time()
        run = rle.Experiment({"data": data, "seed": seed}, Path(folder) / "run")
        result = run.train()
        seconds, policy = time.process_time() - started, run.policy()
        log = read_log(data["files"], run.config)
    peer = linear.logistic_regressions if task.steps == 1 else linear.fitted_q_iteration
    found = {
        "seed": seed,
        "algo": run.config.agent.algo,
        "hidden": run.config.network.hidden,
        "value": tasks.true_value(task, acting(task, policy), DISCOUNT),
        "linear": tasks.true_value(task, peer(task, log), DISCOUNT),
        "cpu_seconds": round(seconds, 1),
        **{key: result[key] for key in _OF_THE_ESTIMATE},
    }
    print(name, json.dumps(found), flush=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=" ".join(TABLES))
    parser.add_argument("--tune", action="store_true", help="another seed; writes nothing")
    options = parser.parse_args()
    for each in options.tasks or TABLES:
        runs = [measure(each, seed) for seed in ([TUNING_SEED] if options.tune else SEEDS)]
        if not options.tune:
            path = RESULTS / "logs_deciding" / f"{each}.json"
            path.parent.mkdir(exist_ok=True)
            stored = {"format_version": FORMAT_VERSION, "logger": table_value(each), "runs": runs}
            path.write_text(json.dumps(stored) + "\n")
