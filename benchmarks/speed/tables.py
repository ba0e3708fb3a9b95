"""The results file as Markdown tables. A cell is a median, with the range of the runs in brackets."""

from itertools import compress
from math import exp, log
from statistics import mean, median
from typing import Any, Dict, Iterator, List, Optional

from benchmarks.speed.work import (
    ACTION_PAIRS,
    BARE_RUNS,
    COMPILED_ROWS,
    MEMORY_PRESETS,
    OVERLAP_PAIRS,
    OVERLAP_ROW,
    REPLAY_PAIRS,
    ROWS,
    TRICKS,
    Row,
)
from benchmarks.speed.zoo import TASKS

SIDES = {"ours": "rl_estimator", "sb3": "SB3", "sbx": "SBX"}
PEERS = ["sb3", "sbx"]
RATIOS = [f"Times {SIDES[peer]}" for peer in PEERS]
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


def _label(name: str) -> str:
    return _work(ROWS[name])


def _work(row: Row) -> str:
    return f"{row.title}, batch {row.batch_size}, {row.collect_steps}/{row.updates}"


def _speed_ratios(sides: Dict[str, Entry]) -> List[str]:
    return [_ratio(_median(sides.get("ours"), SPEED), _median(sides.get(peer), SPEED)) for peer in PEERS]


def _one_core(parts: Parts) -> Iterator[str]:
    results = {name: parts.get("one_core", {}).get(name, {}) for name in ROWS}
    rows = [
        [_label(name), *(_cell(sides.get(side), SPEED) for side in SIDES), *_speed_ratios(sides)]
        for name, sides in results.items()
    ]
    yield _table("Steps a second, one core", [WORK, *SIDES.values(), *RATIOS], rows)
    for title, key, digits in (
        ("Start-up, seconds", "startup_seconds", 1),
        ("Peak memory, MB", "peak_mb", 0),
    ):
        rows = [
            [_label(name), *(_cell(sides.get(side), key, digits) for side in SIDES)]
            for name, sides in results.items()
        ]
        yield _table(title, [WORK, *SIDES.values()], rows)

    peak = _median(parts.get("matmul", {}).get("float32", {}).get("machine"), "gflops")
    if peak:
        rows = []
        for name, row in ROWS.items():
            if row.multiply_adds:
                affordable = peak * 1e9 / (2 * row.multiply_adds * row.batch_size)  # Updates a second.
                reached = [_median(results[name].get(side), "updates_per_second") for side in SIDES]
                rows.append([_label(name), *(_ratio(rate, affordable, ".0%") for rate in reached)])
        title = f"Share of one core's matrix-multiply rate ({peak:.0f} GFLOP/s), over the whole loop"
        yield _table(title, [WORK, *SIDES.values()], rows)


def _two_cores(parts: Parts) -> str:
    rows = []
    for name in ROWS:
        variants = dict(parts.get("two_cores", {}).get(name, {}))
        alone = parts.get("one_core", {}).get(name, {}).get("sb3")
        if variants and alone:  # With one thread, it has no use for a second core.
            variants["sb3/1"] = alone
        best, cells = {}, []
        for side in SIDES:
            tried = [label for label in variants if label.startswith(f"{side}/")]
            label = max(tried, key=lambda label: _median(variants[label], SPEED), default=None)
            best[side] = variants.get(label)
            cells.append(f"{_cell(best[side], SPEED)}, {label.split('/')[1]}" if label else MISSING)
        rows.append([_label(name), *cells, *_speed_ratios(best)])
    title = "Steps a second on two cores, and the number of threads that did best"
    return _table(title, [WORK, *SIDES.values(), *RATIOS], rows)


def _compiled(parts: Parts) -> Iterator[str]:
    speeds, waits = [], []
    for name, (row, _, peer) in COMPILED_ROWS.items():
        entries = [parts.get("compiled", {}).get(name, {}).get(x) for x in ("ours", "no compiler", peer)]
        ours, plain, theirs = (_median(entry, SPEED) for entry in entries)
        label = f"{_work(row)}, beside {({**SIDES, 'rltools': 'RLtools'})[peer]}"
        speeds.append(
            [label, *(_cell(x, SPEED) for x in entries), _ratio(ours, theirs), _ratio(plain, theirs)]
        )
        compiling = _ratio(_median(entries[2], "compile_seconds"), 1, ".1f") if peer == "rltools" else MISSING
        waits.append([label, *(_cell(entry, "startup_seconds", 1) for entry in entries), compiling])
    header = [WORK, "In C", "No compiler", "The peer"]
    ratios = ["Times the peer, in C", "With no compiler"]
    yield _table("Steps a second beside the closest peer, one core", [*header, *ratios], speeds)
    yield _table("Their start-up, seconds", [*header, "The peer's compiling, beforehand"], waits)


def _bare(parts: Parts) -> Iterator[str]:
    spent = ["acting", "environment", "sampling", "learning", "evaluating", "saving"]
    totals, shares = [], []
    for name, settings in BARE_RUNS.items():
        entries = [parts.get("bare", {}).get(name, {}).get(x) for x in ("ours", "cached", "before")]
        ours, cached, before = (_median(entry, "seconds") for entry in entries)
        learning, _, under_xla = (_median(entry, "seconds_learning") for entry in entries)
        env, steps, *rest = settings.items()
        label = ", ".join([env[1], f"{steps[1]:,} steps", *(f"`{key}={value}`" for key, value in rest)])
        ratios = _ratio(before, ours), _ratio(before, cached), _ratio(under_xla, learning)
        totals.append([label, *(_cell(entry, "seconds", 1) for entry in entries), *ratios])
        shares.append([label, *(_ratio(_median(entries[0], f"seconds_{x}"), ours, ".1%") for x in spent)])
    header = ["Run", "Empty cache", "Cached", "Before C", "Times as quick", "When cached", "Learning alone"]
    yield _table("Seconds of whole runs on the defaults, one core", header, totals)
    yield _table("Shares of those runs, with an empty cache", ["Run", *map(str.title, spent)], shares)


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


def _pairs(parts: Parts, part: str, pairs: Dict[str, Any], work: str) -> str:
    rows = []
    for name, pair in pairs.items():
        entries = {label: parts.get(part, {}).get(name, {}).get(label) for label in pair}
        base = _median(next(iter(entries.values())), SPEED)
        for label, entry in entries.items():
            share = _ratio(_median(entry, SPEED), base, ".0%")
            rows.append([label, _cell(entry, SPEED), share, _cell(entry, "peak_mb")])
    return _table(f"{part.title()}: {work}", [part.title(), "Steps a second", "Share", "Peak MB"], rows)


def _replay(parts: Parts) -> str:
    return _pairs(parts, "replay", REPLAY_PAIRS, _label("dqn_small"))


def _tricks(parts: Parts) -> str:
    rows = []
    for name, trick in TRICKS.items():
        pair = [parts.get("tricks", {}).get(name, {}).get(label) for label in ("with", "without")]
        gain = _ratio(*(_median(entry, SPEED) for entry in pair))
        speeds = [_cell(entry, SPEED) for entry in pair]
        waits = [_ratio(_median(entry, "startup_seconds"), 1, ".1f") for entry in pair]
        rows.append([f"{trick.title}: {_label(trick.row)}", *speeds, gain, *waits])
    header = ["Trick and work", "With", "Without", "Times", "Start-up with", "Start-up without"]
    return _table("What each trick buys, in steps a second and seconds of start-up", header, rows)


def _overlap(parts: Parts) -> str:
    return _pairs(parts, "overlap", OVERLAP_PAIRS, f"{_work(OVERLAP_ROW)}, on two cores")


def _actions(parts: Parts) -> str:
    return _pairs(parts, "actions", ACTION_PAIRS, "the default agent, with ten choices in each dimension")


def _memory(parts: Parts) -> str:
    columns = {
        "Steps a second": (SPEED, 0),
        "Updates a second": ("updates_per_second", 0),
        "Start-up, seconds": ("startup_seconds", 1),
        "Peak MB": ("peak_mb", 0),
    }
    rows = []
    for preset in MEMORY_PRESETS:
        entry, released = map(parts.get("memory", {}).get(preset, {}).get, ("ours", "0.1.0"))
        before = [_cell(released, SPEED), _ratio(_median(entry, SPEED), _median(released, SPEED))]
        rows.append([preset, *(_cell(entry, *column) for column in columns.values()), *before])
    return _table("Presets with memory", ["Preset", *columns, "Steps a second in 0.1.0", "Times that"], rows)


def _origins(parts: Parts) -> str:
    """Figures are merged across runs of the benchmark, so this says on what each part was taken."""
    rows = []
    for part, results in parts.items():
        entries = [entry for variants in results.values() for entry in variants.values()]
        processors = {entry["processor"] for entry in entries}
        versions = {f"{name} {version}" for entry in entries for name, version in entry["versions"].items()}
        versions.update(entry["compiler"] for entry in entries if "compiler" in entry)
        rows.append([part, "; ".join(sorted(processors)), ", ".join(sorted(versions))])
    return _table("Where the figures come from", ["Part", "Processor", "Software"], rows)


def _made(parts: Parts) -> List[str]:
    makers = [_two_cores, _replay, _tricks, _overlap, _actions, _memory]
    return [
        *_compiled(parts),
        *_bare(parts),
        _solved(parts),
        *_one_core(parts),
        *(make(parts) for make in makers),
    ]


def tables(parts: Parts) -> str:
    """Figures that name no compiler were taken with release 0.2.0. They follow the others, and say so."""

    def taken(in_c: bool) -> Parts:
        return {
            part: {
                name: {label: entry for label, entry in row.items() if ("compiler" in entry) == in_c}
                for name, row in rows.items()
            }
            for part, rows in parts.items()
        }

    older = [table.replace("### ", "### Release 0.2.0, on XLA. ", 1) for table in _made(taken(False))]
    return "\n\n".join(filter(None, [*_made(taken(True)), *older, _origins(parts)]))
