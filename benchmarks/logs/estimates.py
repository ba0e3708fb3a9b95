"""Holds the intervals of `evaluate --estimate` against true values, for policies from poor to good.

python -m benchmarks.logs.estimates [LOG ...]  # writes benchmarks/results/logs_estimates/LOG.json

No policy has seen the log. They are rules, and the checkpoints of runs in the environment. The estimator is
called as the command calls it, but once for each log, since all policies share its models of that log.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any, Dict, List

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import RESULTS
from benchmarks.logs import tasks
from benchmarks.logs.policies import DISCOUNT, PLAYED, TABLES, Case, columns_of, played_case, table_case
from rl_estimator.envs.rollouts import confidence_interval
from rl_estimator.offline.estimates.estimate import estimator_for
from rl_estimator.offline.log import Log

FORMAT_VERSION = 3
SEEDS, TUNING_SEED = (21, 22), 101  # Each makes a log of its own.
BARE = "_without_probabilities"
LOGS = (*TABLES, "OffersCautious" + BARE, "OffersRule" + BARE, *PLAYED)


def ideal_width(task: Any, log: Log, actions: np.ndarray) -> float:
    """Of the doubly robust interval with the true rewards and probabilities."""
    columns, rows = columns_of(task, log), np.arange(log.steps)
    means = tasks.Offers().conversion(columns)
    if isinstance(task, tasks.OffersHidden):
        means = sum(
            share * task.conversion({**columns, "intent": np.full(log.steps, keen)})
            for keen, share in [(True, 0.3), (False, 0.7)]
        )
    chances = task.logger(columns)[rows, log.actions] if log.probabilities is None else log.probabilities
    ratios = (actions == log.actions) / np.maximum(chances, 1e-3)
    return np.ptp(
        confidence_interval(means[rows, actions] + ratios * (log.rewards - means[rows, log.actions]))
    )


def measure(name: str, seed: int) -> Dict[str, Any]:
    table = name.replace(BARE, "")
    with tempfile.TemporaryDirectory() as folder:
        is_table = table in TABLES
        case: Case = (
            table_case(table, Path(folder), seed, table == name)
            if is_table
            else played_case(name, Path(folder), seed)
        )
    estimator, rows = estimator_for(case.log, DISCOUNT, 0), []
    for label, (actions, true) in case.policies.items():
        found = estimator.value(actions)
        row = {"policy": label, "true": true, "estimate": found.mean(), "interval": found.interval()}
        row.update(
            gain_interval=found.minus(estimator.logged()).interval(), reasons=[x[:40] for x in found.doubts]
        )
        if name.startswith("Offers"):
            row["ideal_width"] = ideal_width(getattr(tasks, table)(), case.log, actions)
        rows.append(row)
        print(name, json.dumps(row), flush=True)
    return {"seed": seed, "logger": case.logger_value, "policies": rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", metavar="LOG", help=" ".join(LOGS))
    parser.add_argument("--tune", action="store_true", help="another seed; writes nothing")
    options = parser.parse_args()
    threadpool_limits(1)
    runs: Dict[str, List[Any]] = {each: [] for each in options.logs or LOGS}
    # Seed by seed, so that a study that is stopped early has every kind of log.
    for number, each in itertools.product([TUNING_SEED] if options.tune else SEEDS, runs):
        runs[each].append(measure(each, number))
        if not options.tune:
            path = RESULTS / "logs_estimates" / f"{each}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, "runs": runs[each]}) + "\n")
