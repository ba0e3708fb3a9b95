"""What the suite's result files show: the table of docs/results.md, and each aim that is missed."""

import json
import statistics
from pathlib import Path
from typing import Any, Dict, Iterable, List

from suite_tasks import PEER_ALGORITHMS, TASKS, Task

from rl_estimator.wording import number

RESULTS = Path(__file__).resolve().parent / "results" / "suite"

Result = Dict[str, Any]


def aim(task: Task, result: Result) -> float:
    return task.aim * result["rule"] if task.rule else task.aim


def cost(result: Result) -> float:
    """CPU time, as a multiple of what the first defaults take."""
    return _median(result["runs"], "cpu_seconds") / result["with_first_defaults"]["cpu_seconds"]


def shortfalls(task: Task, result: Result) -> List[str]:
    scores, goal = [run["best"] for run in result["runs"]], aim(task, result)
    checks = (
        (statistics.median(scores) < goal, "the median misses the aim"),
        (min(scores) < (result["random"] + goal) / 2, "a seed is under halfway"),
        (cost(result) > task.most_cost, f"it costs over {task.most_cost:g} times"),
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


def _table() -> str:
    lines = ["| Task | Steps | Random | Aim | Median | By seed | 0.1.0 | Seconds | Cost |", "|---" * 9 + "|"]
    for name, result in _results(RESULTS, TASKS).items():
        task, runs = TASKS[name], result["runs"]
        cells = [
            f"`{name}`",
            f"{task.env_steps // 1000}k",
            number(result["random"]),
            number(aim(task, result)),
            f"**{number(_median(runs, 'best'))}**" + "".join(f" ({s})" for s in shortfalls(task, result)),
            _scores(runs),
            number(result["with_first_defaults"]["best"]),
            f"{_median(runs, 'cpu_seconds'):.0f}",
            f"{cost(result):.1f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def tables() -> Dict[str, str]:
    return {"defaults": _table(), "peer": _peer_table()}
