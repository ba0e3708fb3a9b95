"""Trains several seeds side by side, each an ordinary run in a process of its own."""

import concurrent.futures
import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

from rl_estimator import processes
from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.resolving import resolve
from rl_estimator.config.resuming import preset_record, resume_with, with_preset_as_it_was
from rl_estimator.config.schema import Config
from rl_estimator.config.situation import Settings
from rl_estimator.config.warmup import left_to_warmup
from rl_estimator.distributed import cluster
from rl_estimator.envs.factory import make_env
from rl_estimator.errors import UserError
from rl_estimator.guard import KILLED, guarded
from rl_estimator.interrupts import Interrupts, stop_seconds, waits_for
from rl_estimator.process_setup import set_up_process
from rl_estimator.program import SEED_KILLED_AFTER, SEEDS_AWAITED_FOR, stopping_honestly
from rl_estimator.reporting.progress import Progress
from rl_estimator.storage.best_exports import BestExports, exported_to, require_findable
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import writing_to
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.storage.seeds_folder import SeedsFolder, Shared

LOG = "train.log"
_POLL_SECONDS = 0.2
_MOST_LOG_BYTES = 1 << 20  # Of a log's end.
_MOST_REPORT_BYTES = 4096  # A pipe holds this much without a reader.
_SECONDS_FOR_ITS_GUARD = 2
_STARTED, _WARNING = "INFO: Started.\n", "WARNING: "
_FINISHED = "Finished."  # Exit 0 is no proof: a simulator's compiled code can end the process with it.
_STOP_LINES = (f"{_WARNING}Stopped", f"{_WARNING}Gave up", KILLED)
_SAVED = f"{_WARNING}Stopped and saved"

Futures = Dict[int, "concurrent.futures.Future[Optional[str]]"]

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    model_dir: str
    settings: Dict[str, Any]
    directory: str  # The user's, which relative paths and module names start from.


def train_seeds(config: Config, model_dir: PathLike, seeds: Optional[List[int]]) -> Dict[int, Optional[str]]:
    """Trains or resumes `seeds`, or else all of the folder's. Returns, by seed, why it failed or None."""
    folder, own = SeedsFolder(model_dir), RunFolder(model_dir)
    if own.exists():
        raise UserError(f"{folder.path} holds a single run. Give a new --model_dir for several seeds.")
    if not folder.exists():
        own.require_ours_or_empty()
    stored = folder.read() if folder.exists() else Shared()
    known, seeds = stored.seeds, seeds or stored.seeds
    shared = _shared(config, stored, folder)._replace(seeds=sorted({*known, *seeds}))
    config = load_config(None, shared.settings)
    launch = _on_ray if config.distributed.parallel_seeds else _on_this_machine
    with Interrupts(SEEDS_AWAITED_FOR) as interrupts, contextlib.ExitStack() as stack:
        with writing_to(folder.path):
            stack.enter_context(own.locked())
            exports = _exports_folder(folder, config, known)
            folder.write(shared)
        defaults = shared.defaults if _started(folder, known) else {}
        jobs = {seed: _job(folder.run(seed).path, seed, shared.settings, defaults, exports) for seed in seeds}
        with launch(jobs, config) as futures:
            failures = _watch(futures, folder, config.train.env_steps, interrupts.pending)
        if interrupts.pending():
            _report_stop({seed: futures[seed] for seed in seeds if seed not in failures}, folder)
    return failures


def _started(folder: SeedsFolder, seeds: List[int]) -> List[RunFolder]:
    return [run for run in map(folder.run, seeds) if Checkpoints(run.path).all()]


def _shared(requested: Config, stored: Shared, folder: SeedsFolder) -> Shared:
    """Refuses here, once, what every seed would refuse."""
    started = _started(folder, stored.seeds)
    if not started and requested.env.id:  # As in a single run, a corrected command may start anew.
        stored = Shared(preset=preset_record(requested))
    if started:
        first = started[0].config()
        requested = with_preset_as_it_was(requested, stored.preset, first.defaults_version)
    chosen = {key: value for key, value in chosen_settings(requested).items() if key != "seed"}
    if started:
        resume_with(first, load_config(None, chosen))
    settings, defaults = {**stored.settings, **chosen}, stored.defaults if started else {}
    config = load_config(None, {**defaults, **settings})
    with contextlib.closing(make_env(config.env)) as env:
        resolved = resolve(config, env.spec)
    values, undecided = resolved.flat(), left_to_warmup(config, resolved)
    # A seed that is added after the total was raised then follows the same schedules as the others.
    settings.update({key: values[key] for key in ("agent.schedule_steps", "exploration.decay_steps")})
    defaults = {key: value for key, value in values.items() if key not in ("seed", *settings, *undecided)}
    return stored._replace(settings=settings, defaults=defaults)


def _exports_folder(folder: SeedsFolder, config: Config, known: List[int]) -> Optional[Path]:
    """The same for a seed that is added later, from another directory."""
    setting = config.checkpoint.export_best_to
    if setting is None:
        return None
    manifests = [Checkpoints(folder.run(seed).path).newest_manifest() for seed in known]
    exports = BestExports(folder.path, setting, anew=not any(manifests))
    earlier = [Path(place).parent for place in map(exported_to, manifests) if place]
    if not exports.was_recorded and Path(setting) in earlier:
        require_findable(setting, exports.folder)
    exports.record(None)
    return exports.folder


def _job(path: Path, seed: int, settings: Settings, defaults: Settings, exports: Optional[Path]) -> _Job:
    """A seed that has begun has its own values for all that the user has not chosen."""
    settings = {**({} if Checkpoints(path).all() else defaults), **settings, "seed": seed}
    if exports:
        settings["checkpoint.export_best_to"] = str(exports / path.name)
    return _Job(str(path), settings, os.getcwd())


def _seeds_at_once(config: Config) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    local_actors = 0 if config.distributed.address else config.distributed.actors
    return max(1, cores // (config.train.threads + local_actors))


@contextlib.contextmanager
def _on_this_machine(jobs: Dict[int, _Job], config: Config) -> Iterator[Futures]:
    stop = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(_seeds_at_once(config)) as pool:
        futures = {seed: pool.submit(_supervise, job, stop.is_set) for seed, job in jobs.items()}
        try:
            yield futures
        finally:
            stop.set()
            _wait_for_seeds(futures)


@contextlib.contextmanager
def _on_ray(jobs: Dict[int, _Job], config: Config) -> Iterator[Futures]:
    threads, distributed = config.train.threads, config.distributed
    with cluster.connected(distributed.address, _seeds_at_once(config) * threads) as ray:
        # Learners that held all of a cluster's CPUs would wait for their actors for ever.
        cpus = 0 if distributed.actors and distributed.address else threads
        task = ray.remote(num_cpus=cpus, runtime_env=cluster.runtime_env())(_supervise)
        calls = {seed: task.remote(job) for seed, job in jobs.items()}
        futures = {seed: call.future() for seed, call in calls.items()}
        try:
            yield futures
        finally:
            for call in calls.values():
                ray.cancel(call)
            _wait_for_seeds(futures)


@waits_for("the seeds to save and stop")
def _wait_for_seeds(futures: Futures) -> None:
    concurrent.futures.wait(futures.values(), stop_seconds() + SEEDS_AWAITED_FOR)


def _report_stop(futures: Futures, folder: SeedsFolder) -> None:
    """`futures` are the seeds that had not ended. One that never started has nothing to report."""
    unsaved = False
    for seed, future in futures.items():
        failure = future.result() if future.done() and not future.exception() else None
        if not future.done():
            failure = f"It has not answered. See {folder.run(seed).path / LOG}"
        if failure and not failure.startswith(_SAVED):
            unsaved = True
            logger.warning("Seed %d stopped without saving. %s", seed, failure)
    logger.warning("%s The same command resumes.", "Stopped." if unsaved else "Stopped and saved.")


def _watch(
    futures: Futures, folder: SeedsFolder, total: int, interrupted: Callable[[], bool]
) -> Dict[int, Optional[str]]:
    readers = {seed: MetricsReader(folder.run(seed).path) for seed in futures}
    steps, scores = dict.fromkeys(futures, 0), {}
    failures: Dict[int, Optional[str]] = {}

    def read() -> int:
        for seed, reader in readers.items():
            for record in reader.stream():
                steps[seed] = min(record["env_steps"], total)
                if record["kind"] == "eval" and "return_mean" in record:
                    scores[f"seed {seed}"] = record["return_mean"]
        return sum(steps.values())

    with contextlib.closing(Progress(total * len(futures), read())) as progress:
        while len(failures) < len(futures) and not interrupted():
            running = {future: seed for seed, future in futures.items() if seed not in failures}
            done, _ = concurrent.futures.wait(running, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            progress.show_scores(read(), scores)
            for future in done:
                seed, error = running[future], future.exception()
                failures[seed] = str(error) if error else future.result()
                for line in _last_lines(folder.run(seed).path / LOG):
                    if line.startswith(_WARNING):
                        progress.say(f"Seed {seed}: {line[len(_WARNING) :]}")
                progress.say(f"Seed {seed} {'failed' if failures[seed] else 'is done'}.")
    return dict(sorted(failures.items()))


def _last_lines(log: Path) -> List[str]:
    """What the seed's latest process printed."""
    try:
        with open(log, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _MOST_LOG_BYTES, 0))
            text = file.read(_MOST_LOG_BYTES).decode(errors="replace")
        return text.rpartition(_STARTED)[2].strip().splitlines()
    except OSError:
        return []


def _supervise(job: _Job, stopped: Callable[[], bool] = bool) -> Optional[str]:
    """Runs one seed's process to its end. Returns why it failed, if it did."""
    if stopped():
        return None
    log = Path(job.model_dir) / LOG
    with writing_to(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "ab", buffering=0) as output:
            output.write(_STARTED.encode())
            process = processes.start_python(
                __name__, "_train()", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, bufsize=0
            )
    assert process.stdin and process.stdout
    with process:
        with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):  # The first is how Ray cancels a task.
            unsent = json.dumps(job).encode() + b"\n"  # An argument could hold only 128 KiB.
            while unsent:
                unsent = unsent[process.stdin.write(unsent) :]
            while process.poll() is None and not stopped():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(stop_seconds() + SEED_KILLED_AFTER + _SECONDS_FOR_ITS_GUARD)
        processes.kill_group(process.pid)
        os.set_blocking(process.stdout.fileno(), False)
        report = (process.stdout.read(_MOST_REPORT_BYTES) or b"").decode(errors="replace")
    if not process.returncode and report == _FINISHED:
        return None
    cause = report if report not in ("", _FINISHED) else _cause(process.returncode, _last_lines(log))
    return f"{cause} See {log}"


def _cause(code: int, lines: List[str]) -> str:
    """Of a process that gave no report."""
    if code > 128 or code == -signal.SIGKILL:  # After a signal, it or its guard says how far it came.
        said = [line for line in lines if line.startswith(_STOP_LINES)]
        if said:
            return said[-1]
    if lines and 0 < code <= 128:
        return lines[-1]
    return f"Its process ended with {processes.how_it_ended(code)} before it had finished."


def _train() -> None:
    """A seed's process. It reads its job, stops when its input closes, and reports on its output."""

    def stop_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    job = _Job(*json.loads(sys.stdin.buffer.readline()))
    report = os.dup(1)  # Not the log, which a full disk would swallow.
    os.dup2(2, 1)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.getLogger("rl_estimator").addHandler(handler)
    logging.getLogger("rl_estimator").setLevel(logging.INFO)
    logging.getLogger("rl_estimator").propagate = False
    logging.raiseExceptions = False
    set_up_process()
    try:
        with guarded(SEED_KILLED_AFTER), stopping_honestly():
            if os.path.isdir(job.directory):
                os.chdir(job.directory)
            from rl_estimator.runs.experiment import Experiment

            Experiment(job.settings, job.model_dir).train()
    except UserError as error:
        message = " ".join(str(error).split())
        os.write(report, message.encode(errors="replace")[:_MOST_REPORT_BYTES])
        sys.exit(message)
    os.write(report, _FINISHED.encode())
