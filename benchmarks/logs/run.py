"""Trains on logs with the defaults, and scores the last checkpoint in the true environment.

python -m benchmarks.logs.run [TASK ...]  # writes benchmarks/results/logs/TASK.json
python -m benchmarks.logs.run pendulum --tune --set=agent.algo=iql  # another seed and other episodes
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any, Dict

import rl_estimator as rle
from benchmarks import RESULTS, ROOT
from benchmarks.logs.making import LOGGING_SEED, TASKS, log_of
from benchmarks.scored_run import FIRST_TUNING_SEED, TUNING_EPISODES_SEED
from benchmarks.suite.tasks import EPISODES, EPISODES_SEED, SEEDS
from rl_estimator.config.loading import parse_assignments
from rl_estimator.envs.applied import base_stock
from rl_estimator.offline.log_files import read_log

FORMAT_VERSION = 1
LOGS = ROOT / "runs" / "logs"


def settings_for(name: str, folder: Path, logging_seed: int = LOGGING_SEED) -> Dict[str, Any]:
    """The environment gives only the spaces. No checkpoint is chosen in it."""
    return {"env": TASKS[name].env, "data": log_of(name, folder, logging_seed), "eval.every_steps": 0}


def run_seed(name: str, settings: Dict[str, Any], seed: int, tune: bool) -> Dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = rle.Experiment({**settings, "seed": seed}, folder)
        run.train()
        seconds = round(time.process_time() - started, 1)
        episodes, episodes_seed = (EPISODES // 4, TUNING_EPISODES_SEED) if tune else (EPISODES, EPISODES_SEED)
        rule = base_stock if TASKS[name].half_trained_at is None else None
        scores = run.evaluate(episodes, seed=episodes_seed, baseline=rule)
    result = {
        "seed": seed,
        "algo": run.config.agent.algo,
        "return": scores["return_mean"],
        "cpu_seconds": seconds,
    }
    result.update({"rule": scores["baseline_return_mean"]} if rule else {})
    print(name, result, flush=True)
    return result


def score_task(name: str, settings: Dict[str, Any]) -> None:
    config, seeds = rle.load_config(settings), range(1, SEEDS + 1)
    result = {
        "format_version": FORMAT_VERSION,
        "logged": read_log(config.data.files, config).returns().mean(),
        "runs": [run_seed(name, settings, seed, False) for seed in seeds],
    }
    if TASKS[name].random_share:
        result["cloning"] = [run_seed(name, {**settings, "agent.algo": "bc"}, seed, False) for seed in seeds]
    (RESULTS / "logs").mkdir(exist_ok=True)
    (RESULTS / "logs" / f"{name}.json").write_text(json.dumps(result) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=" ".join(TASKS))
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="with --tune")
    parser.add_argument("--logs", type=Path, default=LOGS, help="where the logs are kept")
    options = parser.parse_args()
    for name in options.tasks or TASKS:
        settings = settings_for(name, options.logs)
        if options.tune:
            run_seed(name, {**settings, **parse_assignments(options.set)}, FIRST_TUNING_SEED, True)
        else:
            score_task(name, settings)


if __name__ == "__main__":
    main()
