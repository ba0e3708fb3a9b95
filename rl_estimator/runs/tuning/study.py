"""`tune`: a config and a folder in; best.yaml and a verdict out."""

import contextlib
import logging
import shutil
from typing import Any, Dict, Optional

from rl_estimator.config import reading
from rl_estimator.config.loading import Source, load_config
from rl_estimator.config.schema import KEYS
from rl_estimator.config.search_space import SpaceSource, in_words, stored_space
from rl_estimator.errors import UserError
from rl_estimator.importing import import_extra
from rl_estimator.interrupts import Interrupts
from rl_estimator.program import SEEDS_AWAITED_FOR
from rl_estimator.reporting import finals
from rl_estimator.runs.jobs import pool_for
from rl_estimator.runs.tuning.planning import checked_count, plan
from rl_estimator.runs.tuning.proposals import Proposer
from rl_estimator.runs.tuning.stages import Interrupted, Stages, settings_of
from rl_estimator.storage.files import write_atomically, writing_to
from rl_estimator.storage.run_folder import PathLike, RunFolder
from rl_estimator.storage.seeds_folder import SeedsFolder
from rl_estimator.storage.study_folder import UNTUNED, Study, StudyFolder

_SHOWN_OF_A_TRIAL = {"state", "score", "changes", "failure"}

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
        "total": checked_count("trials", trials),
        "finalists": checked_count("finalists", finalists),
        "seeds": checked_count("reruns", reruns),
        "episodes": checked_count("episodes", episodes),
        "prune": None if prune is None else bool(prune),
    }
    at_once = checked_count("parallel", parallel)
    import_extra("optuna", "tune")
    requested, folder = load_config(config), StudyFolder(model_dir)
    # A new study is checked before its folder is made, and a stored one is read only under the lock.
    new = None if _holds_a_study(folder) else plan(None, requested, space, options)
    with Interrupts(SEEDS_AWAITED_FOR) as interrupts, contextlib.ExitStack() as stack:
        with writing_to(folder.path):
            stack.enter_context(RunFolder(folder.path).locked())
        with interrupts.at_once():
            study = new if new and not folder.exists() else plan(folder.read(), requested, space, options)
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
    nested: Dict[str, Any] = {}
    for key in (key for key in KEYS if key in settings):
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = settings[key]
    origin = "The untuned settings" if trial == UNTUNED else f"The settings of trial {trial}"
    text = f"# {origin}. Give this file as --config.\n{reading.dump(nested)}"
    with writing_to(folder.best):
        write_atomically(folder.best, text.encode())
