"""Times rl_estimator beside Stable-Baselines3, SBX and RLtools. Linux only; `make bench` builds them.

Parts:
  one_core   start-up, steps a second and peak memory on the same work, pinned to one core
  two_cores  the same on two cores, with one thread and with two
  compiled   steps a second with a C compiler and without, beside the closest peer
  bare       whole runs that get only an environment and a number of steps, now and before compiled C
  solved     seconds from the start of the process to the aim, on six tasks of the suite
  replay     prioritised against uniform replay, and 1M stored steps against 100k
  tricks     what each speed trick buys without compiled C
  overlap    train.overlap on two cores, against collecting and learning in turn
  actions    the default agent on 20 action dimensions of 10 choices, against 2
  memory     the LSTM and GTrXL presets, against release 0.1.0 from this clone's history
  matmul     the matrix-multiply rate of one core

Each finished row replaces its old figures in the results file. The others stay.
"""

import argparse
import contextlib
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
from typing import Any, Callable, Dict, Iterator, List, Tuple

from benchmarks import RESULTS, ROOT
from benchmarks.speed import solving, work, zoo
from benchmarks.speed.tables import PEERS, SIDES, tables
from benchmarks.speed.timing import (
    Command,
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


def _two_cores() -> List[int]:
    return sorted(os.sched_getaffinity(0))[:2]


def _python(options: Options, side: str) -> str:
    return {"ours": sys.executable, "rltools": options.rltools_python}.get(side, options.peers_python)


def _row_command(options: Options, side: str, row: work.Row, threads: int, seed: int) -> Command:
    if side == "ours":
        return our_command({**work.our_row(row), "train.threads": threads, "seed": seed})
    job = {**work.peer_row(row), "side": side, "threads": threads, "seed": seed}
    return peer_command(_python(options, side), job)


def _time_row(options: Options, side: str, row: work.Row, cores: List[int], threads: int, seed: int):
    return steady_speed(_row_command(options, side, row, threads, seed), cores, options.seconds)


def _time_ours(options: Options, settings: work.Settings, preset, seed: int):
    command = our_command({**settings, "train.threads": 1, "seed": seed}, preset)
    cores = _two_cores() if "train.overlap" in settings else [options.core]
    return steady_speed(command, cores, options.seconds)


def one_core(options: Options) -> Rows:
    for name, row in work.ROWS.items():
        yield (
            name,
            {side: (side, partial(_time_row, options, side, row, [options.core], 1)) for side in SIDES},
        )


def two_cores(options: Options) -> Rows:
    cores = _two_cores()
    if len(cores) < 2:
        print("Skipping two_cores: this process may use only one.", file=sys.stderr)
        return
    choices = [("ours", 1), ("ours", 2), ("sb3", 2), ("sbx", 2)]  # JAX has no setting.
    for name, row in work.ROWS.items():
        variants: Variants = {
            f"{side}/{threads}": (side, partial(_time_row, options, side, row, cores, threads))
            for side, threads in choices
        }
        yield name, variants


@contextlib.contextmanager
def _checked_out(commit: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{folder}/rl_estimator"], check=True)
        yield folder


def bare(options: Options) -> Rows:
    with _checked_out(work.BEFORE_COMPILING) as old, tempfile.TemporaryDirectory() as caches:

        def measure(name: str, program: str, seed: int) -> Dict[str, Any]:
            settings, cache = {**work.BARE_RUNS[name], "seed": seed}, f"{caches}/{name}_{seed}"
            return whole_run(
                our_command(settings, None, [f"{program}/scripts/train.py"], cache), [options.core]
            )

        for name in work.BARE_RUNS:
            # The second finds what the first has compiled.
            programs = {"ours": ROOT, "cached": ROOT, "before": old}
            yield name, {label: ("ours", partial(measure, name, x)) for label, x in programs.items()}


def compiled(options: Options) -> Rows:
    compile_seconds: Dict[str, float] = {}

    def ours(settings: work.Settings, has_compiler: bool, seed: int) -> Dict[str, Any]:
        command = our_command({**settings, "seed": seed}, has_compiler=has_compiler)
        return steady_speed(command, [options.core], options.seconds)

    def rltools(row: work.Row, seed: int) -> Dict[str, Any]:
        job = {**work.rltools_row(row), "seed": seed}
        command = peer_command(options.rltools_python, job, "native_peer")
        if row.algo not in compile_seconds:
            compile_seconds[row.algo] = seconds_of(command(""), [options.core])
        figures = steady_speed(command, [options.core], options.seconds)
        return {**figures, "compile_seconds": compile_seconds[row.algo]}

    for name, (row, settings, peer) in work.COMPILED_ROWS.items():
        settings = settings or work.our_row(row)
        theirs = partial(_time_row, options, peer, row, [options.core], 1)
        yield (
            name,
            {
                "ours": ("ours", partial(ours, settings, True)),
                "no compiler": ("ours", partial(ours, settings, False)),
                peer: (peer, partial(rltools, row) if peer == "rltools" else theirs),
            },
        )


def solved(options: Options) -> Rows:
    earlier = load(options.results)["parts"].get("solved", {})
    for name in zoo.TASKS:
        variants: Variants = {"ours": ("ours", partial(solving.ours, name, [options.core]))}
        for side in PEERS:
            before = earlier.get(name, {}).get(side) if options.keep_recipes else None
            recipe = before and before["runs"][0]["recipe"]
            variants[side] = side, solving.Peer(name, side, options.peers_python, [options.core], recipe)
        yield name, variants


def _pairs(options: Options, base: work.Settings, pairs: Dict[str, Dict[str, work.Settings]]) -> Rows:
    for name, pair in pairs.items():
        variants: Variants = {
            label: ("ours", partial(_time_ours, options, {**base, **changes}, None))
            for label, changes in pair.items()
        }
        yield name, variants


def replay(options: Options) -> Rows:
    return _pairs(options, work.our_row(work.ROWS["dqn_small"]), work.REPLAY_PAIRS)


def tricks(options: Options) -> Rows:
    def measure(row: work.Row, switch: str, seed: int) -> Dict[str, Any]:
        settings = {**work.our_row(row), "train.threads": 1, "train.native": False, "seed": seed}
        command = our_command(settings, None, ["-m", "benchmarks.speed.without", switch])
        return steady_speed(command, [options.core], options.seconds)

    for name, trick in work.TRICKS.items():
        switches = {"with": "none", "without": trick.switch}
        yield name, {key: ("ours", partial(measure, work.ROWS[trick.row], x)) for key, x in switches.items()}


def overlap(options: Options) -> Rows:
    return _pairs(options, work.our_row(work.OVERLAP_ROW), work.OVERLAP_PAIRS)


def actions(options: Options) -> Rows:
    return _pairs(options, work.ACTION_SETTINGS, work.ACTION_PAIRS)


def memory(options: Options) -> Rows:
    with _checked_out(work.RELEASE_0_1_0) as old:

        def released(preset: str, seed: int) -> Dict[str, Any]:
            settings = {**work.MEMORY_SETTINGS, "train.threads": 1, "seed": seed}
            command = our_command(settings, preset, [f"{old}/scripts/train.py"])
            return steady_speed(command, [options.core], options.seconds)

        for preset in work.MEMORY_PRESETS:
            ours = partial(_time_ours, options, work.MEMORY_SETTINGS, preset)
            yield preset, {"ours": ("ours", ours), "0.1.0": ("ours", partial(released, preset))}


def matmul(options: Options) -> Rows:
    def measure(seed: int) -> Dict[str, Any]:
        command = [options.peers_python, "-m", "benchmarks.speed.matmul"]
        output = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, [options.core]))
        return {"gflops": float(output)}

    yield "float32", {"machine": ("sb3", measure)}


_BESIDE_PEERS = [one_core, two_cores, compiled, solved]
_OURS_ALONE = [bare, replay, tricks, overlap, actions, memory]
PARTS = {part.__name__: part for part in (*_BESIDE_PEERS, *_OURS_ALONE, matmul)}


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
    pairs = [*work.REPLAY_PAIRS, *work.TRICKS, *work.OVERLAP_PAIRS, *work.ACTION_PAIRS]
    rows = [*work.ROWS, *work.COMPILED_ROWS, *work.BARE_RUNS, *zoo.TASKS, *pairs]
    rows += [*work.MEMORY_PRESETS, "float32"]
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
