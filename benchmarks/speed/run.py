"""Times rl_estimator beside Stable-Baselines3, SBX and RLtools. Linux only; `make bench` builds them.

Parts:
  steady    steps a second, start-up and peak memory, with a C compiler and without, beside the closest peer
  bare      whole runs that get only an environment and a number of steps
  solved    seconds from the start of the process to the aim, on six tasks of the suite
  overlap   train.overlap on two cores, against collecting and learning in turn

Each finished row replaces its old figures in the results file. The others stay.
"""

import argparse
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Tuple

from benchmarks import RESULTS, ROOT
from benchmarks.speed import solving, work, zoo
from benchmarks.speed.tables import PEERS, tables
from benchmarks.speed.timing import (
    RunError,
    our_command,
    peer_command,
    seconds_of,
    steady_speed,
    whole_run,
)

FORMAT_VERSION = 1
PACKAGES = {
    "ours": ["tensorflow", "numpy", "gym"],
    "sb3": ["stable-baselines3", "torch", "gymnasium"],
    "sbx": ["sbx-rl", "jax", "gymnasium"],
    "rltools": ["rltools", "mkl", "gymnasium"],
}

Options = argparse.Namespace
# A row's name, and for each of its variants the side and a function from a seed to one run's figures.
Variants = Dict[str, Tuple[str, Callable[[int], Dict[str, Any]]]]
Rows = Iterator[Tuple[str, Variants]]


def _python(options: Options, side: str) -> str:
    return {"ours": sys.executable, "rltools": options.rltools_python}.get(side, options.peers_python)


def steady(options: Options) -> Rows:
    compile_seconds: Dict[str, float] = {}

    def ours(settings: work.Settings, has_compiler: bool, seed: int) -> Dict[str, Any]:
        command = our_command({**settings, "seed": seed}, has_compiler=has_compiler)
        return steady_speed(command, [options.core], options.seconds)

    def in_python(row: work.Row, seed: int) -> Dict[str, Any]:
        command = peer_command(options.peers_python, {**work.peer_row(row), "seed": seed})
        return steady_speed(command, [options.core], options.seconds)

    def rltools(row: work.Row, seed: int) -> Dict[str, Any]:
        job = {**work.rltools_row(row), "seed": seed}
        command = peer_command(options.rltools_python, job, "native_peer")
        if row.algo not in compile_seconds:
            compile_seconds[row.algo] = seconds_of(command(""), [options.core])
        figures = steady_speed(command, [options.core], options.seconds)
        return {**figures, "compile_seconds": compile_seconds[row.algo]}

    for name, row in work.ROWS.items():
        settings = row.our_settings or work.our_row(row)
        yield (
            name,
            {
                "ours": ("ours", partial(ours, settings, True)),
                "no compiler": ("ours", partial(ours, settings, False)),
                row.peer: (row.peer, partial(rltools if row.peer == "rltools" else in_python, row)),
            },
        )


def bare(options: Options) -> Rows:
    with tempfile.TemporaryDirectory() as caches:

        def measure(name: str, seed: int) -> Dict[str, Any]:
            command = our_command({**work.BARE_RUNS[name], "seed": seed}, cache=f"{caches}/{name}_{seed}")
            return whole_run(command, [options.core])

        for name in work.BARE_RUNS:
            # The second finds what the first has compiled.
            yield name, {label: ("ours", partial(measure, name)) for label in ("ours", "cached")}


def solved(options: Options) -> Rows:
    earlier = load(options.results)["parts"].get("solved", {})
    for name in zoo.TASKS:
        variants: Variants = {"ours": ("ours", partial(solving.ours, name, [options.core]))}
        for side in PEERS:
            before = earlier.get(name, {}).get(side) if options.keep_recipes else None
            recipe = before and before["runs"][0]["recipe"]
            variants[side] = side, solving.Peer(name, side, options.peers_python, [options.core], recipe)
        yield name, variants


def overlap(options: Options) -> Rows:
    def measure(row: work.Row, overlaps: bool, seed: int) -> Dict[str, Any]:
        command = our_command({**work.our_row(row), "train.overlap": overlaps, "seed": seed})
        return steady_speed(command, sorted(os.sched_getaffinity(0))[:2], options.seconds)

    for name, row in work.OVERLAP_ROWS.items():
        yield name, {label: ("ours", partial(measure, row, x)) for label, x in work.OVERLAP.items()}


PARTS = {part.__name__: part for part in (steady, bare, solved, overlap)}


@lru_cache(maxsize=None)
def _versions(python: str, side: str) -> Dict[str, str]:
    code = (
        "import sys, platform\n"
        "if sys.version_info < (3, 8): from importlib_metadata import version\n"
        "else: from importlib.metadata import version\n"
        "print(platform.python_version(), *map(version, sys.argv[1:]))"
    )
    found = subprocess.check_output([python, "-c", code, *PACKAGES[side]], text=True).split()
    return dict(zip(["python", *PACKAGES[side]], found))


def _processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{found.group(1) if found else os.uname().machine}, {os.cpu_count()} cores"


def _compiler() -> str:
    return subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]


def measure_row(options: Options, part: str, name: str, variants: Variants) -> Dict[str, Any]:
    results: Dict[str, Any] = {
        label: {
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "processor": _processor(),
            "versions": _versions(_python(options, side), side),
            "compiler": _compiler(),
            "runs": [],
        }
        for label, (side, _) in variants.items()
    }
    # The variants take turns, so that a drift in the machine's speed touches them alike.
    for seed in range(options.first_seed, options.first_seed + options.repeats):
        for label, (_, measure) in variants.items():
            figures = {
                key: round(value, 3) if isinstance(value, float) else value
                for key, value in {"seed": seed, **measure(seed)}.items()
            }
            print(part, name, label, json.dumps(figures), file=sys.stderr, flush=True)
            results[label]["runs"].append(figures)
    return results


def load(path: Path) -> Dict[str, Any]:
    stored = json.loads(path.read_text()) if path.exists() else {"version": FORMAT_VERSION, "parts": {}}
    if stored.get("version") != FORMAT_VERSION:
        sys.exit(f"{path} is not in format {FORMAT_VERSION}. Give another --results.")
    return stored


def merge(path: Path, part: str, name: str, results: Dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Another part may be running on the other core.
        stored = load(path)
        stored["parts"].setdefault(part, {}).setdefault(name, {}).update(results)
        unfinished = path.with_suffix(".tmp")
        unfinished.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")
        unfinished.replace(path)
    finally:
        os.close(folder)


def parse_options() -> Options:
    rows = [*work.ROWS, *work.BARE_RUNS, *zoo.TASKS, *work.OVERLAP_ROWS]
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--parts", nargs="*", choices=PARTS, default=list(PARTS), metavar="PART", help="none only prints")
    add("--rows", nargs="+", choices=rows, default=rows, metavar="ROW", help=" ".join(rows))
    add(
        "--sides",
        nargs="+",
        choices=PACKAGES,
        default=list(PACKAGES),
        metavar="SIDE",
        help=" ".join(PACKAGES),
    )
    add("--core", type=int, choices=cores, default=cores[-1], metavar="N", help="the core to pin to")
    add("--repeats", type=int, default=3, help="runs of each measurement (default 3)")
    add("--seconds", type=float, default=3.0, help="steady training that a run is timed over (default 3)")
    add("--first_seed", type=int, default=11, help="default 11: earlier seeds had a part in tuning")
    add(
        "--keep_recipes",
        action="store_true",
        help="in solved, a peer skips its race and keeps its last winner",
    )
    add("--peers_python", type=os.path.abspath, default=str(ROOT / ".venv-peers/bin/python"))
    add("--rltools_python", type=os.path.abspath, default=str(ROOT / ".venv-rltools/bin/python"))
    add("--results", type=Path, default=RESULTS / "speed.json")
    options = parser.parse_args()
    if options.repeats < 1 or options.seconds <= 0:
        parser.error("--repeats and --seconds must be positive.")
    for python in (_python(options, side) for side in options.sides if options.parts):
        if not os.path.exists(python):
            parser.error(f"There is no {python}. `make bench` builds it.")
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # Unwinds, and so ends the current run.
    load(options.results)
    failed = []
    for part in options.parts:
        for name, variants in PARTS[part](options):
            chosen = {label: variant for label, variant in variants.items() if variant[0] in options.sides}
            if name not in options.rows or not chosen:
                continue
            try:
                merge(options.results, part, name, measure_row(options, part, name, chosen))
            except RunError as error:
                print(f"{part} {name}: {error}", file=sys.stderr)
                failed.append(f"{part} {name}")
    print(tables(load(options.results)["parts"]))
    if failed:
        sys.exit(f"These failed, and keep their old figures: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
