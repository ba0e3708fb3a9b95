"""What the suite's result files show: the table of docs/results.md, and each aim that is missed."""

import json
import statistics
from pathlib import Path
from typing import Any, Dict, List

from suite_tasks import TASKS, Task

from rl_estimator.wording import number

RESULTS = Path(__file__).resolve().parent / "results" / "suite"

Result = Dict[str, Any]


def aim(task: Task, result: Result) -> float:
    return task.aim * result["rule"] if task.rule else task.aim


def cost(result: Result) -> float:
    """CPU time, as a multiple of what the first defaults take."""
    seconds = statistics.median(run["cpu_seconds"] for run in result["runs"])
    return seconds / result["with_first_defaults"]["cpu_seconds"]


def shortfalls(task: Task, result: Result) -> List[str]:
    scores, goal = [run["best"] for run in result["runs"]], aim(task, result)
    checks = (
        (statistics.median(scores) < goal, "the median misses the aim"),
        (min(scores) < (result["random"] + goal) / 2, "a seed is under halfway"),
        (cost(result) > task.most_cost, f"it costs over {task.most_cost:g} times"),
    )
    return [words for is_missed, words in checks if is_missed]


def table() -> str:
    lines = ["| Task | Steps | Random | Aim | Median | By seed | 0.1.0 | Seconds | Cost |", "|---" * 9 + "|"]
    for name, task in TASKS.items():
        result = json.loads((RESULTS / f"{name}.json").read_text())
        scores = [run["best"] for run in result["runs"]]
        cells = [
            f"`{name}`",
            f"{task.env_steps // 1000}k",
            number(result["random"]),
            number(aim(task, result)),
            f"**{number(statistics.median(scores))}**" + "".join(f" ({s})" for s in shortfalls(task, result)),
            "; ".join(map(number, scores)),
            number(result["with_first_defaults"]["best"]),
            f"{statistics.median(run['cpu_seconds'] for run in result['runs']):.0f}",
            f"{cost(result):.1f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
