"""One HTML page that compares runs. It has no script, and loads nothing."""

import html
from pathlib import Path
from typing import Dict, Iterable, List, Sequence

from rl_estimator.config.schema import KEYS
from rl_estimator.envs.info_metrics import PREFIX
from rl_estimator.errors import UserError
from rl_estimator.reporting.charts import Chart, as_png, as_svg, colour
from rl_estimator.reporting.markup import figures, table
from rl_estimator.reporting.runs import Group, combine, load_groups, load_studies
from rl_estimator.reporting.study_section import study_section
from rl_estimator.storage.files import write_atomically
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.storage.study_folder import Study
from rl_estimator.wording import number

_LEARNING = (
    Chart("Evaluation return", "eval", "return_mean"),
    Chart("Evaluation return, by wall time", "eval", "return_mean", "wall_seconds"),
    Chart("Training return", "train", "return_mean"),
    Chart("Training return, by wall time", "train", "return_mean", "wall_seconds"),
    Chart("Evaluation: share of successes", "eval", "success_rate"),
)
_DIAGNOSTICS = (
    Chart("Loss", "train", "loss", logarithmic=True),
    Chart(
        "Predicted value (solid) and real discounted return (dashed)",
        "eval",
        "predicted_value",
        dashed="discounted_return",
    ),
    Chart("Exploration: chance of a random action", "train", "epsilon"),
    Chart("Exploration: action noise", "train", "noise_scale"),
    Chart("Exploration: parameter noise", "train", "parameter_scale", logarithmic=True),
    Chart("Exploration: the weight of entropy", "train", "temperature", logarithmic=True),
    Chart("Steps a second", "train", "steps_per_second"),
)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1120px;
  margin: 0 auto; padding: 8px 20px 48px; }
h1 { font-size: 24px; } h2 { font-size: 18px; margin: 32px 0 8px; } h3 { font-size: 15px; }
p { color: #555; margin: 8px 0; max-width: 52em; }
.legend { position: sticky; top: 0; background: #fff; padding: 8px 0; border-bottom: 1px solid #ddd; }
.legend > span { margin-right: 20px; overflow-wrap: anywhere; }
.swatch { display: inline-block; width: 11px; height: 11px; border-radius: 3px; margin-right: 6px; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 20px; }
figure { margin: 0; } figcaption { font-weight: 600; } img { width: 100%; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 5px 24px 5px 0; border-bottom: 1px solid #e8e8e8; vertical-align: top; }
.bar { display: block; height: 4px; background: #777; }
</style>"""


def write_report(folders: Sequence[PathLike], out: PathLike) -> Path:
    """Writes the page; or, to a .png, the first of its learning curves."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm", ".png"):
        raise UserError(f"--out is {path}. Name an .html file, or a .png for the learning curve alone.")
    groups = load_groups(folders)
    if path.suffix.lower() == ".png":
        chart = next((chart for chart in _LEARNING if chart.has_data(groups)), None)
        if chart is None:
            raise UserError("No episode has been logged yet, so there is no curve. Try again later.")
        data = as_png(chart, groups)
    else:
        data = _page(groups, load_studies(folders)).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    return path


def _page(groups: Sequence[Group], studies: Dict[str, Study]) -> str:
    """Every text from a run passes through `html.escape`, here or in a function below."""
    labels = [
        f'<span class="swatch" style="background: {colour(index)}"></span>{html.escape(group.name)}'
        for index, group in enumerate(groups)
    ]
    return "\n".join(
        [
            _HEAD,
            f"<title>Report: {html.escape(', '.join(group.name for group in groups))}</title>",
            "<h1>Training report</h1>",
            *(study_section(name, study) for name, study in studies.items()),
            f'<div class="legend">{" ".join(f"<span>{label}</span>" for label in labels)}</div>',
            "<h2>Runs</h2>",
            table(
                ["Run", "Seeds", "Steps", "Wall time", "Latest return", "95% interval", "Taken from"],
                ([label, *_summary(group)] for label, group in zip(labels, groups)),
            ),
            "<p>Over several seeds, a return or a thick line is their interquartile mean, as far as all "
            "of them have come. An interval or a band is its 95% bootstrap interval, which is too narrow "
            "with fewer than about ten seeds. Thin lines are single seeds.</p>",
            "<h2>Verdict</h2>",
            table(["Run", "Seed", "Return of random actions", "Warnings"], _verdicts(groups, labels)),
            "<h2>Learning</h2>",
            _charts(_LEARNING, groups),
            _own_metrics(groups, labels),
            "<h2>Settings that differ</h2>",
            _settings(groups, labels),
            "<h2>Diagnostics</h2>",
            _charts(_DIAGNOSTICS, groups),
            "<h2>Where the time went</h2>",
            _time(groups, labels),
            "</html>",
        ]
    )


def _summary(group: Group) -> List[str]:
    """Only numbers and our own words."""
    seeds = f"{len(group.runs)}" + (f" (and {group.unstarted} not begun)" if group.unstarted else "")
    if not group.runs:
        return [seeds, *["–"] * 5]
    steps = _span([run.reached("env_steps") for run in group.runs], "{:,}")
    if any(run.reached("env_steps") < run.settings["train.env_steps"] for run in group.runs):
        steps += f" of {max(run.settings['train.env_steps'] for run in group.runs):,} (unfinished)"
    wall = _span([run.reached("wall_seconds") for run in group.runs], "{:,.1f}") + " s"
    for kind, source in (("eval", "evaluation"), ("train", "training")):
        curves = group.curves(kind, "return_mean")
        band = combine(curves)
        if band is not None:
            interval = f"{number(band.low[-1])} to {number(band.high[-1])}" if len(curves) > 1 else "–"
            source += f" at step {band.x[-1]:,.0f}"
            source += f", {len(curves)} of the seeds" if len(curves) < len(group.runs) else ""
            return [seeds, steps, wall, f"{number(band.middle[-1])}", interval, source]
    return [seeds, steps, wall, "–", "–", "–"]


def _verdicts(groups: Sequence[Group], labels: Sequence[str]) -> Iterable[List[str]]:
    for label, group in zip(labels, groups):
        for run in group.runs:
            random_return, warnings = run.verdict()
            baseline = "–" if random_return is None else number(random_return)
            yield [
                label,
                str(run.settings["seed"]),
                baseline,
                "<br>".join(map(html.escape, warnings)) or "None.",
            ]


def _span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys([form.format(min(values)), form.format(max(values))]))


def _charts(charts: Sequence[Chart], groups: Sequence[Group]) -> str:
    return figures((chart.title, as_svg(chart, groups)) for chart in charts if chart.has_data(groups))


def _own_metrics(groups: Sequence[Group], labels: Sequence[str]) -> str:
    records = (record for group in groups for run in group.runs for record in run.records)
    names = sorted({name for record in records for name in record if name.startswith(PREFIX)})
    if not names:
        return ""

    def latest(group: Group, name: str) -> str:
        band = combine(group.curves("eval", name) or group.curves("train", name))
        return "–" if band is None else number(band.middle[-1])

    rows = ([label, *(latest(group, name) for name in names)] for label, group in zip(labels, groups))
    charts = [
        Chart(f"{where}: {name[len(PREFIX) :]}", kind, name)
        for name in names
        for kind, where in (("eval", "Evaluation"), ("train", "Training"))
    ]
    header = ["Run", *(f"Latest {html.escape(name[len(PREFIX) :])}" for name in names)]
    return f"<h2>Your metrics</h2>{table(header, rows)}<p></p>{_charts(charts, groups)}"


def _settings(groups: Sequence[Group], labels: Sequence[str]) -> str:
    runs = [run for group in groups for run in group.runs]
    differing = [key for key in KEYS if any(run.settings[key] != runs[0].settings[key] for run in runs)]
    rows = ([key, *(html.escape(group.setting(key)) for group in groups)] for key in differing)
    parts = [table(["Setting", *labels], rows) if differing else "<p>None.</p>"]
    if runs:
        begun = next(group for group in groups if group.runs)
        shared = ([key, html.escape(begun.setting(key))] for key in KEYS if key not in differing)
        folded = table(["Setting", "Value"], shared)
        parts.append(f"<p></p><details><summary>All other settings</summary>{folded}</details>")
    return "".join(parts)


def _time(groups: Sequence[Group], labels: Sequence[str]) -> str:
    seconds = [group.seconds() for group in groups]
    activities = list(dict.fromkeys(activity for spent in seconds for activity in spent))

    def cell(spent: dict, activity: str) -> str:
        share = spent.get(activity, 0) / (sum(spent.values()) or 1)
        return f'{share:.0%}<span class="bar" style="width: {120 * share:.0f}px"></span>' if spent else "–"

    rows = ([label, *(cell(spent, name) for name in activities)] for label, spent in zip(labels, seconds))
    header = ["Run", *(html.escape(activity.capitalize()) for activity in activities)]
    return table(header, rows) if activities else "<p>Nothing is logged yet.</p>"
