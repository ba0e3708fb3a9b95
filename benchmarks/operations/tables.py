"""The results of kills.py, serving.py and ray_scaling.py as Markdown tables."""

import json
from typing import Any, Dict, List

from benchmarks import RESULTS
from benchmarks.decisions.tables import markdown
from benchmarks.operations.kinds import KINDS


def is_identical(run: Dict[str, Any]) -> bool:
    return run["same_metrics"] and not run["differing_variables"]


def _kills(results: Dict[str, Any]) -> str:
    def counts(found: List[Dict[str, Any]]) -> List[str]:
        landed = [entry for result in found for entry in result["landed"].items()]
        runs = [run for result in found for run in result["runs"]]
        return [
            str(sum(count for _, count in landed)),
            str(sum(count for phase, count in landed if phase.startswith("inside"))),
            f"{sum(map(is_identical, runs))} of {len(runs)}",
        ]

    kinds = {KINDS[name].about: results["kinds"].get(name, {}) for name in KINDS}
    rows = [
        [about, ", ".join(paths), *counts(list(paths.values()))] if paths else [about, "Not run", "", "", ""]
        for about, paths in kinds.items()
    ]
    rows.append(["**All**", "", *counts([result for paths in kinds.values() for result in paths.values()])])
    return markdown(["Run", "Paths", "Kills", "Inside a save", "Runs identical to their twin"], rows)


def _serving(results: Dict[str, Any]) -> str:
    figures = {
        "Errors": "{served[errors]}",
        "Requests a second": "{served[requests_per_second]:,}",
        "Median latency, ms": "{served[median_ms]:.1f}",
        "99th percentile, ms": "{served[p99_ms]:.1f}",
        "Single call, median, ms": "{single_call[median_ms]:.3f}",
    }
    rows = (
        [name, *(text.format(**results[format]) for format in ("saved_model", "onnx"))]
        for name, text in figures.items()
    )
    return markdown(["", "SavedModel", "ONNX"], rows)


def _ray_scaling(results: Dict[str, Any]) -> str:
    rows = (
        [str(run["actors"]), f"{run['steps_per_second']:,.0f}", f"{run['learner_waiting_share']:.0%}"]
        for run in results["runs"]
    )
    return markdown(["Actors", "Steps a second", "Time that the learner waits"], rows)


def tables() -> Dict[str, str]:
    makers = {"kills": _kills, "serving": _serving, "ray_scaling": _ray_scaling}
    return {name: make(json.loads((RESULTS / f"{name}.json").read_text())) for name, make in makers.items()}
