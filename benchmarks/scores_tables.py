"""The tables and the picture of docs/results.md, from the result files."""

import json
import math
import statistics
from typing import Any, Dict, List

from scores_rows import RESULTS, ROWS

PICTURE = RESULTS.parents[2] / "docs" / "images" / "curves.png"
_COLUMNS = 4


def _results() -> Dict[str, List[Dict[str, Any]]]:
    paths = {name: RESULTS / f"{name}.json" for name in ROWS}
    return {name: json.loads(path.read_text())["runs"] for name, path in paths.items() if path.exists()}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 2 else f"{value:.2f}"


def tables() -> str:
    lines: List[str] = []
    group = None
    for name, runs in _results().items():
        row = ROWS[name]
        if row.group != group:
            group = row.group
            lines += ["", "| Row | Steps | Aim | Best | Last | Best, by seed | Last, by seed | Seconds |"]
            lines.append("|---" * 8 + "|")
        best, last, seconds = ([run[key] for run in runs] for key in ("best", "last", "wall_seconds"))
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
    return "\n".join(lines)


def draw_curves() -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    results = {name: runs for name, runs in _results().items() if not name.endswith("_none")}
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 1.9 * rows), tight_layout=True)
    for index, (name, runs) in enumerate(results.items()):
        axes = figure.add_subplot(rows, _COLUMNS, index + 1)
        for run in runs:
            axes.plot(*zip(*run["curve"]), color="tab:blue", alpha=0.6, linewidth=1)
        if ROWS[name].target is not None:
            axes.axhline(ROWS[name].target, color="black", linestyle=":", linewidth=1)
        axes.set_title(name, fontsize=10)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, dpi=80)
