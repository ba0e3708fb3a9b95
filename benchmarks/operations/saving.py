"""What saving and replay cost, measured inside real runs. Linux only.

Parts:
  time     a periodic save with 100k and with 1M steps stored, beside a plain write of as many bytes
  memory   resident memory over a run of 2M steps, whose replay is full after a quarter of it
  gtrxl    the memory that 100,000 stored steps take with the dqn_cartpole_gtrxl preset

Each run has a process of its own. A finished part replaces its old figures in the results file.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Callable, Dict, List

from benchmarks import RESULTS

FORMAT_VERSION = 1
SAVE_EVERY = 5000
TIMED_SAVES = 20
GTRXL_LIMIT_MB = 500

# Few updates, so that millions of steps take little time.
QUICK = {"train.collect_steps": 1000, "train.updates": 2, "train.xla": False, "eval.every_steps": 0}
CARTPOLE = {
    **QUICK,
    "env.id": "CartPole-v1",
    "env.num_envs": 8,
    "network.hidden": [64, 64],
    "replay.prioritized": True,
    "checkpoint.every_steps": SAVE_EVERY,
}


def _memory_mb(name: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return round(next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e6, 1)


def _files(folder: Path) -> Dict[Path, int]:
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def _plain_write_ms(path: Path, size: int) -> float:
    started = time.perf_counter()
    with open(path, "wb") as file:
        file.write(bytes(size))
        file.flush()
        os.fsync(file.fileno())
    return 1000 * (time.perf_counter() - started)


def _watch_saves(preset: Any, settings: Dict[str, Any]) -> List[Dict[str, float]]:
    """Trains, and gives one row for each save after warm-up, whose own saves hold no weights."""
    import rl_estimator as rle
    from rl_estimator.hooks.checkpoint import Saving

    rows: List[Dict[str, float]] = []
    save = Saving._commit
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"

        def measured_save(saving: Saving, env_steps: int, write_weights: Any) -> None:
            before, started = _files(run), time.perf_counter()
            save(saving, env_steps, write_weights)
            elapsed, after = time.perf_counter() - started, _files(run)
            written = sum(size for path, size in after.items() if path not in before)
            if written and write_weights:
                row = {
                    "env_steps": env_steps,
                    "save_ms": 1000 * elapsed,
                    "plain_write_ms": _plain_write_ms(Path(scratch) / "plain", written),
                    "written_mb": written / 1e6,
                    "disk_mb": sum(after.values()) / 1e6,
                    "resident_mb": _memory_mb("VmRSS"),
                    "peak_mb": _memory_mb("VmHWM"),
                }
                rows.append({name: round(value, 3) for name, value in row.items()})

        Saving._commit = measured_save
        rle.Experiment(rle.load_config(preset, settings), run).train()
    return rows


def _saves(settings: Dict[str, Any], preset: Any = None) -> List[Dict[str, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watch_saves, preset, settings).result()


def save_time(scale: float) -> Dict[str, Any]:
    results = {}
    for stored in (int(100_000 * scale), int(1_000_000 * scale)):
        total = stored + TIMED_SAVES * SAVE_EVERY
        rows = _saves({**CARTPOLE, "replay.capacity": stored, "train.env_steps": total})[-TIMED_SAVES:]
        results[str(stored)] = {
            **{
                f"median_{name}": round(statistics.median(row[name] for row in rows), 3)
                for name in ("save_ms", "plain_write_ms", "written_mb", "disk_mb")
            },
            "save_ms": [row["save_ms"] for row in rows],
        }
    return results


def memory(scale: float) -> Dict[str, Any]:
    total = int(2_000_000 * scale)
    rows = _saves({**CARTPOLE, "replay.capacity": total // 4, "train.env_steps": total})
    full = [row for row in rows if row["env_steps"] >= total // 4]
    names = ("env_steps", "resident_mb", "disk_mb")
    return {
        "env_steps": total,
        "capacity": total // 4,
        "resident_mb_when_full": full[0]["resident_mb"],
        "resident_mb_at_end": full[-1]["resident_mb"],
        "peak_mb": full[-1]["peak_mb"],
        "largest_disk_mb": max(row["disk_mb"] for row in rows),
        "curve": [{name: row[name] for name in names} for row in rows[:: -max(1, len(rows) // 20)][::-1]],
    }


def gtrxl(scale: float) -> Dict[str, Any]:
    """The first save follows the first rounds, so the growth since then is replay's, not the graph's."""
    stored = int(100_000 * scale)
    settings = {
        **QUICK,
        "train.warmup_steps": 500,
        "train.env_steps": stored,
        "replay.capacity": stored,
        "checkpoint.every_steps": 2000,
    }
    first, *_, last = _saves(settings, "dqn_cartpole_gtrxl")
    growth = (last["resident_mb"] - first["resident_mb"]) * stored / (stored - first["env_steps"])
    return {
        "stored_steps": stored,
        "replay_mb": round(growth, 1),
        "process_peak_mb": last["peak_mb"],
        "disk_mb": last["disk_mb"],
        "under_limit": growth < GTRXL_LIMIT_MB * scale,
    }


PARTS: Dict[str, Callable[[float], Dict[str, Any]]] = {"time": save_time, "memory": memory, "gtrxl": gtrxl}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of stored steps")
    parser.add_argument("--out", type=Path, default=RESULTS / "saving.json")
    options = parser.parse_args()
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    for part in options.parts:
        results.update({"format_version": FORMAT_VERSION, part: PARTS[part](options.scale)})
        options.out.write_text(json.dumps(results, indent=1) + "\n")
        print(part, json.dumps(results[part]), flush=True)
    if "gtrxl" in options.parts and not results["gtrxl"]["under_limit"]:
        sys.exit(f"The GTrXL preset's replay takes more than {GTRXL_LIMIT_MB} MB for 100,000 steps.")


if __name__ == "__main__":
    main()
