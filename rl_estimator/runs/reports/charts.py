"""The report's charts. In the page they are images, and their legend is HTML."""

import io
import warnings
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.envs.traces import Trace
from rl_estimator.runs.reports.curves import Group, combine, thinned
from rl_estimator.system.importing import import_extra

# Okabe and Ito's colours, which colour-blind readers can tell apart, then some more.
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #332288 #882255 #999933 #444444".split()
_AXIS_LABELS = {"env_steps": "Environment steps", "wall_seconds": "Wall time (s)"}
_INCHES = (5.6, 3.2)
_INCHES_A_SERIES = 1.1
_PNG_DOTS_AN_INCH = 130


class Chart(NamedTuple):
    title: str
    kind: str  # Of the lines of metrics that it draws.
    metric: str
    against: str = "env_steps"
    dashed: Optional[str] = None  # A second metric, to compare with.
    logarithmic: bool = False  # Where the values allow it.
    limit: Optional[str] = None  # A key of `train.limits`, whose bound is drawn where a run has it.

    def has_data(self, groups: Sequence[Group]) -> bool:
        return any(group.curves(self.kind, self.metric) for group in groups)


class Dot(NamedTuple):
    x: float
    y: float
    is_cross: bool = False
    stands_out: bool = False


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def as_svg(chart: Chart, groups: Sequence[Group]) -> bytes:
    return _svg(_draw(chart, groups)[0])


def dots_as_svg(dots: Sequence[Dot], labels: Sequence[str] = (), logarithmic: bool = False) -> bytes:
    """`labels` name the places 0, 1, 2 and so on."""
    figure, axes = _blank()
    for dot in dots:
        shade = "#999999" if dot.is_cross else colour(1 if dot.stands_out else 0)
        axes.plot(dot.x, dot.y, "x" if dot.is_cross else "o", color=shade, markersize=5, alpha=0.8)
    if logarithmic:
        axes.set_xscale("log")
    elif labels:
        axes.set_xticks(range(len(labels)), [label.replace("$", r"\$") for label in labels])
        axes.set_xlim(-0.5, len(labels) - 0.5)
    return _svg(figure)


def episode_as_svg(policy: Trace, baseline: Optional[Trace], shade: str) -> bytes:
    """A panel for each series, with the baseline's in grey beneath the policy's."""
    names = policy["names"]
    figure = _figure((_INCHES[0], 0.4 + _INCHES_A_SERIES * len(names)))
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for column, (name, axes) in enumerate(zip(names, panels)):
        _style(axes)
        axes.set_title(name.replace("$", r"\$"), loc="left", fontsize=9, pad=2)
        for trace, color in ((baseline, "#999999"), (policy, shade)):
            if trace and trace["names"][column : column + 1] == [name]:
                values = trace["values"][:, column]
                # Each value holds for its step, so that the last shows too.
                axes.plot(np.append(values, values[-1]), drawstyle="steps-post", color=color, linewidth=1.2)
    panels[-1].set_xlabel("Step of the episode")
    return _svg(figure)


def as_png(chart: Chart, groups: Sequence[Group]) -> bytes:
    """With a legend and a label, since no page surrounds it."""
    figure, axes = _draw(chart, groups)
    axes.set_ylabel(chart.title)
    handles = [axes.plot([], [], color=colour(index))[0] for index in range(len(groups))]
    legend = axes.legend(handles, ["-"] * len(groups), frameon=False, fontsize=9)
    for text, group in zip(legend.get_texts(), groups):
        # Given as a label, a leading underscore would hide it. Dollar signs would start mathematics.
        name = group.name.replace("$", r"\$")
        text.set_text(f"{name} ({len(group.runs)} seeds)" if len(group.runs) > 1 else name)
    return _save(figure, format="png", dpi=_PNG_DOTS_AN_INCH)


def _draw(chart: Chart, groups: Sequence[Group]) -> Tuple[Any, Any]:
    figure, axes = _blank()
    drawn: List[np.ndarray] = []
    for index, group in enumerate(groups):
        for metric, style in ((chart.metric, "-"), (chart.dashed, "--")):
            curves = [thinned(c) for c in group.curves(chart.kind, metric, chart.against)] if metric else []
            drawn += [curve.y for curve in curves]
            _draw_seeds(axes, curves, colour(index), style)
        for bound in {run.settings["train.limits"].get(chart.limit) for run in group.runs} - {None}:
            axes.axhline(bound, color=colour(index), linestyle=":")
    values = np.concatenate(drawn)
    if chart.logarithmic and 0 < 20 * values.min() < values.max():
        axes.set_yscale("log")
    axes.set_xlabel(_AXIS_LABELS[chart.against])
    axes.set_xlim(left=0)
    if chart.against == "env_steps":
        axes.xaxis.set_major_formatter(import_extra("matplotlib.ticker", "report").EngFormatter(sep=""))
    return figure, axes


def _blank() -> Tuple[Any, Any]:
    figure = _figure(_INCHES)
    return figure, _style(figure.add_subplot())


def _figure(inches: Tuple[float, float]) -> Any:
    return import_extra("matplotlib.figure", "report").Figure(figsize=inches, constrained_layout=True)


def _style(axes: Any) -> Any:
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9, which="both")
    for side in ("top", "right", "left"):
        axes.spines[side].set_visible(False)
    axes.spines["bottom"].set_color("#999999")
    return axes


def _draw_seeds(axes: Any, curves: Sequence[Any], color: str, style: str) -> None:
    def plot(x: np.ndarray, y: np.ndarray, **more: Any) -> None:
        axes.plot(x, y, style, color=color, marker="o" if len(x) == 1 else "", markersize=4, **more)

    if len(curves) > 1:
        for curve in curves:
            plot(*curve, linewidth=0.6, alpha=0.35)
    band = combine(curves)
    if band is not None:
        limits = axes.dataLim.frozen()
        axes.fill_between(band.x, band.low, band.high, color=color, alpha=0.15, linewidth=0)
        axes.dataLim.set(limits)  # The band of two or three seeds would dwarf the curves.
        plot(band.x, band.middle, linewidth=1.8)


def _svg(figure: Any) -> bytes:
    svg = _save(figure, format="svg", metadata={"Date": None, "Creator": None})
    return svg.replace(b"'sans-serif'", b"sans-serif")  # Matplotlib 3.5's quotes get browsers' serif font.


def _save(figure: Any, **options: Any) -> bytes:
    data = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "rl_estimator"}
    with import_extra("matplotlib", "report").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.savefig(data, **options)
    return data.getvalue()
