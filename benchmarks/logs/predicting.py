"""Times `predict` on CSV tables of growing length, each in a new process, with that process's peak memory.

python -m benchmarks.logs.predicting  # writes benchmarks/results/logs_predicting.json

A table has eight observed numbers, a region, and interleaved episodes of ten days.
"""

import json
import resource
import tempfile
import time
from pathlib import Path
from typing import Any, Dict

import rl_estimator as rle
from benchmarks import RESULTS
from benchmarks.logs.loading import OBSERVED, in_new_process

FORMAT_VERSION = 1
POLICIES = {"No memory": {"network.history": 0}, "GRU": {"network.core": "gru"}}
ROWS = (100_000, 1_000_000, 10_000_000)


def write_table(path: Path, rows: int) -> None:
    import duckdb

    numbers = ", ".join(f"round(random(), 4) AS {name}" for name in [*OBSERVED, "reward"])
    known = f"i % {rows // 10} AS episode, i // {rows // 10} AS day, chr((97 + i % 7)::INT) AS region"
    with duckdb.connect(config={"threads": 1}) as database:
        table = database.sql(f"SELECT {known}, hash(i) % 4 AS action, {numbers} FROM range({rows}) t(i)")
        table.write_csv(str(path), header=True)


def export(folder: Path, name: str) -> None:
    data = {"files": [folder / "log.csv"], "observation": [*OBSERVED, "region"], "action": "action"}
    data.update(time="day", last_row="cut", updates=10)
    run = rle.Experiment({"data": data, "agent.algo": "cql", **POLICIES[name]}, folder / f"run {name}")
    run.train()
    run.export(folder / name)


def score(folder: Path, name: str) -> Dict[str, Any]:
    policy = rle.load_policy(folder / name)
    started = time.process_time()
    rows = rle.predict(policy, folder / "log.csv", folder / "out.csv")["rows"]
    return {
        "policy": name,
        "rows": rows,
        "cpu_seconds": round(time.process_time() - started, 1),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def main() -> None:
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_new_process(write_table, folder / "log.csv", 1000)
        for name in POLICIES:
            in_new_process(export, folder, name)
        for count in ROWS:
            in_new_process(write_table, folder / "log.csv", count)
            for name in POLICIES:
                runs.append(in_new_process(score, folder, name))
                print(runs[-1], flush=True)
    result = {"format_version": FORMAT_VERSION, "runs": runs}
    (RESULTS / "logs_predicting.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
