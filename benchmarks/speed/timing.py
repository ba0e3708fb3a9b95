"""Starts one training process, pinned, and times it from outside by its metrics.jsonl."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from benchmarks import ROOT

TIMEOUT_SECONDS = 900
_TRAIN = str(ROOT / "scripts" / "train.py")

Line = Dict[str, Any]
Command = Callable[[str], List[str]]  # From a run folder to a command line.


class RunError(Exception):
    pass


class Trace(NamedTuple):
    lines: List[Line]  # `time` counts from the start of the process.
    peak_mb: float
    cpu_share: float  # Well under 1 on one core means that something else was using it.


def our_command(
    settings: Dict[str, Any],
    cache: Optional[str] = None,
    has_compiler: bool = True,
) -> Command:
    """Without a `cache` of compiled code, each run starts with an empty one."""
    start = [*([] if has_compiler else ["CC=/missing/cc"]), sys.executable, _TRAIN]
    flags = [f"--set={key}={_yaml(value)}" for key, value in settings.items()]
    return lambda folder: [
        "env",
        f"XDG_CACHE_HOME={cache or folder + '.cache'}",
        *start,
        f"--model_dir={folder}",
        *flags,
    ]


def _yaml(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def peer_command(python: str, job: Dict[str, Any], module: str = "peer") -> Command:
    return lambda folder: [python, "-m", f"benchmarks.speed.{module}", folder, json.dumps(job)]


def steady_speed(command: Command, cores: Sequence[int], seconds: float) -> Dict[str, Any]:
    """Start-up, then the speed over at least `seconds`."""

    def window(lines: List[Line]) -> List[Line]:
        # The period after the first line is left out: JAX is still compiling in it.
        return _learning(lines)[1:]

    def is_enough(lines: List[Line]) -> bool:
        steady = window(lines)
        return bool(steady) and steady[-1]["time"] - steady[0]["time"] >= seconds

    trace = _follow(command, cores, is_enough)
    if not is_enough(trace.lines):
        raise RunError(f"The run ended before {seconds} s of steady training.")
    first, *_, last = window(trace.lines)
    elapsed = last["time"] - first["time"]
    return {
        "startup_seconds": _learning(trace.lines)[0]["time"],
        "steps_per_second": (last["env_steps"] - first["env_steps"]) / elapsed,
        "peak_mb": trace.peak_mb,
        "cpu_share": trace.cpu_share,
    }


def time_to_solved(command: Command, cores: Sequence[int], aim: float, limit: float) -> Dict[str, Any]:
    """When an evaluation first reached the aim. If none did within `limit`, the run counts as that long."""

    def is_solved(lines: List[Line]) -> bool:
        return any(line["kind"] == "eval" and line["return_mean"] >= aim for line in lines[-1:])

    trace = _follow(command, cores, is_solved, limit)
    solved = is_solved(trace.lines)
    evaluations = [line for line in trace.lines if line["kind"] == "eval"]
    best = max(evaluations, key=lambda line: line["return_mean"], default={})
    return {
        "solved": solved,
        "seconds": best["time"] if solved else limit,
        "env_steps": best.get("env_steps"),
        "return_mean": best.get("return_mean"),
        "peak_mb": trace.peak_mb,
        "cpu_share": trace.cpu_share,
    }


def whole_run(command: Command, cores: Sequence[int]) -> Dict[str, Any]:
    """From the start of the process to its end, and the seconds that each part of training took."""
    started = time.time()
    trace = _follow(command, cores, lambda lines: False)
    seconds, lines = time.time() - started, [line for line in trace.lines if line["kind"] == "train"]
    parts = {key: sum(line[key] for line in lines) for key in lines[-1] if key.startswith("seconds_")}
    parts["seconds_evaluating"] += trace.lines[-1]["time"] - lines[-1]["time"]  # The last one comes after.
    return {"seconds": seconds, **parts, "peak_mb": trace.peak_mb, "cpu_share": trace.cpu_share}


def seconds_of(command: List[str], cores: Sequence[int]) -> float:
    started = time.time()
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    if done.returncode:
        raise RunError(f"This failed: {command}\n{(done.stdout + done.stderr)[-3000:]}")
    return time.time() - started


def _learning(lines: List[Line]) -> List[Line]:
    return [line for line in lines if line["kind"] == "train" and line["updates"]]


def _follow(
    command: Command,
    cores: Sequence[int],
    is_enough: Callable[[List[Line]], bool],
    limit: Optional[float] = None,
) -> Trace:
    """Without a `limit` in seconds, it is an error for the run to go on and on."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        folder = Path(scratch, "run")
        started = time.time()
        process = subprocess.Popen(
            command(str(folder)),
            cwd=ROOT,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        lines: List[Line] = []
        enough = False
        try:
            for line in _tail(folder / "metrics.jsonl", process.pid, started + (limit or TIMEOUT_SECONDS)):
                lines.append({**line, "time": line["time"] - started})
                enough = is_enough(lines)
                if enough:
                    break
        except TimeoutError:
            if limit is None:
                raise RunError(f"The run was stopped after {TIMEOUT_SECONDS} s.") from None
            enough = True
        finally:
            os.kill(process.pid, signal.SIGTERM)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = status
        if status and not enough:
            log.seek(0)
            raise RunError(f"This run failed: {process.args}\n{log.read()[-3000:]}")
        cpu_share = (usage.ru_utime + usage.ru_stime) / (time.time() - started)
        return Trace(lines, usage.ru_maxrss * 1024 / 1e6, cpu_share)


def _tail(path: Path, pid: int, deadline: float):
    """Yields whole lines until the process ends, which it leaves for the caller to reap."""
    offset = 0
    while time.time() < deadline:
        has_ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        if path.exists():
            with path.open("rb") as file:
                file.seek(offset)
                for text in file:
                    if not text.endswith(b"\n"):
                        break  # Still being written. What follows would be its other half.
                    offset += len(text)
                    yield json.loads(text)
        if has_ended:
            return
        time.sleep(0.1)
    raise TimeoutError
