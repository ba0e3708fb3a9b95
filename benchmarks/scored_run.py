"""One training run, scored on episodes that had no part in training or in the choice of its checkpoint."""

import json
import tempfile
import time
from typing import Any, Callable, Dict

import rl_estimator as rle
from benchmarks.suite.tasks import EPISODES, EPISODES_SEED

FIRST_TUNING_SEED = 101
TUNING_EPISODES_SEED = 1


def _mean_return(scores: Dict[str, Any]) -> float:
    return scores["return_mean"]


def train_and_score(
    config: rle.Config,
    tune: bool,
    score: Callable[[Dict[str, Any]], float] = _mean_return,
    score_last: bool = False,
    measure: Callable[[rle.Experiment], Dict[str, Any]] = lambda run: {},
) -> Dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = rle.Experiment(config, folder)
        started, started_cpu = time.perf_counter(), time.process_time()
        trained = run.train()
        if not trained["best"]:  # It met no limits.
            raise rle.UserError(" ".join(trained["warnings"]))
        result = {
            "seed": config.seed,
            "env_steps": trained["env_steps"],
            "wall_seconds": round(time.perf_counter() - started, 1),
            "cpu_seconds": round(time.process_time() - started_cpu, 1),
            "best_at": trained["best"]["env_steps"],
            "warnings": trained["warnings"],
        }
        episodes, seed = (EPISODES // 4, TUNING_EPISODES_SEED) if tune else (EPISODES, EPISODES_SEED)
        result["best"] = score(run.evaluate(episodes, "best", seed))
        if score_last:
            is_best = result["best_at"] == trained["env_steps"]
            result["last"] = result["best"] if is_best else score(run.evaluate(episodes, "latest", seed))
        result.update(measure(run))
        lines = [json.loads(line) for line in (run.model_dir / "metrics.jsonl").read_text().splitlines()]
    curve = [[line["env_steps"], round(score(line), 3)] for line in lines if line["kind"] == "eval"]
    return {**result, "curve": curve}


def progress_line(name: str, run: Dict[str, Any]) -> str:
    curve = " ".join(f"{score:.4g}" if abs(score) < 1000 else f"{score:.0f}" for _, score in run["curve"])
    warnings = "".join(f" ({warning[:40]}...)" for warning in run["warnings"])
    return f"{name} seed {run['seed']}: best {run['best']:,.2f}, {run['cpu_seconds']} s | {curve}{warnings}"
