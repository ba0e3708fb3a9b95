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

from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.resolving import resolve, resume_with
from rl_estimator.config.schema import Config
from rl_estimator.distributed import cluster
from rl_estimator.envs.factory import make_env
from rl_estimator.errors import UserError
from rl_estimator.interrupts import Interrupts
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.storage.seeds_folder import SeedsFolder
from rl_estimator.storage.watching import MetricsReader
from rl_estimator.training.progress import Progress

LOG = "train.log"
_POLL_SECONDS = 0.2
_STARTED, _WARNING = "INFO: Started.\n", "WARNING: "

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
    known, stored = folder.read() if folder.exists() else ([], {})
    seeds = seeds or known
    settings = _shared_settings(config, stored, [folder.run(seed) for seed in known])
    config = load_config(None, settings)
    jobs = {seed: _job(folder.run(seed).path, seed, settings) for seed in seeds}
    launch = _on_ray if config.distributed.parallel_seeds else _on_this_machine
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        try:
            stack.enter_context(own.locked())
            folder.write(sorted({*known, *seeds}), settings)
        except OSError as error:
            raise UserError(f"Cannot write to {folder.path}: {error.strerror}.") from None
        with launch(jobs, config) as futures:
            failures = _watch(futures, folder, config.train.env_steps, interrupts.pending)
        if interrupts.pending():
            logger.warning("Stopped and saved. The same command resumes.")
    return failures


def _shared_settings(config: Config, stored: Dict[str, Any], runs: List[RunFolder]) -> Dict[str, Any]:
    """Refuses here, once, what every seed would refuse."""
    chosen = {key: value for key, value in chosen_settings(config).items() if key != "seed"}
    started = [run for run in runs if Checkpoints(run.path).all()]
    if started:
        resume_with(started[0].config(), load_config(None, chosen))
    # As in a single run, a corrected command starts anew while there is nothing to lose.
    settings = {**stored, **chosen} if started or not config.env.id else chosen
    config = load_config(None, settings)
    with contextlib.closing(make_env(config.env)) as env:
        resolved = resolve(config, env.spec).flat()
    # A seed that is added after the total was raised then follows the same schedules as the others.
    return {**settings, **{key: resolved[key] for key in ("agent.schedule_steps", "exploration.decay_steps")}}


def _job(path: Path, seed: int, settings: Dict[str, Any]) -> _Job:
    settings = {**settings, "seed": seed}
    if settings.get("checkpoint.export_best_to"):
        settings["checkpoint.export_best_to"] = os.path.join(settings["checkpoint.export_best_to"], path.name)
    return _Job(str(path), settings, os.getcwd())


def _seeds_at_once(config: Config) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    local_actors = 0 if config.distributed.address else config.distributed.actors
    return max(1, cores // (config.train.threads + local_actors))


@contextlib.contextmanager
def _on_this_machine(jobs: Dict[int, _Job], config: Config) -> Iterator[Futures]:
    stop = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(_seeds_at_once(config)) as pool:
        try:
            yield {seed: pool.submit(_supervise, job, stop.is_set) for seed, job in jobs.items()}
        finally:
            stop.set()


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
            concurrent.futures.wait(futures.values())


def _watch(
    futures: Futures, folder: SeedsFolder, total: int, interrupted: Callable[[], bool]
) -> Dict[int, Optional[str]]:
    readers = {seed: MetricsReader(folder.run(seed).path) for seed in futures}
    steps, scores = dict.fromkeys(futures, 0), {}
    failures: Dict[int, Optional[str]] = {}

    def read() -> int:
        for seed, reader in readers.items():
            for record in reader.read_new():
                steps[seed] = min(record["env_steps"], total)
                if record["kind"] == "eval":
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
        return log.read_text(errors="replace").rpartition(_STARTED)[2].strip().splitlines()
    except OSError:
        return []


def _supervise(job: _Job, stopped: Callable[[], bool] = bool) -> Optional[str]:
    """Runs one seed's process to its end. Returns why it failed, if it did."""
    if stopped():
        return None
    log = Path(job.model_dir) / LOG
    log.parent.mkdir(parents=True, exist_ok=True)
    with open(log, "ab", buffering=0) as output:
        output.write(_STARTED.encode())
        # Leaving `with` closes its input, upon which it saves and exits.
        with subprocess.Popen(
            [sys.executable, "-u", "-c", f"from {__name__} import _train; _train()", json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path)},
            start_new_session=True,
        ) as process:
            with contextlib.suppress(KeyboardInterrupt):  # How Ray cancels a task.
                while process.poll() is None and not stopped():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
    if not process.returncode:
        return None
    lines = _last_lines(log)
    cause = lines[-1] if lines and process.returncode > 0 else f"Ended by signal {-process.returncode}."
    return f"{cause} See {log}"


def _train() -> None:
    """A seed's process."""

    def stop_with_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    job = _Job(*json.loads(sys.argv[1]))
    if os.path.isdir(job.directory):
        os.chdir(job.directory)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.getLogger("rl_estimator").addHandler(handler)
    logging.getLogger("rl_estimator").setLevel(logging.INFO)
    logging.getLogger("rl_estimator").propagate = False

    from rl_estimator.experiment import Experiment

    try:
        Experiment(job.settings, job.model_dir).train()
    except UserError as error:
        sys.exit(" ".join(str(error).split()))
