"""Scores the defaults: each task gets only an environment and a number of steps.

python -m benchmarks.suite.run  # every task; writes benchmarks/results/suite/TASK.json, and fails on a miss
python -m benchmarks.suite.run taxi --tune --set=agent.n_step=1  # other seeds and episodes; writes nothing
"""

import functools
import importlib.util
import json
import statistics
import sys
from typing import Any, Callable, Dict, List

from rl_estimator.system.process_setup import set_up_process

set_up_process()

import rl_estimator as rle  # noqa: E402
from benchmarks.row_commands import for_each_row, parse_options  # noqa: E402
from benchmarks.scored_run import FIRST_TUNING_SEED, progress_line, train_and_score  # noqa: E402
from benchmarks.suite.tables import RESULTS, shortfalls  # noqa: E402
from benchmarks.suite.tasks import EPISODES, EPISODES_SEED, SEEDS, TASKS, Task  # noqa: E402
from rl_estimator.config.loading import parse_assignments  # noqa: E402
from rl_estimator.envs.factory import import_gym  # noqa: E402
from rl_estimator.system.importing import import_callable  # noqa: E402
from rl_estimator.system.randomness import derive_seed  # noqa: E402

FORMAT_VERSION = 1


def run_seed(name: str, seed: int, overrides: Dict[str, Any], tune: bool) -> Dict[str, Any]:
    task = TASKS[name]
    config = rle.load_config(task.settings(), {**overrides, "seed": seed})
    run = train_and_score(config, tune, task.in_plain_units)
    print(progress_line(" ".join([name, *(f"{k}={v}" for k, v in overrides.items())]), run), flush=True)
    return run


def reference_returns(task: Task) -> Dict[str, float]:
    """Of random actions and of the task's rule, on the episodes that the agent is scored on."""
    config = rle.load_config({"env": task.env})
    name = task.env["id"]
    env = import_callable(name, "env.id")(**config.env.kwargs) if ":" in name else import_gym().make(name)
    env.action_space.seed(EPISODES_SEED)
    returns = {
        "random": _mean_return(env, lambda _: env.action_space.sample(), config.eval.max_episode_steps)
    }
    if task.rule:
        returns["rule"] = _mean_return(env, task.rule, config.eval.max_episode_steps)
    return returns


def _mean_return(env: Any, act: Callable[[Any], Any], longest: int) -> float:
    total = 0.0
    for number in range(EPISODES):
        observation, _ = env.reset(seed=derive_seed(EPISODES_SEED, "evaluation episode", number))
        for _ in range(longest):
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
            if terminated or truncated:
                break
    return total / EPISODES


def score_task(name: str) -> List[str]:
    """Writes the task's result file, and returns what it falls short of."""
    task = TASKS[name]
    result = {
        "format_version": FORMAT_VERSION,
        **({} if task.has_goals else reference_returns(task)),
        "runs": [run_seed(name, task.first_seed + number, {}, tune=False) for number in range(SEEDS)],
    }
    if task.has_goals:
        result["without_hindsight"] = run_seed(name, task.first_seed, {"replay.hindsight": False}, tune=False)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")
    return [f"{name}: {shortfall}" for shortfall in shortfalls(task, result)]


def tune_task(name: str, seeds: range, overrides: Dict[str, Any]) -> List[str]:
    scores = [run_seed(name, seed, overrides, tune=True)["best"] for seed in seeds]
    if len(scores) > 1:
        print(f"{name}: median {statistics.median(scores):,.2f}", flush=True)
    return []


def is_installed(task: Task) -> bool:
    """Other people's packages are in .venv-simulators."""
    module = task.env["id"].rpartition(":")[0]
    return not module or importlib.util.find_spec(module) is not None


def main() -> None:
    options = parse_options(__doc__, TASKS)
    work: Callable[[str], List[str]] = score_task
    if options.tune:
        seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + (options.count or SEEDS))
        work = functools.partial(tune_task, seeds=seeds, overrides=parse_assignments(options.set))
    names = options.rows or [name for name, task in TASKS.items() if is_installed(task)]
    sys.exit("\n".join(sum(for_each_row(work, names, options.jobs), [])) or None)


if __name__ == "__main__":
    main()
