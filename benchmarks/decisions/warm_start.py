"""How much sooner a warm start reaches the best base-stock rule, once holding stock costs six times as much.

python -m benchmarks.decisions.warm_start [SEED ...]  # without seeds, writes results/warm_start.json
"""

import functools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict

import rl_estimator as rle
from benchmarks import RESULTS
from rl_estimator.envs.applied import Inventory, base_stock
from rl_estimator.envs.rollouts import selection_seeds

FORMAT_VERSION = 1
SEEDS = (1, 2, 3, 4, 5)
BUDGET, EVERY_STEPS, EPISODES = 50_000, 1000, 50
TASK = {"env.id": "rl_estimator.envs.applied:Inventory", "env.kwargs.products": 3, "train.env_steps": BUDGET}
DEARER = {"env.kwargs.holding_cost": 6}
rule = functools.partial(base_stock, days_of_cover=2.8)


def rules_return(seed: int) -> float:
    """On the episodes that a run of this seed is evaluated on."""
    env, total = Inventory(products=3, holding_cost=6), 0.0
    for episode_seed in selection_seeds(seed, range(EPISODES)):
        observation, is_over = env.reset(seed=episode_seed)[0], False
        while not is_over:
            observation, reward, _, is_over, _ = env.step(rule(observation))
            total += reward
    return total / EPISODES


def until_level(folder: Path, seed: int, overrides: Dict[str, Any]) -> Dict[str, Any]:
    stopping = {"eval.every_steps": EVERY_STEPS, "eval.episodes": EPISODES}
    stopping["train.stop_at_return"] = rules_return(seed)
    run = rle.Experiment({**TASK, **DEARER, **stopping, **overrides, "seed": seed}, folder)
    trained = run.train()
    return {
        "env_steps": trained["env_steps"] if trained["stopped_by"] else None,
        "return": run.evaluate()["return_mean"],
    }


def run_seed(seed: int) -> Dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old = rle.Experiment({**TASK, "seed": seed}, folder / "old")
        old.train()
        before = old.evaluate(baseline=rule, overrides=DEARER)
        result = {
            "seed": seed,
            "rule": before["baseline_return_mean"],
            "old": before["return_mean"],
            "warm": until_level(folder / "warm", seed, {"train.warm_start_from": folder / "old"}),
            "fresh": until_level(folder / "fresh", seed, {}),
        }
    print(result, flush=True)
    return result


if __name__ == "__main__":
    runs = [run_seed(int(seed)) for seed in sys.argv[1:] or SEEDS]
    if not sys.argv[1:]:
        result = {"format_version": FORMAT_VERSION, "budget": BUDGET, "runs": runs}
        (RESULTS / "warm_start.json").write_text(json.dumps(result) + "\n")
