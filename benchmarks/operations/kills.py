"""Kills training runs with SIGKILL at random moments, and compares each with an undisturbed twin.

A twin and the runs that get killed are the same command, forked from this process once TensorFlow is
imported, which spares hundreds of imports. They tell us through a pipe when a save begins and ends, in
warm-up or after it, and are otherwise unchanged.
A finished kind replaces its old figures in the results file.
"""

import argparse
import collections
import csv
import gc
import json
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any, Counter, Dict, List, Optional, Tuple

import rl_estimator.runs.experiment  # noqa: F401  (Imported once, before the forks.)
from benchmarks import RESULTS, ROOT
from benchmarks.operations.kinds import (
    COMMON,
    IN_AN_ENVIRONMENT,
    KINDS,
    LOG,
    OF_THE_TEACHER,
    PATHS,
    TABLE,
    TEACHER,
    Kind,
)
from benchmarks.operations.tables import is_identical
from rl_estimator.cli.main import main as command
from rl_estimator.config.schema import BASE
from rl_estimator.envs.registries import import_gym
from rl_estimator.hooks.checkpoint import CheckpointHook, Saving
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system.compat import tf

FORMAT_VERSION = 2
AIMS = {"start_up": 0.15, "training": 0.45, "save": 0.4}
_TIMED = ("time", "wall_seconds", "steps_per_second", "seconds_")
_PATIENCE_SECONDS = 120
_BEGIN, _END, _BEGIN_IN_WARMUP, _END_IN_WARMUP = b"(", b")", b"[", b"]"
_PHASES = {  # By the last event.
    None: "before_a_save",
    _BEGIN: "inside_a_save",
    _END: "between_saves",
    _BEGIN_IN_WARMUP: "inside_a_warmup_save",
    _END_IN_WARMUP: "after_a_warmup_save",
}


class Victim:
    """One life of a run."""

    def __init__(self, arguments: List[str], log: Path) -> None:
        self._events, theirs = os.pipe()
        self._last: Optional[bytes] = None
        sys.stdout.flush()
        self._pid = os.fork()
        if not self._pid:
            try:
                _train_and_tell(arguments, log, theirs)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(theirs)

    @property
    def phase(self) -> str:
        return _PHASES[self._last]

    def wait_for_event(self) -> float:
        """Returns the seconds until a save began or ended, or the process did."""
        started = time.perf_counter()
        if not select.select([self._events], [], [], _PATIENCE_SECONDS)[0]:
            self.end(kill=True)
            raise TimeoutError("The run hangs.")
        self._last = os.read(self._events, 1) or self._last
        return time.perf_counter() - started

    def end(self, kill: bool) -> str:
        """Where the kill landed, or `finished` or `failed` if the run ended by itself."""
        if kill:
            os.kill(self._pid, signal.SIGKILL)
        with open(self._events, "rb") as events:
            self._last = events.read()[-1:] or self._last
        status = os.waitpid(self._pid, 0)[1]
        if kill and os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            return self.phase
        return "failed" if status else "finished"


def _train_and_tell(arguments: List[str], log: Path, pipe: int) -> None:
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    save = Saving._commit

    def save_and_tell(saving: Saving, *arguments: Any) -> None:
        has_graph = isinstance(saving, CheckpointHook)
        os.write(pipe, _BEGIN if has_graph else _BEGIN_IN_WARMUP)
        save(saving, *arguments)
        os.write(pipe, _END if has_graph else _END_IN_WARMUP)

    Saving._commit = save_and_tell
    command(["train", *arguments])


def _wait_for_moment(
    victim: Victim, seen: Dict[str, List[float]], chance: random.Random, is_first: bool
) -> None:
    """`seen` gathers how long each phase takes, so that the moments cover it on any machine."""
    aim = chance.choices(list(AIMS), list(AIMS.values()))[0]
    events = {"start_up": 0, "training": chance.choice([2, 4]), "save": chance.choice([1, 3, 5])}[aim]
    if is_first:  # A run's second save is inside any warm-up, and its first has shown how long one takes.
        aim, events = "save", 3
    for _ in range(events):
        phase = victim.phase
        seen[phase].append(victim.wait_for_event())
    length = statistics.median(seen[victim.phase] or [0.5 if aim == "start_up" else 0.02])
    time.sleep(chance.random() * length * (2 if aim == "training" else 1))


def _outcome(folder: Path) -> Tuple[Dict[str, Any], List[Dict[str, Any]]]:
    """Every variable's bytes, and every line of metrics without its timings."""
    reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(folder)))
    variables = {name: reader.get_tensor(name).tobytes() for name in reader.get_variable_to_shape_map()}
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return variables, [{k: v for k, v in line.items() if not k.startswith(_TIMED)} for line in lines]


def _flags(settings: Dict[str, Any]) -> List[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def _run_script(name: str, model_dir: Any, flags: List[str]) -> subprocess.CompletedProcess:
    script = [sys.executable, str(ROOT / "scripts" / f"{name}.py")]
    return subprocess.run([*script, f"--model_dir={model_dir}", *flags], capture_output=True, text=True)


def _make_inputs(settings: Dict[str, Any]) -> None:
    """In processes of their own, since this one must not hold a session when it forks."""
    files = settings.get("data.files", [])
    if (LOG in files or "train.warm_start_from" in settings) and not Path(LOG).exists():
        _run_script("train", TEACHER, _flags(OF_THE_TEACHER)).check_returncode()
        _run_script("evaluate", TEACHER, [f"--record={LOG}", "--episodes=30"]).check_returncode()
    if TABLE in files:
        chance, rows = random.Random(0), [["town", "age", "offer", "reward", "may_0", "may_1", "may_2"]]
        for _ in range(400):
            age, (offer, barred) = chance.uniform(18, 80), chance.sample(range(3), 2)
            known = [chance.choice(["bath", "york"]), age if chance.random() < 0.9 else None]
            reward = chance.gauss(offer * (age - 50) / 10, 1)
            rows.append([*known, offer, reward, *(own != barred for own in range(3))])
        with open(TABLE, "w", newline="") as file:
            csv.writer(file).writerows(rows)


def _require_as_described(kind: Kind, path: str, folder: Path, metrics: List[Dict[str, Any]]) -> None:
    in_force = {
        key for key, value in RunFolder(folder).settings().items() if value and value != BASE.get(key)
    }
    missing = set(kind.shows).difference(in_force, *metrics)
    in_c = Checkpoints(folder).newest_manifest()["path"]
    if missing or set(in_c.values()) != {path == "C"}:
        raise RuntimeError(f"The twin lacks {sorted(missing)}, or took another path than {path}: {in_c}.")


def try_kind(
    kind: Kind, path: str, overrides: Dict[str, Any], kills: int, chance: random.Random, scratch: Path
) -> Dict[str, Any]:
    """Starts as many runs as it takes to land `kills` kills, and finishes each."""
    online = {} if "data.files" in kind.settings else IN_AN_ENVIRONMENT
    settings = {**COMMON, **online, **kind.settings, **PATHS[path]}
    settings.update({key: value for key, value in overrides.items() if key == "seed" or key in settings})
    flags = _flags(settings)
    _make_inputs(settings)
    twin_log = scratch / "twin.log"
    ending = Victim([f"--model_dir={scratch / 'twin'}", *flags], twin_log).end(kill=False)
    if ending == "failed" or "XLA cannot compile" in twin_log.read_text():
        raise RuntimeError(f"The twin failed:\n{twin_log.read_text()}")
    variables, metrics = _outcome(scratch / "twin")
    _require_as_described(kind, path, scratch / "twin", metrics)
    landed: Counter[str] = collections.Counter()
    seen: Dict[str, List[float]] = collections.defaultdict(list)
    runs = []
    while sum(landed.values()) < kills:
        folder, log = scratch / f"run_{len(runs)}", scratch / f"run_{len(runs)}.log"
        resumed_from: List[int] = []
        while True:
            victim = Victim([f"--model_dir={folder}", *flags], log)
            kill = sum(landed.values()) < kills
            if kill:
                _wait_for_moment(victim, seen, chance, is_first=not resumed_from)
            ending = victim.end(kill)
            if ending == "failed":
                raise RuntimeError(f"A resumed run failed:\n{log.read_text()}")
            if ending == "finished":
                break
            landed[ending] += 1
            resumed_from.append(max((saved.env_steps for saved in Checkpoints(folder).all()), default=0))
        found, lines = _outcome(folder)
        differing = sorted(name for name in {*variables, *found} if variables.get(name) != found.get(name))
        runs.append(
            {"resumed_from": resumed_from, "differing_variables": differing, "same_metrics": lines == metrics}
        )
    return {"settings": settings, "variables": len(variables), "landed": dict(landed), "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10, help="for each kind, on each of its paths")
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--env_steps", type=int, default=IN_AN_ENVIRONMENT["train.env_steps"])
    parser.add_argument("--seed", type=int, default=0, help="of the runs and of the moments")
    parser.add_argument("--out", type=lambda name: Path(name).resolve(), default=RESULTS / "kills.json")
    options = parser.parse_args()
    import_gym()
    gc.freeze()  # Or each fork would walk, and so copy, all of TensorFlow's objects.
    kinds = json.loads(options.out.read_text())["kinds"] if options.out.exists() else {}
    overrides, runs = {"seed": options.seed, "train.env_steps": options.env_steps}, []
    os.environ["PYTHONPATH"] = str(ROOT)
    sys.path.insert(0, str(ROOT))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        for name, path in [(own, path) for own in options.kinds for path in KINDS[own].paths]:
            chance, folder = (
                random.Random(f"{options.seed} {name} {path}"),
                Path(tempfile.mkdtemp(dir=scratch)),
            )
            result = try_kind(KINDS[name], path, overrides, options.kills, chance, folder)
            kinds.setdefault(name, {})[path] = {"tensorflow": tf.__version__, **result}
            runs += result["runs"]
            results = {"format_version": FORMAT_VERSION, "kinds": kinds}
            options.out.write_text(json.dumps(results, indent=1) + "\n")
            print(name, path, result["landed"], result["runs"], flush=True)
    sys.exit(not all(map(is_identical, runs)))


if __name__ == "__main__":
    main()
