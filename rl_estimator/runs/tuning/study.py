"""`tune`: a config and a folder in; best.yaml and a verdict out."""

import contextlib
import json
import logging
import numbers
import shutil
from typing import Any, Dict, Optional

from rl_estimator.config import yaml_text
from rl_estimator.config.loading import Source, load_config
from rl_estimator.config.refusals import MAX_EVAL_EPISODES
from rl_estimator.config.resolving import choices_on_resume, preset_record
from rl_estimator.config.schema import Config, nested
from rl_estimator.config.search_space import (
    SpaceSource,
    as_plain,
    default_space,
    in_words,
    load_space,
    stored_space,
)
from rl_estimator.errors import UserError
from rl_estimator.run_spec import RunSpec
from rl_estimator.runs import comparability
from rl_estimator.runs.jobs import pool_for
from rl_estimator.runs.planning import plan_new
from rl_estimator.runs.seeds_folder import SeedsFolder
from rl_estimator.runs.tuning import finals
from rl_estimator.runs.tuning.proposals import Proposer
from rl_estimator.runs.tuning.stages import Interrupted, Stages, settings_of
from rl_estimator.runs.tuning.study_folder import MOST_RERUNS, MOST_TRIALS, UNTUNED, Study, StudyFolder
from rl_estimator.storage.files import write_atomically, writing_to
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.system.importing import import_extra
from rl_estimator.system.interrupts import SEEDS_AWAITED_FOR, Interrupts

_SHOWN_OF_A_TRIAL = {"state", "score", "changes", "failure"}
_WHERE_IT_RUNS = ("distributed.parallel_seeds", "distributed.address")
_NAMING_CODE = ("env.id", "env.wrappers", "agent.algo", "network.torso", "train.callbacks")
_LIMITS = {
    "trials": (2, MOST_TRIALS),
    "finalists": (1, MOST_TRIALS),
    "reruns": (2, MOST_RERUNS),
    "episodes": (1, MAX_EVAL_EPISODES),
    "parallel": (1, MOST_TRIALS),
}

logger = logging.getLogger(__name__)


def tune(
    config: Source,
    model_dir: PathLike,
    trials: Optional[int] = None,
    space: Optional[SpaceSource] = None,
    *,
    finalists: Optional[int] = None,
    reruns: Optional[int] = None,
    episodes: Optional[int] = None,
    prune: Optional[bool] = None,
    parallel: Optional[int] = None,
) -> Dict[str, Any]:
    """Searches for better settings than `config`, tests the winner on fresh seeds, and writes best.yaml.

    If `model_dir` holds the study already it resumes, and what is None stays as it was. `space` is a YAML
    file or a mapping. It returns what `rl-estimator tune --json` prints.
    """
    options = {
        "total": _checked_count("trials", trials),
        "finalists": _checked_count("finalists", finalists),
        "seeds": _checked_count("reruns", reruns),
        "episodes": _checked_count("episodes", episodes),
        "prune": None if prune is None else bool(prune),
    }
    options = {name: value for name, value in options.items() if value is not None}
    at_once = _checked_count("parallel", parallel)
    import_extra("optuna", "tune")
    requested, folder = load_config(config), StudyFolder(model_dir)
    # A new study is checked before its folder is made, and a stored one is read only under the lock.
    new = None if _holds_a_study(folder) else _afresh(requested, space, options)
    with Interrupts(SEEDS_AWAITED_FOR) as interrupts, contextlib.ExitStack() as stack:
        with writing_to(folder.path):
            stack.enter_context(RunFolder(folder.path).locked())
        with interrupts.at_once():
            study = new if new and not folder.exists() else _plan(folder, requested, space, options)
        folder.write(study)
        if not study.trials and folder.trials.exists():  # All that was there had failed.
            with writing_to(folder.trials):
                shutil.rmtree(folder.trials)
        searched = stored_space(study.space)
        logger.info("Searching:%s", "".join(f"\n  {key}: {in_words(v)}" for key, v in searched.items()))
        try:
            with pool_for(load_config(study.settings), at_once) as pool:
                Stages(study, folder, Proposer(searched, study.search_seed), pool, interrupts.pending).run()
        except Interrupted:
            logger.warning("Stopped. The same command resumes.")
        else:
            result = _conclude(study, folder)
    return result  # After a signal, leaving `interrupts` has raised.


def _holds_a_study(folder: StudyFolder) -> bool:
    if folder.exists():
        return True
    if RunFolder(folder.path).exists() or SeedsFolder(folder.path).exists():
        raise UserError(
            f"{folder.path} holds a run, not a study. Give a new --model_dir. To start from a run's "
            "settings, give its config.yaml as --config."
        )
    RunFolder(folder.path).require_ours_or_empty()
    return False


def _conclude(study: Study, folder: StudyFolder) -> Dict[str, Any]:
    comparison = finals.comparison(study)
    assert comparison is not None
    _write_best(study, folder, comparison.best)
    winner_mean, untuned_mean = comparison.means or (None, None)
    return {
        "best_config": str(folder.best),
        "changes": study.trials[comparison.best].changes,
        "real_gain": comparison.is_real,
        "gain_mean": comparison.gain,
        "gain_ci95": comparison.interval,
        "winner": comparison.winner,
        "winner_return_mean": winner_mean,
        "untuned_return_mean": untuned_mean,
        "seeds": study.testing_seeds,
        "verdict": comparison.sentences(),
        "trials": [trial.model_dump(include=_SHOWN_OF_A_TRIAL) for trial in study.trials],
    }


def _write_best(study: Study, folder: StudyFolder, trial: int) -> None:
    settings = settings_of(study, trial)
    settings.pop("distributed.parallel_seeds", None)  # That is where the study ran.
    if not settings.get("distributed.actors"):
        settings.pop("distributed.address", None)
    origin = "The untuned settings" if trial == UNTUNED else f"The settings of trial {trial}"
    text = f"# {origin}. Give this file as --config.\n{yaml_text.dump(nested(settings))}"
    with writing_to(folder.best):
        write_atomically(folder.best, text.encode())


def _checked_count(name: str, value: Any) -> Optional[int]:
    low, high = _LIMITS[name]
    if value is not None and not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise UserError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
    return None if value is None else int(value)


def _plan(
    folder: StudyFolder, requested: Config, space: Optional[SpaceSource], options: Dict[str, Any]
) -> Study:
    """Lays a command over a stored study. `options` are those of its fields that the command gives."""
    stored = folder.read()
    if stored.has_nothing_to_lose and requested.env.id:
        return _afresh(requested, space, options)
    stored.settings = {**_defaults_that_have_changed(folder, stored), **stored.settings}
    untuned = _planned(load_config(stored.settings))
    study = _resumed(stored, untuned.config, requested, space, options)
    if study.has_nothing_to_lose:
        study.trials, study.sources = [], comparability.source_checksums(untuned.config)
    comparability.require_same_sources(study.sources, untuned.config)
    task = folder.task(study)
    difference = task and comparability.task_difference(task, untuned.identity())
    if difference:
        raise comparability.changed_task(difference)
    study.total = max(study.total, len(study.trials))
    for attempt in (*study.trials, *study.reruns):
        if attempt.state == "failed":  # Its cause may have been mended since.
            attempt.state = "unfinished"
    return study


def _defaults_that_have_changed(folder: StudyFolder, study: Study) -> Dict[str, Any]:
    """With the values that the untuned trial had, so that later trials can be compared with it."""
    first = RunFolder(folder.trial(UNTUNED))
    if study.has_nothing_to_lose or not first.exists():
        return {}
    today, left_to_warmup = _planned(load_config(study.settings)), first.identity().get("undecided", {})
    values = today.config.flat()
    return {
        key: value
        for key, value in first.settings().items()
        if comparability.affects_learning(key)
        and key not in left_to_warmup
        and (value != values[key] or key in today.undecided)
    }


def _planned(config: Config) -> RunSpec:
    """Refuses here what every trial would."""
    if not config.env.id:
        raise UserError("Trials are scored in an environment, and none is named. Give --env or --config.")
    for key in _NAMING_CODE:
        if "__main__:" in json.dumps(config.flat()[key]):
            raise UserError(f"{key} names __main__, which a trial's process cannot import. Use a module.")
    return plan_new(config)


def _afresh(requested: Config, source: Optional[SpaceSource], options: Dict[str, Any]) -> Study:
    config = _planned(requested).config
    space = default_space(config) if source is None else load_space(source, config)
    # All other defaults follow from these, for each trial and later for best.yaml, in the same way.
    budget = "data.updates" if config.learns_from_logs else "train.env_steps"
    pinned = {key: config.flat()[key] for key in ("agent.algo", budget)}
    settings = {**requested.choices(), **pinned}
    study = Study(settings=settings, preset=preset_record(requested), space=as_plain(space), **options)
    study.sources = comparability.source_checksums(config)
    if study.prune and not 0 < config.eval.every_steps < config.train.env_steps:
        logger.info("No trial is evaluated before its end, so none is pruned. See eval.every_steps.")
    return study


def _resumed(
    stored: Study, config: Config, requested: Config, source: Optional[SpaceSource], options: Dict[str, Any]
) -> Study:
    before = {**config.flat(), **stored.settings, "episodes": stored.episodes}
    chosen = choices_on_resume(requested, stored.preset, False)
    moved = {key: chosen.pop(key) for key in _WHERE_IT_RUNS if key in chosen}
    if chosen.get("agent.algo", "") is None:
        del chosen["agent.algo"]
    now = {**chosen, "episodes": options.get("episodes", stored.episodes)}
    if source is not None:
        before["space"], now["space"] = stored.space, as_plain(load_space(source, config))
    refused = [
        f"\n  {key}: {before[key]!r} in the study, {value!r} now"
        for key, value in now.items()
        if value != before[key]
    ]
    if refused:
        raise UserError(
            f"New trials could not be compared with this study's after these changes:{''.join(refused)}\n"
            "Leave them out to resume, or give a new --model_dir."
        )
    return stored.model_copy(update={**options, "settings": {**stored.settings, **moved}})
