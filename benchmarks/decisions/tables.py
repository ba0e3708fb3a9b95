"""The results of warm_start.py and tuning.py as Markdown tables."""

import json
import math
import statistics
from typing import Any, Dict, Iterable, List

from benchmarks import RESULTS
from rl_estimator.errors import number


def markdown(header: List[str], rows: Iterable[List[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _warm_start(result: Dict[str, Any]) -> str:
    def steps(count: float) -> str:
        return f"{count:,.0f}" if count < math.inf else f"over {result['budget']:,}"

    columns = {"The rule": number, "The old policy": number, "Warm: steps": steps, "Warm: return": number}
    columns.update({"Fresh: steps": steps, "Fresh: return": number})
    rows = {
        str(run["seed"]): [
            run["rule"],
            run["old"],
            *(run[start][key] or math.inf for start in ("warm", "fresh") for key in ("env_steps", "return")),
        ]
        for run in result["runs"]
    }
    rows["**Median**"] = [statistics.median(column) for column in zip(*rows.values())]
    cells = ([name, *(show(x) for show, x in zip(columns.values(), row))] for name, row in rows.items())
    return markdown(["Seed", *columns], cells)


def _tuning(result: Dict[str, Any]) -> str:
    rows = (
        [
            f"`{name}`",
            *(number(study[key]) for key in ("untuned_return_mean", "winner_return_mean", "gain_mean")),
            " to ".join(map(number, study["gain_ci95"])),
            str(sum(trial["state"] == "pruned" for trial in study["trials"])),
            study["verdict"][0],
        ]
        for name, study in result["studies"].items()
    )
    return markdown(["Study", "Untuned", "Winner", "Gain", "95% interval", "Pruned", "It says"], rows)


def tables() -> Dict[str, str]:
    makers = {"warm_start": _warm_start, "tuning": _tuning}
    return {name: make(json.loads((RESULTS / f"{name}.json").read_text())) for name, make in makers.items()}
