"""The results of run.py, peer.py and estimates.py as Markdown tables."""

import json
import statistics
from typing import Any, Callable, Dict, List

import numpy as np
from scipy.stats import spearmanr

from benchmarks import RESULTS
from benchmarks.decisions.tables import markdown
from rl_estimator.errors import number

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


def _errors(policies: List[Result]) -> np.ndarray:
    """As shares of the span of the true values."""
    true, estimated = (np.array([policy[key] for policy in policies]) for key in ("true", "estimate"))
    return np.abs(estimated - true) / np.ptp(true)


def _rank_correlation(policies: List[Result]) -> float:
    return spearmanr(*([policy[key] for policy in policies] for key in ("true", "estimate")))[0]


def _accuracy(name: str, result: Result) -> List[str]:
    def cell(measure: Callable[[List[Result]], float], style: str) -> str:
        values = [measure(run["policies"]) for run in result["runs"]]
        return f"**{statistics.median(values):{style}}** ({', '.join(format(x, style) for x in values)})"

    def is_flagged(policies: List[Result]) -> np.ndarray:
        return np.array([policy["is_flagged"] for policy in policies])

    def trusted_correlation(policies: List[Result]) -> float:
        return _rank_correlation([policy for policy in policies if not policy["is_flagged"]])

    count = len(result["runs"][0]["policies"])
    return [
        f"`{name}`",
        str(count),
        cell(lambda policies: is_flagged(policies).sum(), ".0f"),
        cell(lambda policies: _errors(policies).max(), ".0%"),
        cell(lambda policies: _errors(policies)[~is_flagged(policies)].max(initial=0), ".0%"),
        cell(_rank_correlation, ".2f") if count >= 10 else "",
        cell(trusted_correlation, ".2f") if count >= 10 else "",
    ]


def _by_policy(name: str, result: Result) -> str:
    run = result["runs"][0]
    policies = sorted(run["policies"], key=lambda policy: policy["true"])
    rows = (
        [
            policy["policy"],
            number(policy["true"]),
            number(policy["estimate"]),
            " to ".join(map(number, policy["interval"])),
            f"{error:.0%}",
            "cannot be trusted" * policy["is_flagged"],
        ]
        for policy, error in zip(policies, _errors(policies))
    )
    table = markdown(["Policy", "True", "Estimate", "95% interval", "Error", "It says"], rows)
    return f"On the first seed, `{name}` has a discounted return of {number(run['logged'])}.\n\n{table}"


def _estimates() -> str:
    results = _results("logs_estimates").items()
    header = ["Log", "Policies", "Flagged"]
    header += ["Largest error", "Of those not flagged", "Rank correlation", "Of those not flagged"]
    summary = markdown(header, (_accuracy(*item) for item in results))
    return "\n\n".join([summary, *(_by_policy(*item) for item in results)])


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
        "logs_predicting": markdown(
            ["Policy", "Rows", "CPU seconds", "Peak of the process, MiB"],
            (
                [run["policy"], *(f"{run[key]:,}" for key in ("rows", "cpu_seconds", "peak_megabytes"))]
                for run in json.loads((RESULTS / "logs_predicting.json").read_text())["runs"]
            ),
        ),
        "logs_loading": markdown(
            ["Rows", "CPU seconds", "Arrays, MiB", "Peak of the process, MiB"],
            (
                [f"{run[key]:,}" for key in ("rows", "cpu_seconds", "array_megabytes", "peak_megabytes")]
                for run in json.loads((RESULTS / "logs_loading.json").read_text())["runs"]
            ),
        ),
        "estimates": _estimates(),
    }
