"""Trains several seeds side by side, each an ordinary run in a process of its own."""

import concurrent.futures
import contextlib
import logging
import os
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

from rl_estimator.algorithms.record import Settings
from rl_estimator.config import resolving
from rl_estimator.config.loading import load_config
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.hooks.stopping import CALLBACK, TIME
from rl_estimator.runs import comparability
from rl_estimator.runs.jobs import (
    LOG,
    POLL_SECONDS,
    WARNING,
    Ending,
    Job,
    ending_of,
    last_lines,
    pool_for,
)
from rl_estimator.runs.planning import choices_on_logs, plan_new
from rl_estimator.runs.publishing import ExportFolder
from rl_estimator.runs.seeds_folder import SeedsFolder, Shared
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import writing_to
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.system.interrupts import SEEDS_AWAITED_FOR, Interrupts
from rl_estimator.system.progress import Progress

Futures = Dict[int, "concurrent.futures.Future[Ending]"]

logger = logging.getLogger(__name__)


def train_seeds(config: Config, model_dir: PathLike, seeds: Optional[List[int]]) -> Dict[int, Ending]:
    """Trains or resumes `seeds`, or else all of the folder's. An ending's result is that of `train`."""
    folder, own = SeedsFolder(model_dir), RunFolder(model_dir)
    if own.exists():
        raise UserError(f"{folder.path} holds a single run. Give a new --model_dir for several seeds.")
    if not folder.exists():
        own.require_ours_or_empty()
    stored = folder.read() if folder.exists() else Shared()
    known, seeds = stored.seeds, seeds or stored.seeds
    shared = _shared(config, stored, folder)._replace(seeds=sorted({*known, *seeds}))
    shared = _comparable(shared, stored, folder, seeds)
    is_named, config = config._origin.names_export_folder, load_config(None, shared.settings)
    with Interrupts(SEEDS_AWAITED_FOR) as interrupts, contextlib.ExitStack() as stack:
        with writing_to(folder.path):
            stack.enter_context(own.locked())
            setting = config.checkpoint.export_best_to
            exports = None if setting is None else ExportFolder(folder.path, setting, is_named).path
            folder.write(shared)
        defaults = _siblings_values(folder, known)
        jobs = {seed: _job(folder.run(seed).path, seed, shared.settings, defaults, exports) for seed in seeds}
        with pool_for(config) as pool:
            futures = {seed: pool.submit(job) for seed, job in jobs.items()}
            total = config.data.updates if config.learns_from_logs else config.train.env_steps
            endings = _watch(futures, folder, total, interrupts.pending)
        if interrupts.pending():
            _report_stop({seed: futures[seed] for seed in seeds if seed not in endings}, folder)
    return {**endings, **_unlike_seeds(folder, endings)}


def _started(folder: SeedsFolder, seeds: List[int]) -> List[RunFolder]:
    return [run for run in map(folder.run, seeds) if Checkpoints(run.path).all()]


def _siblings_values(folder: SeedsFolder, seeds: List[int]) -> Settings:
    """What a seed that begins later takes from the first, whatever has become of the defaults."""
    for run in _started(folder, seeds):
        its_own = {*run.identity().get("undecided", {}), "checkpoint.export_best_to"}
        return {key: value for key, value in run.settings().items() if key not in its_own}
    return {}


def _shared(requested: Config, stored: Shared, folder: SeedsFolder) -> Shared:
    """Refuses here, once, what every seed would refuse."""
    started = _started(folder, stored.seeds)
    if started:
        chosen = resolving.choices_on_resume(requested, stored.preset, started[0].has_first_defaults())
    else:
        resolving.require_todays_defaults(requested)
        chosen = requested.choices()
        if requested.env.id or requested.learns_from_logs:  # As in one run, a corrected command starts anew.
            stored = Shared(preset=resolving.preset_record(requested))
    chosen.pop("seed", None)
    if chosen.get("data.files") or stored.settings.get("data.files"):
        chosen = choices_on_logs(chosen, stored.preset, has_environment=True)
    settings = {**stored.settings, **chosen}
    if started:
        spec = EnvSpec.from_json(started[0].identity()["spaces"])
        config = resolving.resolve(resolving.resume_with(started[0].settings(), chosen), spec)
    else:
        config = plan_new(load_config(settings)).config
    # A seed that is added after the total was raised then follows the same schedules as the others.
    settings.update({key: config.flat()[key] for key in ("agent.schedule_steps", "exploration.decay_steps")})
    return stored._replace(settings=settings)


def _comparable(shared: Shared, stored: Shared, folder: SeedsFolder, seeds: List[int]) -> Shared:
    """Refuses to train `seeds` as another experiment than the folder's others."""
    config = load_config({**_siblings_values(folder, shared.seeds), **shared.settings})
    started = [seed for seed in shared.seeds if _started(folder, [seed])]
    if not started:
        return shared._replace(sources=comparability.source_checksums(config))
    runs = [folder.run(seed) for seed in started]
    theirs = [run.config().flat() for run in runs]
    changed = [
        key
        for key, value in shared.settings.items()
        if comparability.affects_learning(key)
        and (key, value) not in stored.settings.items()
        and any(value != own[key] for own in theirs)
    ]
    if changed and set(seeds) != set(started):
        raise UserError(
            f"The seeds of a folder are one experiment, so {', '.join(changed)} can change only for exactly "
            f"those that have begun: --seeds={','.join(map(str, started))}. Or give a new --model_dir."
        )
    if not set(seeds) <= set(started):
        comparability.require_same_sources(shared.sources, config)
        difference = comparability.task_difference(runs[0].identity(), plan_new(config).identity())
        if difference:
            raise comparability.changed_task(difference)
        if shared.changed:
            raise UserError(
                f"{', '.join(shared.changed)} changed while this folder's seeds trained, so a new seed could "
                "not be compared with them. Give it a new --model_dir."
            )
    return shared._replace(changed=sorted({*shared.changed, *changed}))


def _unlike_seeds(folder: SeedsFolder, endings: Dict[int, Ending]) -> Dict[int, Ending]:
    """A log can also be replaced while a seed waits for its turn."""
    unlike: Dict[int, Ending] = {}
    started = _started(folder, folder.read().seeds)
    for seed in (seed for seed, ending in endings.items() if not ending.failure):
        difference = comparability.difference(started[0], folder.run(seed))
        if difference:
            unlike[seed] = Ending(
                f"It differs from {started[0].path.name} in {difference}. Delete one of the two."
            )
    return unlike


def _job(path: Path, seed: int, settings: Settings, defaults: Settings, exports: Optional[Path]) -> Job:
    """A seed that has begun has its own values for all that the user has not chosen."""
    settings = {**({} if Checkpoints(path).all() else defaults), **settings, "seed": seed}
    if exports:
        settings["checkpoint.export_best_to"] = str(exports / path.name)
    return Job(f"{__name__}:_train", str(path), settings, os.getcwd())


def _report_stop(futures: Futures, folder: SeedsFolder) -> None:
    """`futures` are the seeds that had not ended. One that never started has nothing to report."""
    unsaved = False
    for seed, future in futures.items():
        silence = Ending(f"It has not answered. See {folder.run(seed).path / LOG}")
        if future.done() and future.exception():  # Ray has cancelled it.
            continue
        ending = future.result() if future.done() else silence
        if ending.failure and not ending.has_saved:
            unsaved = True
            logger.warning("Seed %d stopped without saving. %s", seed, ending.failure)
    logger.warning("%s The same command resumes.", "Stopped." if unsaved else "Stopped and saved.")


def _watch(
    futures: Futures, folder: SeedsFolder, total: int, interrupted: Callable[[], bool]
) -> Dict[int, Ending]:
    readers = {seed: MetricsReader(folder.run(seed).path) for seed in futures}
    steps, scores = dict.fromkeys(futures, 0), {}
    endings: Dict[int, Ending] = {}

    def read() -> int:
        for seed, reader in readers.items():
            for record in reader.stream():
                steps[seed] = min(max(record["env_steps"], steps[seed]), total)
                if record["kind"] == "eval" and "return_mean" in record:
                    scores[f"seed {seed}"] = record["return_mean"]
        return sum(steps.values())

    with contextlib.closing(Progress(total * len(futures), read())) as progress:
        while len(endings) < len(futures) and not interrupted():
            running = {future: seed for seed, future in futures.items() if seed not in endings}
            done, _ = concurrent.futures.wait(running, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            progress.show_scores(read(), scores)
            for future in done:
                seed = running[future]
                endings[seed] = ending = ending_of(future)
                for line in last_lines(folder.run(seed).path / LOG):
                    if line.startswith(WARNING):
                        progress.say(f"Seed {seed}: {line[len(WARNING) :]}")
                progress.say(f"Seed {seed} {_outcome(ending, total)}.")
    return dict(sorted(endings.items()))


def _outcome(ending: Ending, total: int) -> str:
    if ending.failure:
        return "failed"
    if ending.result and ending.result["stopped_by"] in (TIME, CALLBACK):
        return f"is unfinished, at step {ending.result['env_steps']:,} of {total:,}"
    return "is done"


def _train(job: Job) -> Dict[str, Any]:
    """In the seed's process."""
    from rl_estimator.runs.experiment import Experiment

    return Experiment(job.settings, job.model_dir).train()
