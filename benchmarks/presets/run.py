"""Reruns rows of the score tables: each seed's best and last checkpoints, on 100 fresh episodes.

python -m benchmarks.presets.run dqn_cartpole td3_pendulum  # writes benchmarks/results/scores/ROW.json
python -m benchmarks.presets.run dqn_cartpole --tune --set=agent.n_step=3  # other seeds; writes nothing
"""

import argparse
import functools
import json
import statistics
from typing import Any, Dict, List

from benchmarks.presets.rows import RESULTS, ROWS
from rl_estimator.system.process_setup import set_up_process

set_up_process()

import rl_estimator as rle  # noqa: E402
from benchmarks.row_commands import for_each_row, parse_options  # noqa: E402
from benchmarks.scored_run import FIRST_TUNING_SEED, progress_line, train_and_score  # noqa: E402
from rl_estimator.config.loading import parse_assignments  # noqa: E402

FORMAT_VERSION = 1


def run_row(name: str, options: argparse.Namespace) -> None:
    row = ROWS[name]
    first = FIRST_TUNING_SEED if options.tune else row.first_seed
    runs: List[Dict[str, Any]] = []
    for seed in range(first, first + (options.count or row.seeds)):
        config = rle.load_config(
            row.preset, {**row.overrides, **parse_assignments(options.set), "seed": seed}
        )
        runs.append(train_and_score(config, options.tune, score_last=not options.tune))
        print(progress_line(name, runs[-1]), flush=True)
    print(
        f"{name} {' '.join(options.set)}: median {statistics.median(run['best'] for run in runs):.4g}",
        flush=True,
    )
    if not options.tune:
        settings = rle.load_config(row.preset, row.overrides).model_dump()
        RESULTS.mkdir(parents=True, exist_ok=True)
        result = {"format_version": FORMAT_VERSION, "settings": settings, "runs": runs}
        (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")


def main() -> None:
    options = parse_options(__doc__, ROWS)
    for_each_row(functools.partial(run_row, options=options), options.rows or list(ROWS), options.jobs)


if __name__ == "__main__":
    main()
