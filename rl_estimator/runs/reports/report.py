"""One HTML page that compares runs. It has no script, and loads nothing."""

import base64
import html
import textwrap
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from rl_estimator.config.schema import KEYS
from rl_estimator.config.search_space import Range, Values, in_words, stored_space
from rl_estimator.envs.info_metrics import PREFIX
from rl_estimator.envs.limits import against_limits
from rl_estimator.envs.traces import MOST_ACTIONS, MOST_OBSERVATIONS, MOST_STEPS
from rl_estimator.errors import UserError, as_text, number
from rl_estimator.runs.reports.charts import Chart, Dot, as_png, as_svg, colour, dots_as_svg, episode_as_svg
from rl_estimator.runs.reports.curves import Group, combine, load_groups, load_studies
from rl_estimator.runs.tuning import finals
from rl_estimator.runs.tuning.study_folder import UNTUNED, Attempt, Rerun, Study, Trial
from rl_estimator.storage.files import write_atomically
from rl_estimator.storage.run_folder import PathLike

_LEARNING = (
    Chart("Evaluation return", "eval", "return_mean", dashed="baseline_return_mean"),
    Chart("Evaluation return, by wall time", "eval", "return_mean", "wall_seconds", "baseline_return_mean"),
    Chart("Training return", "train", "return_mean"),
    Chart("Training return, by wall time", "train", "return_mean", "wall_seconds"),
    Chart("Evaluation: share of successes", "eval", "success_rate", dashed="baseline_success_rate"),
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
_LONGEST_LABEL = 24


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
            *(_study_section(name, study) for name, study in studies.items()),
            f'<div class="legend">{" ".join(f"<span>{label}</span>" for label in labels)}</div>',
            "<h2>Runs</h2>",
            _table(
                ["Run", "Seeds", "Steps", "Wall time", "Latest return", "95% interval", "Taken from"],
                ([label, *_summary(group)] for label, group in zip(labels, groups)),
            ),
            "<p>Over several seeds, a return or a thick line is their interquartile mean, as far as all "
            "of them have come. An interval or a band is its 95% confidence interval. "
            "Thin lines are single seeds.</p>",
            _best_checkpoints(groups, labels),
            "<h2>Verdict</h2>",
            _table(["Run", "Seed", "Return of random actions", "Warnings"], _verdicts(groups, labels)),
            "<h2>Learning</h2>",
            "<p>A dashed line is that run's baseline.</p>" * _has(groups, "train.baseline"),
            _charts(_LEARNING, groups),
            _own_metrics(groups, labels),
            _episodes(groups),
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


def _best_checkpoints(groups: Sequence[Group], labels: Sequence[str]) -> str:
    runs = [(label, run, run.best()) for label, group in zip(labels, groups) for run in group.runs]
    found = [(label, run.settings, best) for label, run, best in runs if best]
    if not found:
        return ""
    keys = {"return_mean": "Return", "baseline_return_mean": "The baseline's"}
    keys.update((key, key[len(PREFIX) :]) for *_, best in found for key in best if key.startswith(PREFIX))
    keys = {key: title for key, title in keys.items() if any(key in best for *_, best in found)}
    has_limits = _has(groups, "train.limits")
    rows = (
        [
            label,
            str(settings["seed"]),
            f"{best['env_steps']:,}",
            *(number(best[key]) if key in best else "–" for key in keys),
            *_escaped([against_limits(best, settings["train.limits"])] if has_limits else []),
        ]
        for label, settings, best in found
    )
    header = ["Run", "Seed", "Step", *_escaped(keys.values()), *(["Limits met"] if has_limits else [])]
    return (
        f"<h2>Best checkpoints</h2>{_table(header, rows)}<p>Exports take these. The returns are of the "
        "episodes that chose them, so they hold some luck. <code>evaluate</code> plays others.</p>"
    )


def _verdicts(groups: Sequence[Group], labels: Sequence[str]) -> Iterable[List[str]]:
    for label, group in zip(labels, groups):
        for run in group.runs:
            verdict = run.verdict()
            baseline = "–" if verdict.random_return is None else number(verdict.random_return)
            warnings = "<br>".join(_escaped(verdict.warnings)) or "None."
            yield [label, str(run.settings["seed"]), baseline, warnings]


def _span(values: Sequence[float], form: str) -> str:
    return " to ".join(dict.fromkeys([form.format(min(values)), form.format(max(values))]))


def _charts(charts: Sequence[Chart], groups: Sequence[Group]) -> str:
    return _figures((chart.title, as_svg(chart, groups)) for chart in charts if chart.has_data(groups))


def _own_metrics(groups: Sequence[Group], labels: Sequence[str]) -> str:
    records = (record for group in groups for run in group.runs for record in run.records)
    names = sorted({name for record in records for name in record if name.startswith(PREFIX)})
    if not names:
        return ""

    def latest(group: Group, name: str) -> str:
        band = combine(group.curves("eval", name) or group.curves("train", name))
        return "–" if band is None else number(band.middle[-1])

    keys = [name[len(PREFIX) :] for name in names]
    rows = ([label, *(latest(group, name) for name in names)] for label, group in zip(labels, groups))
    charts = [
        chart
        for name, key in zip(names, keys)
        for chart in (
            Chart(f"Evaluation: {key}", "eval", name, dashed=f"baseline_{name}", limit=key),
            Chart(f"Training: {key}", "train", name),
            Chart(f"Multiplier: {key}", "train", f"multiplier/{key}", logarithmic=True),
        )
    ]
    header = ["Run", *(f"Latest {html.escape(key)}" for key in keys)]
    note = "A dotted line is that run's limit." * _has(groups, "train.limits")
    return f"<h2>Your metrics</h2>{_table(header, rows)}<p>{note}</p>{_charts(charts, groups)}"


def _has(groups: Sequence[Group], key: str) -> bool:
    return any(run.settings[key] for group in groups for run in group.runs)


def _episodes(groups: Sequence[Group]) -> str:
    pictures = []
    for index, group in enumerate(groups):
        if group.episode:
            policy, baseline = group.episode["policy"], group.episode["baseline"]
            seed = f", seed {group.runs[0].settings['seed']}" * (len(group.runs) > 1)
            title = f"{group.name}{seed}, at step {group.episode['env_steps']:,}: "
            title += f"return {number(policy['return'])}"
            title += f", and the baseline's {number(baseline['return'])} (grey)" if baseline else ""
            pictures.append((title, episode_as_svg(policy, baseline, colour(index))))
    if not pictures:
        return ""
    return (
        "<h2>One episode</h2><p>The first evaluation episode of the best checkpoint, or of the latest where "
        f"none is the best. It shows up to {MOST_STEPS:,} steps, the first {MOST_OBSERVATIONS} numbers of "
        f"the observation and the first {MOST_ACTIONS} of the action, and no image.</p>{_figures(pictures)}"
    )


def _settings(groups: Sequence[Group], labels: Sequence[str]) -> str:
    runs = [run for group in groups for run in group.runs]
    differing = [key for key in KEYS if any(run.settings[key] != runs[0].settings[key] for run in runs)]
    rows = ([key, *(html.escape(group.setting(key)) for group in groups)] for key in differing)
    parts = [_table(["Setting", *labels], rows) if differing else "<p>None.</p>"]
    if runs:
        begun = next(group for group in groups if group.runs)
        shared = ([key, html.escape(begun.setting(key))] for key in KEYS if key not in differing)
        folded = _table(["Setting", "Value"], shared)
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
    return _table(header, rows) if activities else "<p>Nothing is logged yet.</p>"


def _study_section(name: str, study: Study) -> str:
    """Every text from the study passes through `html.escape`."""
    comparison, space = finals.comparison(study), stored_space(study.space)
    ended = sum(trial.state != "unfinished" for trial in study.trials)
    waiting = f"There is no verdict yet. {ended} of {study.total} trials have ended."
    verdict, *reasons = _escaped(comparison.sentences() if comparison else [waiting])
    winner = finals.winner(study)
    parts = [f"<h2>Study: {html.escape(name)}</h2>", f"<p><strong>{verdict}</strong> {' '.join(reasons)}</p>"]
    if winner is not None:
        parts += [
            "<h3>The test, on seeds that chose nothing</h3>",
            _by_seed(finals.testing_reruns(study, winner)),
        ]
    if study.reruns and finals.choosing_reruns(study):
        parts += ["<h3>The choice among the finalists</h3>", _by_seed(finals.choosing_reruns(study))]
    searched = ([html.escape(key), html.escape(in_words(values))] for key, values in space.items())
    return "\n".join(
        [
            *parts,
            "<h3>The search</h3>",
            _table(["Setting", "Values"], searched),
            "<p>Each trial is one run on one seed, so the highest scores are partly luck. Blue dots are "
            "finished trials, and the orange one is untuned. A cross is a pruned trial, at the best that "
            "it had reached in training.</p>",
            _figures(_pictures(study)),
            "<p></p>",
            _table(["Trial", "Score", *_escaped(space), "Note"], _trial_rows(study)),
        ]
    )


def _escaped(texts: Iterable[str]) -> List[str]:
    return [html.escape(text) for text in texts]


def _name(trial: int) -> str:
    return "0 (untuned)" if trial == UNTUNED else str(trial)


def _outcome(attempt: Attempt) -> str:
    return attempt.state if attempt.score is None else number(attempt.score)


def _by_seed(reruns: Sequence[Rerun]) -> str:
    seeds, trials = dict.fromkeys(r.seed for r in reruns), dict.fromkeys(r.trial for r in reruns)
    rows = ([_name(trial), *(_outcome(r) for r in reruns if r.trial == trial)] for trial in trials)
    return _table(["Trial", *(f"Seed {seed}" for seed in seeds)], rows)


def _trial_rows(study: Study) -> Iterator[List[str]]:
    """The best first."""
    ranked = sorted(enumerate(study.trials), key=lambda pair: (pair[1].score is None, -(pair[1].score or 0)))
    for index, trial in ranked:
        values = [as_text(trial.values[key]) if key in trial.values else "–" for key in study.space]
        yield [_name(index), _outcome(trial), *_escaped([*values, _note(trial)])]


def _note(trial: Trial) -> str:
    if trial.state == "pruned" and trial.curve:
        return f"At step {trial.curve[-1][0]:,}."
    return trial.failure or ("" if trial.learned else "No better than random.")


def _height(trial: Trial) -> Optional[float]:
    return trial.best_in_training if trial.state == "pruned" else trial.score


def _pictures(study: Study) -> Iterator[Tuple[str, bytes]]:
    heights = ((index, trial, _height(trial)) for index, trial in enumerate(study.trials))
    dots = [Dot(i, y, trial.state == "pruned", i == UNTUNED) for i, trial, y in heights if y is not None]
    if not dots:
        return
    yield "Score, by trial", dots_as_svg(dots)
    for key, values in stored_space(study.space).items():
        known = [(dot, study.trials[int(dot.x)].values) for dot in dots]
        yield f"Score, by {key}", _against(values, [(dot, used[key]) for dot, used in known if key in used])


def _against(values: Values, tried: Sequence[Tuple[Dot, Any]]) -> bytes:
    """The untuned value may lie outside the space."""
    if isinstance(values, Range):
        placed = [dot._replace(x=value) for dot, value in tried if isinstance(value, (int, float))]
        return dots_as_svg(placed, logarithmic=values.log and all(dot.x > 0 for dot in placed))
    choices = [value for _, value in tried if value not in values] + values
    labels = [textwrap.fill(as_text(choice)[:_LONGEST_LABEL], _LONGEST_LABEL // 2) for choice in choices]
    return dots_as_svg([dot._replace(x=choices.index(value)) for dot, value in tried], labels)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells are HTML already."""
    lines = ["".join(f"<th>{cell}</th>" for cell in header)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<div class="table"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _figures(pictures: Iterable[Tuple[str, bytes]]) -> str:
    """From titles, as plain text, and SVG."""
    shown = [
        f'<figure><figcaption>{html.escape(title)}</figcaption><img alt="{html.escape(title)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"></figure>'
        for title, svg in pictures
    ]
    return f'<div class="charts">{"".join(shown)}</div>' if shown else "<p>Nothing is logged yet.</p>"
