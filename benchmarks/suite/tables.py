"""What the suite's result files show: its tables, and each aim that is missed."""

import json
import statistics
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List

import benchmarks
from benchmarks.suite.tasks import PEER_ALGORITHMS, TASKS, Task
from rl_estimator.errors import number

RESULTS = benchmarks.RESULTS / "suite"

Result = Dict[str, Any]


def aim(task: Task, result: Result) -> float:
    return task.aim * result["rule"] if task.rule else task.aim


def shortfalls(task: Task, result: Result) -> List[str]:
    scores, goal = [run["best"] for run in result["runs"]], aim(task, result)
    checks = (
        (statistics.median(scores) < goal, "the median misses the aim"),
        (min(scores) < (result.get("random", 0) + goal) / 2, "a seed is under halfway"),
    )
    return [words for is_missed, words in checks if is_missed]


def _median(runs: List[Result], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def _scores(runs: List[Result]) -> str:
    return "; ".join(number(run["best"]) for run in runs)


def _results(folder: Path, names: Iterable[str]) -> Dict[str, Result]:
    """Of the tasks that have been run."""
    paths = {name: folder / f"{name}.json" for name in names}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def _peer_table() -> str:
    lines = ["| Task | Ours | Seconds | SB3 | By seed | Seconds | SB3's others, one seed |", "|---" * 7 + "|"]
    our_results = _results(RESULTS, PEER_ALGORITHMS)
    for name, result in _results(RESULTS.with_name("suite_peer"), our_results).items():
        ours, theirs = our_results[name]["runs"], result["runs"]
        chosen = max(theirs, key=lambda algorithm: len(theirs[algorithm]))
        runs = theirs.pop(chosen)
        cells = [
            f"`{name}`",
            number(_median(ours, "best")),
            f"{_median(ours, 'cpu_seconds'):.0f}",
            f"{chosen} {number(_median(runs, 'best'))}",
            _scores(runs),
            f"{_median(runs, 'cpu_seconds'):.0f}",
            "; ".join(f"{algorithm} {_scores(first)}" for algorithm, first in theirs.items()),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _reached(task: Task, result: Result) -> List[str]:
    median = number(_median(result["runs"], "best"))
    misses = "".join(f" ({words})" for words in shortfalls(task, result))
    return [number(aim(task, result)), f"**{median}**{misses}", _scores(result["runs"])]


def _table(columns: str, cells: Callable[[Task, Result], List[str]], holds: Callable[[Task], bool]) -> str:
    lines = [f"| Task | Steps | {columns} |", "|---" * (columns.count("|") + 3) + "|"]
    for name, result in _results(RESULTS, (name for name, task in TASKS.items() if holds(task))).items():
        task = TASKS[name]
        lines.append(f"| `{name}` | {task.env_steps // 1000:,}k | {' | '.join(cells(task, result))} |")
    return "\n".join(lines)


def _seconds(result: Result) -> str:
    return f"{_median(result['runs'], 'cpu_seconds'):.0f}"


def _alone(task: Task, result: Result) -> List[str]:
    return [number(result["random"]), *_reached(task, result), _seconds(result)]


def _beside_no_hindsight(task: Task, result: Result) -> List[str]:
    return [*_reached(task, result), number(result["without_hindsight"]["best"]), _seconds(result)]


def tables() -> Dict[str, str]:
    reached = "Aim | Median | By seed"
    return {
        "defaults": _table(
            f"Random | {reached} | Seconds", _alone, lambda task: task.algo != "ppo" and not task.has_goals
        ),
        "ppo": _table(f"Random | {reached} | Seconds", _alone, lambda task: task.algo == "ppo"),
        "goals": _table(f"{reached} | Without | Seconds", _beside_no_hindsight, lambda task: task.has_goals),
        "peer": _peer_table(),
    }
