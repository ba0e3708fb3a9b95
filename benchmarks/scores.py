"""Reruns rows of the score tables: each seed's best and last checkpoints, on 100 fresh episodes.

python benchmarks/scores.py dqn_cartpole td3_pendulum  # writes benchmarks/results/scores/ROW.json
python benchmarks/scores.py dqn_cartpole --tune --set=agent.n_step=3  # other seeds; writes nothing
python benchmarks/scores.py --table  # prints the tables and draws the curves
"""

import argparse
import contextlib
import io
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List

from scores_rows import RESULTS, ROWS, Row

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import rl_estimator as rle  # noqa: E402
from rl_estimator.config.loading import parse_assignments  # noqa: E402

FORMAT_VERSION = 1
FIRST_TUNING_SEED = 101
EPISODES_SEED, TUNING_EPISODES_SEED = 0, 1


def run_seed(row: Row, seed: int, overrides: Dict[str, Any], tune: bool) -> Dict[str, Any]:
    config = rle.load_config(row.preset, {**row.overrides, **overrides, "seed": seed})
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        run = rle.Experiment(config, folder)
        started, started_cpu = time.perf_counter(), time.process_time()
        trained = run.train()
        result = {
            "seed": seed,
            "env_steps": trained["env_steps"],
            "wall_seconds": round(time.perf_counter() - started, 1),
            "cpu_seconds": round(time.process_time() - started_cpu, 1),
            "best_at": trained["best"]["env_steps"],
        }
        episodes_seed = TUNING_EPISODES_SEED if tune else EPISODES_SEED
        best = run.evaluate(100, "best", episodes_seed)
        best_is_last = best["env_steps"] == trained["env_steps"]
        last = best if best_is_last or tune else run.evaluate(100, "latest", episodes_seed)
        lines = [json.loads(line) for line in (run.model_dir / "metrics.jsonl").read_text().splitlines()]
    curve = [[line["env_steps"], round(line["return_mean"], 3)] for line in lines if line["kind"] == "eval"]
    highest = max((line.get("return_mean", float("-inf")) for line in lines if line["kind"] == "train"))
    scores = {"best": best["return_mean"], "last": curve[-1][1] if tune else last["return_mean"]}
    return {**result, **scores, "highest_in_training": highest, "curve": curve}


def run_row(name: str, options: argparse.Namespace) -> None:
    row = ROWS[name]
    first = FIRST_TUNING_SEED if options.tune else row.first_seed
    runs: List[Dict[str, Any]] = []
    for seed in range(first, first + (options.count or row.seeds)):
        runs.append(run_seed(row, seed, parse_assignments(options.set), options.tune))
        run = runs[-1]
        curve = " ".join(f"{score:.3g}" for _, score in run["curve"])
        scores = f"best {run['best']:.4g}, last {run['last']:.4g}"
        print(f"{name} seed {seed}: {scores}, {run['cpu_seconds']} s | {curve}", flush=True)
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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--tune", action="store_true", help="use the tuning seeds and episodes, and write nothing"
    )
    parser.add_argument("--set", action="append", default=[], help="with --tune: section.key=VALUE")
    parser.add_argument("--count", type=int, help="with --tune: how many seeds")
    parser.add_argument("--table", action="store_true", help="print the tables and draw the learning curves")
    options = parser.parse_args()
    if (options.set or options.count) and not options.tune:
        parser.error("--set and --count go with --tune; a result file is always of the preset as it stands")
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"{name} is not a row; choose from {', '.join(ROWS)}")
    for name in options.rows:
        run_row(name, options)
    if options.table:
        from scores_tables import draw_curves, tables

        print(*tables().values(), sep="\n\n")
        draw_curves()


if __name__ == "__main__":
    main()
