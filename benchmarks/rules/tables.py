"""What the result files show: their tables, and each aim that is missed."""

import json
import statistics
from typing import Any, Dict

import benchmarks
from benchmarks.rules.rows import FROM_A_RULE, HELD_OUT, TUNED_ON, UNDER_LIMITS, Row
from rl_estimator.errors import number

RESULTS = benchmarks.RESULTS / "rules"

Result = Dict[str, Any]


def aim(row: Row, result: Result) -> float:
    return result["rule"] - row.within * abs(result["rule"]) if row.aim is None else row.aim


def median(result: Result, key: str = "exported") -> float:
    return statistics.median(run[key] for run in result["runs"])


def is_missed(row: Row, result: Result) -> bool:
    if any(run["info"][key] > bound for run in result["runs"] for key, bound in row.limits.items()):
        return True
    worst = min(run["exported"] for run in result["runs"])
    return (worst if row.on_every_seed else median(result)) < aim(row, result)


def gain(run: Result) -> str:
    low, high = run["gain_ci95"]
    return f"{number((low + high) / 2)} ± {number((high - low) / 2)}"


def _table(rows: Dict[str, Row]) -> str:
    """Of the rows that have been run. It is empty if none has."""
    lines = []
    for name, row in rows.items():
        path = RESULTS / f"{name}.json"
        if path.exists():
            result = json.loads(path.read_text())
            cells = [
                f"`{name}`",
                f"{row.env_steps // 1000:,}k",
                *map(number, (result["random"], result["rule"], aim(row, result))),
                f"**{number(median(result))}**" + " (misses the aim)" * is_missed(row, result),
                "; ".join(map(gain, result["runs"])),
                f"{median(result, 'cpu_seconds'):.0f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    head = "| Task | Steps | Random | Rule | Aim | Median | Gain over the rule, by seed | Seconds |"
    return "\n".join([head, "|---" * 8 + "|", *lines]) if lines else ""


def _limits_table() -> str:
    lines = []
    for name, row in UNDER_LIMITS.items():
        path = RESULTS / f"{name}.json"
        if path.exists():
            result = json.loads(path.read_text())
            for key, bound in row.limits.items():
                own = "; ".join(number(run["info"][key]) for run in result["runs"])
                lines.append(
                    f"| `{name}` | `{key}` | {number(bound)} | {number(result['info'][key])} | {own} |"
                )
    head = "| Task | Metric | Limit | Rule | Export, by seed |"
    return "\n".join([_table(UNDER_LIMITS), "", head, "|---" * 5 + "|", *lines]) if lines else ""


def tables() -> Dict[str, str]:
    found = {
        "rules": _table(TUNED_ON),
        "rules_held_out": _table(HELD_OUT),
        "from_a_rule": _table(FROM_A_RULE),
        "under_limits": _limits_table(),
    }
    return {name: table for name, table in found.items() if table}
