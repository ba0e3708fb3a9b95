"""Kills training runs with SIGKILL at random moments, and compares each with an undisturbed twin.

A twin is an ordinary `scripts/train.py` process. The runs that get killed are the same command, forked from
this process once TensorFlow is imported, which spares a hundred imports. They tell us through a pipe when
a save begins and ends, in warm-up or after it, and are otherwise unchanged.
"""

import argparse
import collections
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
from rl_estimator.cli.main import main as command
from rl_estimator.envs.registries import import_gym
from rl_estimator.hooks.checkpoint import CheckpointHook, Saving
from rl_estimator.system.compat import tf

FORMAT_VERSION = 1

# Replay wraps round, and no period is a multiple of another.
COMMON = {
    "network.hidden": [32, 32],
    "replay.capacity": 1500,
    "train.env_steps": 6000,
    "train.collect_steps": 64,
    "train.updates": 8,
    "train.batch_size": 16,
    "train.log_every_steps": 110,
    "train.xla": False,
    "eval.every_steps": 700,
    "eval.episodes": 1,
    "checkpoint.every_steps": 150,
    "checkpoint.keep": 2,
}
_APPLIED = "rl_estimator.envs.applied"
_TEACHER, _LOG = "teacher", "teacher.npz"  # In the folder where the runs take place.
KINDS: Dict[str, Dict[str, Any]] = {
    "dqn_priorities_xla": {"env.id": "CartPole-v1", "replay.prioritized": True, "train.xla": True},
    "ddpg_parameter_noise": {
        "env.id": "Pendulum-v1",
        "agent.algo": "ddpg",
        "exploration.kind": "parameter_noise",
    },
    "recurrent": {
        "env.id": "CartPole-v1",
        "network.core": "lstm",
        "network.core_size": 16,
        "replay.sequence_length": 4,
        "replay.burn_in": 2,
    },
    "reinforce": {
        "env.id": "CartPole-v1",
        "agent.algo": "reinforce",
        "train.warmup_steps": 0,
        "train.updates": 1,
    },
    # Its warm-up shows nothing, so it is made longer and its actions are held.
    "sac_searching": {"env.id": "MountainCarContinuous-v0", "env.max_episode_steps": 100},
    "several_environments": {
        "env.id": "Pendulum-v1",
        "agent.algo": "td3",
        "env.num_envs": 3,
        "exploration.kind": "ornstein_uhlenbeck",
    },
    "ppo_recurrent": {
        "env.id": "Pendulum-v1",
        "agent.algo": "ppo",
        "network.core": "gru",
        "network.core_size": 16,
        "replay.sequence_length": 4,
        "train.batch_size": 4,
        "env.num_envs": 2,
    },
    "hindsight": {"env.id": f"{_APPLIED}:BitFlip", "env.kwargs": {"bits": 5}, "replay.prioritized": True},
    "mixed_actions_overlap": {"env.id": "rl_estimator.envs.tasks:ToolAndForce", "train.overlap": True},
    # Evaluation takes training's place, on other data. The run stops for its patience.
    "one_licence": {
        "env.id": f"{_APPLIED}:Inventory",
        "env.kwargs": {"products": 5},
        "env.single_instance": True,
        "env.info_metrics": {"fill_rate": "last"},
        "eval.env_kwargs": {"period": "validation"},
        "train.patience_evaluations": 4,
    },
    "warm_start": {"env.id": "CartPole-v1", "train.warm_start_from": _TEACHER},
    "log": {"data.files": [_LOG], "data.updates": 3000, "agent.algo": "iql", "eval.every_steps": 0},
}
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


def _make_teacher() -> None:
    """In processes of its own, since this one must not hold a session when it forks."""
    _run_script("train", _TEACHER, ["--env=CartPole-v1", *_flags(COMMON)]).check_returncode()
    _run_script("evaluate", _TEACHER, [f"--record={_LOG}"]).check_returncode()


def try_kind(settings: Dict[str, Any], kills: int, chance: random.Random, scratch: Path) -> Dict[str, Any]:
    """Starts as many runs as it takes to land `kills` kills, and finishes each."""
    flags = _flags(settings)
    os.chdir(scratch)
    if "data.files" in settings or "train.warm_start_from" in settings:
        _make_teacher()
    twin = _run_script("train", scratch / "twin", flags)
    if twin.returncode or "XLA cannot compile" in twin.stderr:
        raise RuntimeError(f"The twin failed:\n{twin.stderr}")
    variables, metrics = _outcome(scratch / "twin")
    landed: Counter[str] = collections.Counter()
    seen: Dict[str, List[float]] = collections.defaultdict(list)
    runs = []
    while sum(landed.values()) < kills:
        folder, log = scratch / f"run_{len(runs)}", scratch / f"run_{len(runs)}.log"
        before = sum(landed.values())
        while True:
            victim = Victim([f"--model_dir={folder}", *flags], log)
            kill = sum(landed.values()) < kills
            if kill:
                _wait_for_moment(victim, seen, chance, is_first=sum(landed.values()) == before)
            ending = victim.end(kill)
            if ending == "failed":
                raise RuntimeError(f"A resumed run failed:\n{log.read_text()}")
            if ending == "finished":
                break
            landed[ending] += 1
        found, lines = _outcome(folder)
        differing = sorted(name for name in {*variables, *found} if variables.get(name) != found.get(name))
        kills_here = sum(landed.values()) - before
        runs.append({"kills": kills_here, "differing_variables": differing, "same_metrics": lines == metrics})
    return {"settings": settings, "variables": len(variables), "landed": dict(landed), "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300, help="in all, shared among the kinds")
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--env_steps", type=int, default=COMMON["train.env_steps"])
    parser.add_argument("--seed", type=int, default=0, help="of the runs and of the moments")
    parser.add_argument("--out", type=lambda name: Path(name).resolve(), default=RESULTS / "kills.json")
    options = parser.parse_args()
    import_gym()
    chance, started, kinds = random.Random(options.seed), time.monotonic(), {}
    for number, kind in enumerate(options.kinds):
        settings = {**COMMON, **KINDS[kind], "seed": options.seed, "train.env_steps": options.env_steps}
        if "data.files" in settings:
            del settings["train.env_steps"], settings["train.collect_steps"], settings["replay.capacity"]
        kills = len(range(number, options.kills, len(options.kinds)))
        with tempfile.TemporaryDirectory() as scratch:
            kinds[kind] = result = try_kind(settings, kills, chance, Path(scratch))
            os.chdir(ROOT)
        print(kind, result["landed"], result["runs"], flush=True)
    runs = [run for result in kinds.values() for run in result["runs"]]
    landed = sum((collections.Counter(result["landed"]) for result in kinds.values()), collections.Counter())
    summary = {
        "kills": sum(run["kills"] for run in runs),
        "inside_a_save": landed["inside_a_save"] + landed["inside_a_warmup_save"],
        "inside_a_warmup_save": landed["inside_a_warmup_save"],
        "runs": len(runs),
        "identical_runs": sum(run["same_metrics"] and not run["differing_variables"] for run in runs),
        "seconds": round(time.monotonic() - started),
        "cpu_seconds": round(sum(os.times()[:4])),
    }
    results = {"format_version": FORMAT_VERSION, "tensorflow": tf.__version__, **summary, "kinds": kinds}
    options.out.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(summary))
    sys.exit(summary["identical_runs"] != summary["runs"])


if __name__ == "__main__":
    main()
