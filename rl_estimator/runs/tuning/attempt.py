"""What the process of one trial or rerun does: train, perhaps give up, and score."""

import contextlib
import time
from pathlib import Path
from typing import Any, Dict

from rl_estimator import randomness
from rl_estimator.errors import UserError
from rl_estimator.interrupts import stop_seconds
from rl_estimator.program import SEEDS_AWAITED_FOR
from rl_estimator.reporting.verdict import has_failed
from rl_estimator.runs.experiment import Experiment
from rl_estimator.runs.jobs import POLL_SECONDS, Job
from rl_estimator.runs.tuning.pruning import curve_of, is_lagging
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.storage.study_folder import StudyFolder


def train_and_score(job: Job) -> Dict[str, Any]:
    """Returns the fields of an Attempt. `rivals` names the study that it may be pruned against."""
    _wait_until_free(RunFolder(job.model_dir))
    run, rivals, is_pruned = Experiment(job.settings, job.model_dir), job.arguments["rivals"], False

    def lags() -> bool:
        nonlocal is_pruned
        if rivals and not is_pruned:
            trials = StudyFolder(rivals).read().trials
            is_pruned = is_lagging(curve_of(Path(job.model_dir)), trials, run.config.train.env_steps)
        return is_pruned

    if not lags():  # It may have been pruned just before the study was killed.
        result = run.train(callback=lambda line: line["kind"] == "eval" and lags())
    if is_pruned:
        return {"state": "pruned"}
    # Not the episodes that `evaluate` plays by default, which stay unseen for the user's own test.
    seed = randomness.derive_seed(run.config.seed, "tuning episodes")
    score = run.evaluate(job.arguments["episodes"], seed=seed)["return_mean"]
    return {"state": "finished", "score": score, "learned": not has_failed(result["warnings"])}


def _wait_until_free(folder: RunFolder) -> None:
    """The process of a study that was killed may still be saving here."""
    deadline = time.monotonic() + stop_seconds() + SEEDS_AWAITED_FOR
    while time.monotonic() < deadline:
        with contextlib.suppress(UserError), folder.locked():
            return
        time.sleep(POLL_SECONDS)
