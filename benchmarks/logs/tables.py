"""The results of this folder's benchmarks as Markdown tables."""

import json
import statistics
from typing import Any, Dict, List

import numpy as np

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


def _deciding(name: str, result: Result) -> List[str]:
    runs, unit = result["runs"], 100 if name.startswith("Offers") else 1

    def values(key: str) -> str:
        return f"**{unit * _median(runs, key):.4g}** ({', '.join(f'{unit * run[key]:.4g}' for run in runs)})"

    def gain(run: Result) -> str:
        interval = run["estimated_gain_ci95"]
        return " to ".join(f"{unit * end:.2g}" for end in interval) if interval else "none"

    gains, seconds = "; ".join(map(gain, runs)), f"{_median(runs, 'cpu_seconds'):.0f}"
    return [f"`{name}`", f"{unit * result['logger']:.4g}", values("value"), values("linear"), gains, seconds]


def _has_wrong_sign(policy: Result, logger: float) -> bool:
    low, high = policy["gain_interval"]
    return low > 0 > policy["true"] - logger or high < 0 < policy["true"] - logger


def _intervals(name: str, runs: List[Result], has_widths: bool = True) -> List[str]:
    printed = [(policy, run) for run in runs for policy in run["policies"] if policy["interval"]]
    holding = sum(policy["interval"][0] <= policy["true"] <= policy["interval"][1] for policy, _ in printed)
    wrong = sum(_has_wrong_sign(policy, run["logger"]) for policy, run in printed)
    widths = [
        np.ptp(policy["interval"])
        / (policy.get("ideal_width") or np.ptp([x["true"] for x in run["policies"]]))
        for policy, run in printed
    ]
    width = f"{np.median(widths):.2f} ({max(widths):.2f})" if widths and has_widths else ""
    return [name, *map(str, (sum(len(run["policies"]) for run in runs), len(printed), holding, wrong)), width]


def _estimates() -> str:
    results = _results("logs_estimates")
    rows = [_intervals(f"`{name}`", result["runs"]) for name, result in results.items()]
    rows.append(_intervals("All", [run for result in results.values() for run in result["runs"]], False))
    return markdown(
        ["Log", "Estimates", "Printed", "Hold the truth", "Wrong sign", "Width: median (largest)"], rows
    )


def _gaps(name: str, result: Result) -> List[str]:
    logger, (best, best_with_gaps) = result["logger"], result["best"]
    whole = [run["value"] for run in _results("logs_deciding")[name]["runs"]]
    kept = (np.array(result["with_gaps"]) - logger) / (np.array(whole) - logger)
    values = ("; ".join(f"{100 * x:.2f}" for x in own) for own in ([logger], whole, result["with_gaps"]))
    shares = (
        "; ".join(f"{x:.0%}" for x in own)
        for own in (kept, [np.median(kept)], [(best_with_gaps - logger) / (best - logger)])
    )
    return [f"`{name}`", *values, *shares]


def tables() -> Dict[str, str]:
    return {
        "logs": markdown(
            ["Log", "Logged", "Rule", "Cloning", "Default", "Median", "By seed", "Seconds"],
            (_ours(*item) for item in _results("logs").items()),
        ),
        "logs_gaps": markdown(
            ["Log", "Logger", "Whole, by seed", "With gaps", "Gain kept", "Median", "The true model keeps"],
            (_gaps(*item) for item in json.loads((RESULTS / "logs_gaps.json").read_text())["tasks"].items()),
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
        "logs_deciding": markdown(
            ["Log", "Logger", "Default", "Linear", "The run's own interval for its gain", "Seconds"],
            (_deciding(*item) for item in _results("logs_deciding").items()),
        ),
        "estimates": _estimates(),
    }
