"""Runs side by side, each in a process of its own, on this machine or as Ray tasks."""

import concurrent.futures
import contextlib
import importlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Callable, ContextManager, Dict, Iterable, Iterator, List, NamedTuple, Optional

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError, WriteError
from rl_estimator.storage.files import writing_to
from rl_estimator.system import processes, ray_cluster
from rl_estimator.system.interrupts import (
    SEED_KILLED_AFTER,
    SEEDS_AWAITED_FOR,
    StoppedCleanly,
    exit_codes,
    stop_seconds,
    waits_for,
)
from rl_estimator.system.process_setup import log_to_stderr, set_up_process
from rl_estimator.system.processes import KILLED, guarded

LOG = "train.log"
POLL_SECONDS = 0.2
WARNING = "WARNING: "
_MOST_LOG_BYTES = 1 << 20  # Of a log's end.
_MOST_REPORT_BYTES = 4096  # A pipe holds this much without a reader.
_SECONDS_FOR_ITS_GUARD = 2
_STARTED = "INFO: Started.\n"
_MOST_CAUSE_CHARACTERS = 1000
_STOP_LINES = (f"{WARNING}Stopped", f"{WARNING}Gave up", KILLED)
_KILLED_CODES = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)


class Job(NamedTuple):
    task: str  # Our `module:function`. The new process calls it with this job.
    model_dir: str
    settings: Dict[str, Any]
    directory: str  # The user's, which relative paths and module names start from.
    arguments: Dict[str, Any] = {}


class Ending(NamedTuple):
    failure: Optional[str] = None
    result: Any = None  # What the task returned: a little plain data.
    was_killed: bool = False  # From outside, as when its machine is preempted.
    has_saved: bool = False  # It was asked to stop, and saved first.
    is_outage: bool = False  # The disk or the cluster failed, whatever the job was.


class Pool(NamedTuple):
    size: int  # How many jobs run at once. Further ones wait.
    submit: Callable[[Job], "concurrent.futures.Future[Ending]"]


def pool_for(config: Config, at_once: Optional[int] = None) -> ContextManager[Pool]:
    """Unless told, as many at once as there are cores for. On leaving, running jobs save and stop."""
    return (_on_ray if config.distributed.parallel_seeds else _on_this_machine)(config, at_once)


def ending_of(future: "concurrent.futures.Future[Ending]") -> Ending:
    error = future.exception()
    return Ending(str(error), is_outage=True) if error else future.result()


def _room_here(config: Config) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    local_actors = 0 if config.distributed.address else config.distributed.actors
    return max(1, cores // (config.train.threads + local_actors))


@contextlib.contextmanager
def _on_this_machine(config: Config, at_once: Optional[int]) -> Iterator[Pool]:
    size, stop, futures = at_once or _room_here(config), threading.Event(), []
    with concurrent.futures.ThreadPoolExecutor(size) as threads:

        def submit(job: Job) -> "concurrent.futures.Future[Ending]":
            futures.append(threads.submit(_supervise, job, stop.is_set))
            return futures[-1]

        try:
            yield Pool(size, submit)
        finally:
            stop.set()
            _wait_for_jobs(futures)


@contextlib.contextmanager
def _on_ray(config: Config, at_once: Optional[int]) -> Iterator[Pool]:
    threads, distributed = config.train.threads, config.distributed
    calls, futures = [], []
    with ray_cluster.connected(distributed.address, (at_once or _room_here(config)) * threads) as ray:
        shared_actors = distributed.actors if distributed.address else 0
        # Learners that held all of a cluster's CPUs would wait for their actors for ever.
        cpus = 0 if shared_actors else threads
        task = ray.remote(num_cpus=cpus, runtime_env=ray_cluster.runtime_env())(_supervise)
        room = int(ray.cluster_resources().get("CPU", 0)) // (threads + shared_actors)

        def submit(job: Job) -> "concurrent.futures.Future[Ending]":
            calls.append(task.remote(job))
            futures.append(calls[-1].future())
            return futures[-1]

        try:
            yield Pool(at_once or max(1, room), submit)
        finally:
            for call in calls:
                ray.cancel(call)
            _wait_for_jobs(futures)


@waits_for("the runs to save and stop")
def _wait_for_jobs(futures: Iterable["concurrent.futures.Future[Ending]"]) -> None:
    concurrent.futures.wait(futures, stop_seconds() + SEEDS_AWAITED_FOR)


def last_lines(log: Path) -> List[str]:
    """What the run's latest process printed."""
    try:
        with open(log, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _MOST_LOG_BYTES, 0))
            text = file.read(_MOST_LOG_BYTES).decode(errors="replace")
        return text.rpartition(_STARTED)[2].strip().splitlines()
    except OSError:
        return []


def _supervise(job: Job, stopped: Callable[[], bool] = bool) -> Ending:
    """Runs one job's process to its end."""
    if stopped():
        return Ending()
    log = Path(job.model_dir) / LOG
    with writing_to(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "ab", buffering=0) as output:
            output.write(_STARTED.encode())
            process = processes.start_python(
                __name__, "_work()", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, bufsize=0
            )
    assert process.stdin and process.stdout
    with process:
        with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):  # The first is how Ray cancels a task.
            unsent = json.dumps(job).encode() + b"\n"  # An argument could hold only 128 KiB.
            while unsent:
                unsent = unsent[process.stdin.write(unsent) :]
            while process.poll() is None and not stopped():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(stop_seconds() + SEED_KILLED_AFTER + _SECONDS_FOR_ITS_GUARD)
        processes.kill_group(process.pid)
        os.set_blocking(process.stdout.fileno(), False)
        report = (process.stdout.read(_MOST_REPORT_BYTES) or b"").decode(errors="replace")
    try:
        ending = Ending(*json.loads(report))
    except ValueError:  # Exit 0 is no proof: a simulator's compiled code can end the process with it.
        ending = None
    if ending and not ending.failure and not process.returncode:
        return ending
    ending = ending or Ending()
    cause = ending.failure or _cause(process.returncode, last_lines(log))
    return ending._replace(
        failure=f"{cause} See {log}", result=None, was_killed=process.returncode in _KILLED_CODES
    )


def _cause(code: int, lines: List[str]) -> str:
    """Of a process that gave no report."""
    if code > 128 or code == -signal.SIGKILL:  # After a signal, it or its guard says how far it came.
        said = [line for line in lines if line.startswith(_STOP_LINES)]
        if said:
            return said[-1]
    if lines and 0 < code <= 128:
        return lines[-1]
    return f"Its process ended with {processes.how_it_ended(code)} before it had finished."


def _work() -> None:
    """A job's process. It reads the job, stops when its input closes, and reports on its output."""

    def stop_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    def report(ending: Ending) -> None:
        os.write(pipe, json.dumps(ending, ensure_ascii=False).encode(errors="replace"))

    job = Job(*json.loads(sys.stdin.buffer.readline()))
    pipe = os.dup(1)  # Not the log, which a full disk would swallow.
    os.dup2(2, 1)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    log_to_stderr("%(levelname)s: %(message)s")
    logging.raiseExceptions = False
    set_up_process()
    try:
        with guarded(SEED_KILLED_AFTER), exit_codes():
            if os.path.isdir(job.directory):
                os.chdir(job.directory)
            module, _, function = job.task.partition(":")
            result = getattr(importlib.import_module(module), function)(job)
    except StoppedCleanly:
        report(Ending(has_saved=True))
        raise
    except UserError as error:
        message = " ".join(str(error).split())
        report(Ending(message[:_MOST_CAUSE_CHARACTERS], is_outage=isinstance(error, WriteError)))
        sys.exit(message)
    report(Ending(result=result))
