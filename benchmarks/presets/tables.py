"""The tables and the pictures of docs/measurements/results.md and the README, from the result files."""

import json
import math
import statistics
from typing import Any, Dict, List

from benchmarks.presets.rows import RESULTS, ROWS

IMAGES = RESULTS.parents[2] / "docs" / "images"
_HEADER = "| Row | Steps | Aim | Best | Last | Best, by seed | Last, by seed | Seconds |"
_COLUMNS = 4


def _results() -> Dict[str, List[Dict[str, Any]]]:
    paths = {name: RESULTS / f"{name}.json" for name in ROWS}
    return {name: json.loads(path.read_text())["runs"] for name, path in paths.items() if path.exists()}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 2 else f"{value:.2f}"


def tables() -> Dict[str, str]:
    """One for each group of rows."""
    groups: Dict[str, List[str]] = {}
    for name, runs in _results().items():
        row = ROWS[name]
        lines = groups.setdefault(row.group, [_HEADER, "|---" * 8 + "|"])
        best, last, seconds = ([run[key] for run in runs] for key in ("best", "last", "cpu_seconds"))
        missed = row.target is not None and statistics.median(best) < row.target
        cells = [
            f"`{name}`",
            f"{runs[0]['env_steps'] // 1000:,}k",
            "" if row.target is None else f"{row.target:,g}",
        ]
        cells += [
            f"**{_number(statistics.median(best))}**" + " (missed)" * missed,
            _number(statistics.median(last)),
        ]
        cells += [" ".join(map(_number, scores)) for scores in (best, last)]
        lines.append(f"| {' | '.join(cells)} | {statistics.median(seconds):.0f} |")
    return {group: "\n".join(lines) for group, lines in groups.items()}


def draw_curves() -> None:
    from matplotlib.figure import Figure

    results = {name: runs for name, runs in _results().items() if not name.endswith("_none")}
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 1.9 * rows), tight_layout=True)
    for index, (name, runs) in enumerate(results.items()):
        _draw_row(figure.add_subplot(rows, _COLUMNS, index + 1), name, runs)
    figure.savefig(IMAGES / "curves.png", dpi=80)

    figure = Figure(figsize=(4.5, 2.6), tight_layout=True)
    axes = figure.add_subplot(xlabel="Environment steps", ylabel="Evaluation return")
    _draw_row(axes, "dqn_cartpole", results["dqn_cartpole"])
    axes.set_ylim(bottom=0)
    figure.savefig(IMAGES / "cartpole.png", dpi=160)


def _draw_row(axes: Any, name: str, runs: List[Dict[str, Any]]) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    for run in runs:
        axes.plot(*zip(*run["curve"]), color="tab:blue", alpha=0.6, linewidth=1)
    if ROWS[name].target is not None:
        axes.axhline(ROWS[name].target, color="black", linestyle=":", linewidth=1)
    axes.set_title(name, fontsize=10)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=8)
