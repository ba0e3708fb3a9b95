"""The results file as Markdown tables. A cell is a median, with the range of the runs in brackets."""

from itertools import compress
from math import exp, log
from statistics import mean, median
from typing import Any, Dict, Iterator, List, Optional

from benchmarks.speed.work import BARE_RUNS, OVERLAP, OVERLAP_ROWS, ROWS, Row
from benchmarks.speed.zoo import TASKS

SIDES = {"ours": "rl_estimator", "sb3": "SB3", "sbx": "SBX"}
PEERS = ["sb3", "sbx"]
WORK = "Work (steps / updates a round)"
SPEED = "steps_per_second"
MISSING = "-"

Entry = Optional[Dict[str, Any]]  # One variant of one row: its runs, and when and on what they ran.
Parts = Dict[str, Dict[str, Dict[str, Any]]]


def _median(entry: Entry, key: str) -> Optional[float]:
    return median(run[key] for run in entry["runs"]) if entry else None


def _cell(entry: Entry, key: str, digits: int = 0) -> str:
    if not entry:
        return MISSING
    values = [run[key] for run in entry["runs"]]
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({low}-{high})" if len(values) > 1 else f"{middle} (one run)"


def _ratio(top: Optional[float], bottom: Optional[float], style: str = ".2f") -> str:
    return format(top / bottom, style) if top and bottom else MISSING


def _table(title: str, header: List[str], rows: List[List[str]]) -> str:
    rows = [row for row in rows if set(row[1:]) != {MISSING}]
    filled = [any(cell != MISSING for cell in column) for column in zip(*rows)]
    lines = [f"| {' | '.join(compress(row, filled))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"### {title}", "", *lines]) if rows else ""


def _work(row: Row) -> str:
    return f"{row.title}, batch {row.batch_size}, {row.collect_steps}/{row.updates}"


def _steady(parts: Parts) -> Iterator[str]:
    speeds, waits, peaks = [], [], []
    for name, row in ROWS.items():
        entries = [parts.get("steady", {}).get(name, {}).get(x) for x in ("ours", "no compiler", row.peer)]
        ours, plain, theirs = (_median(entry, SPEED) for entry in entries)
        label = f"{_work(row)}, beside {({**SIDES, 'rltools': 'RLtools'})[row.peer]}"
        speeds.append(
            [label, *(_cell(x, SPEED) for x in entries), _ratio(ours, theirs), _ratio(plain, theirs)]
        )
        compiling = _median(entries[2], "compile_seconds") if row.peer == "rltools" else None
        waits.append([label, *(_cell(x, "startup_seconds", 1) for x in entries), _ratio(compiling, 1, ".1f")])
        peaks.append([label, *(_cell(x, "peak_mb") for x in entries)])
    header = [WORK, "With a compiler", "Without", "The peer"]
    ratios = ["Times the peer", "Without a compiler"]
    yield _table("Steps a second beside the closest peer, one core", [*header, *ratios], speeds)
    yield _table("Start-up, seconds", [*header, "The peer's compiling, beforehand"], waits)
    yield _table("Peak memory, MB", header, peaks)


def _bare(parts: Parts) -> str:
    spent = ["acting", "environment", "sampling", "learning", "evaluating", "saving"]
    rows = []
    for name, settings in BARE_RUNS.items():
        ours, cached = (parts.get("bare", {}).get(name, {}).get(x) for x in ("ours", "cached"))
        env, steps, *rest = settings.items()
        label = ", ".join([env[1], f"{steps[1]:,} steps", *(f"`{key}={value}`" for key, value in rest)])
        shares = [_ratio(_median(ours, f"seconds_{x}"), _median(ours, "seconds"), ".1%") for x in spent]
        rows.append([label, _cell(cached, "seconds", 1), _cell(ours, "seconds", 1), *shares])
    header = ["Run", "Seconds, cached", "Seconds, empty cache", *map(str.title, spent)]
    return _table("Whole runs on the defaults, one core, with the shares of their time", header, rows)


def _seconds_by_seed(entry: Entry) -> str:
    if not entry:
        return MISSING
    seeds = " ".join(f"{run['seconds']:.1f}" if run["solved"] else "never" for run in entry["runs"])
    recipe = entry["runs"][0].get("recipe")
    return f"**{_median(entry, 'seconds'):.1f}** ({seeds})" + (f", {recipe}" if recipe else "")


def _solved(parts: Parts) -> str:
    rows, medians = [], []
    for name in TASKS:
        sides = [parts.get("solved", {}).get(name, {}).get(side) for side in SIDES]
        medians.append([_median(entry, "seconds") for entry in sides])
        ours, *peers = medians[-1]
        rows.append([name, *map(_seconds_by_seed, sides), *(_ratio(peer, ours, ".1f") for peer in peers)])
    ours, *peers = means = [exp(mean(map(log, column))) if all(column) else None for column in zip(*medians)]
    cells = [f"**{seconds:.1f}**" if seconds else MISSING for seconds in means]
    rows.append(["Geometric mean", *cells, *(_ratio(peer, ours, ".1f") for peer in peers)])
    header = ["Task", *SIDES.values(), *(f"Sooner than {SIDES[peer]}" for peer in PEERS)]
    return _table("Seconds to the aim, one core", header, rows)


def _overlap(parts: Parts) -> str:
    rows = []
    for name, row in OVERLAP_ROWS.items():
        entries = [parts.get("overlap", {}).get(name, {}).get(label) for label in OVERLAP]
        in_turn, overlapping = (_median(entry, SPEED) for entry in entries)
        rows.append([_work(row), *(_cell(entry, SPEED) for entry in entries), _ratio(overlapping, in_turn)])
    return _table("Steps a second on two cores", [WORK, *map(str.capitalize, OVERLAP), "Times"], rows)


def _origins(parts: Parts) -> str:
    """Figures are merged across runs of the benchmark, so this says on what each part was taken."""
    rows = []
    for part, results in parts.items():
        entries = [entry for variants in results.values() for entry in variants.values()]
        processors = {entry["processor"] for entry in entries}
        versions = {f"{name} {version}" for entry in entries for name, version in entry["versions"].items()}
        versions.update(entry["compiler"] for entry in entries)
        rows.append([part, "; ".join(sorted(processors)), ", ".join(sorted(versions))])
    return _table("Where the figures come from", ["Part", "Processor", "Software"], rows)


def tables(parts: Parts) -> str:
    made = [*_steady(parts), _bare(parts), _solved(parts), _overlap(parts), _origins(parts)]
    return "\n\n".join(filter(None, made))
