"""Times the reading of a large CSV table, and sets the process's peak memory beside the arrays' size.

python -m benchmarks.logs.loading  # writes benchmarks/results/logs_loading.json

A table has 1,000 interleaved episodes, a time, eight observed numbers, an action and a reward.
"""

import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict

from benchmarks import RESULTS

FORMAT_VERSION = 1
ROWS = (1_000_000, 10_000_000)
OBSERVED = [f"x{index}" for index in range(8)]


def write_table(path: Path, rows: int) -> None:
    import duckdb

    numbers = ", ".join(f"round(random(), 4) AS {name}" for name in [*OBSERVED, "reward"])
    table = (
        f"SELECT i % 1000 AS episode, i // 1000 AS day, i % 7 AS action, {numbers} FROM range({rows}) t(i)"
    )
    with duckdb.connect(config={"threads": 1}) as database:
        database.sql(table).write_csv(str(path), header=True)


def read_table(path: Path, rows: int) -> Dict[str, Any]:
    import rl_estimator as rle
    from rl_estimator.offline.log_files import read_log

    columns = {"observation": OBSERVED, "action": "action", "time": "day"}
    config = rle.load_config({"data": {"files": [path], **columns}})
    started = time.process_time()
    log = read_log(config.data.files, config)
    return {
        "rows": rows,
        "cpu_seconds": round(time.process_time() - started, 1),
        "array_megabytes": sum(x.nbytes for x in (*log.observations.values(), log.actions, log.rewards))
        >> 20,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for count in ROWS:
            in_new_process(write_table, Path(folder, "log.csv"), count)
            runs.append(in_new_process(read_table, Path(folder, "log.csv"), count))
            print(runs[-1], flush=True)
    result = {"format_version": FORMAT_VERSION, "runs": runs}
    (RESULTS / "logs_loading.json").write_text(json.dumps(result) + "\n")
