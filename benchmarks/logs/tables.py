"""The results of run.py, peer.py and estimates.py as Markdown tables."""

import json
import statistics
from typing import Any, Dict, List

import numpy as np

from benchmarks import RESULTS
from benchmarks.decisions.tables import markdown
from rl_estimator.wording import number

Result = Dict[str, Any]


def _results(folder: str) -> Dict[str, Result]:
    return {path.stem: json.loads(path.read_text()) for path in sorted((RESULTS / folder).glob("*.json"))}


def _median(runs: List[Result], key: str = "return") -> float:
    return statistics.median(run[key] for run in runs)


def _scores(runs: List[Result]) -> List[str]:
    by_seed = "; ".join(number(run["return"]) for run in runs)
    return [f"**{number(_median(runs))}**", by_seed, f"{_median(runs, 'cpu_seconds'):.0f}"]


def _ours(name: str, result: Result) -> List[str]:
    runs = result["runs"]
    others = [number(runs[0]["rule"]) if "rule" in runs[0] else ""]
    others.append(number(_median(result["cloning"])) if "cloning" in result else "")
    return [f"`{name}`", number(result["logged"]), *others, f"`{runs[0]['algo']}`", *_scores(runs)]


def _peer(name: str, result: Result) -> List[str]:
    runs = dict(result["runs"])
    chosen = max(runs, key=lambda algorithm: len(runs[algorithm]))
    scores = _scores(runs.pop(chosen))
    return [f"`{name}`", chosen, *scores, "; ".join(f"{key} {number(_median(x))}" for key, x in runs.items())]


def _estimates(name: str, result: Result) -> str:
    policies = sorted(result["policies"], key=lambda policy: policy["true"])
    true, estimated = (np.array([policy[key] for policy in policies]) for key in ("true", "estimate"))
    errors = np.abs(estimated - true) / np.ptp(true)
    rows = (
        [
            policy["policy"],
            number(policy["true"]),
            number(policy["estimate"]),
            " to ".join(map(number, policy["interval"])),
            f"{error:.0%}",
            "cannot be trusted" * policy["is_flagged"],
        ]
        for policy, error in zip(policies, errors)
    )
    table = markdown(["Policy", "True", "Estimate", "95% interval", "Error", "It says"], rows)
    is_trusted = np.array([not policy["is_flagged"] for policy in policies])
    summary = f"`{name}` has a discounted return of {number(result['logged'])}."
    if is_trusted.sum() >= 5:
        correlation = np.corrcoef([x[is_trusted].argsort().argsort() for x in (true, estimated)])[0, 1]
        summary += f" The policies that are not flagged have a rank correlation of {correlation:.2f}."
    return f"{summary}\n\n{table}"


def tables() -> Dict[str, str]:
    scores = ["Median", "By seed", "Seconds"]
    return {
        "logs": markdown(
            ["Log", "Logged", "Rule", "Cloning", "Default", *scores],
            (_ours(*item) for item in _results("logs").items()),
        ),
        "logs_peer": markdown(
            ["Log", "d3rlpy", *scores, "Its other, one seed"],
            (_peer(*item) for item in _results("logs_peer").items()),
        ),
        "logs_loading": markdown(
            ["Rows", "CPU seconds", "Arrays, MiB", "Peak of the process, MiB"],
            (
                [f"{run[key]:,}" for key in ("rows", "cpu_seconds", "array_megabytes", "peak_megabytes")]
                for run in json.loads((RESULTS / "logs_loading.json").read_text())["runs"]
            ),
        ),
        "estimates": "\n\n".join(_estimates(*item) for item in _results("logs_estimates").items()),
    }
