"""What the process of one trial or rerun does: train, give up if it lags, and score."""

import contextlib
import statistics
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

from rl_estimator.envs.limits import may_be_best
from rl_estimator.errors import UserError
from rl_estimator.runs.baselines import NO_BASELINE
from rl_estimator.runs.jobs import POLL_SECONDS, Job
from rl_estimator.runs.tuning.study_folder import Curve, StudyFolder, Trial
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system import randomness
from rl_estimator.system.interrupts import SEEDS_AWAITED_FOR, stop_seconds

_FEWEST_TO_COMPARE = 5
_SHARE_SPARED = 1 / 3  # Of the budget. Settings that start slowly are often the ones that end well.


def train_and_score(job: Job) -> Dict[str, Any]:
    """Returns the fields of an Attempt. `rivals` names the study that it may be pruned against."""
    from rl_estimator.runs.experiment import Experiment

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
    score = run.evaluate(job.arguments["episodes"], seed=seed, baseline=NO_BASELINE)["return_mean"]
    if run.config.train.limits and not result["best"]:
        return {"state": "failed", "failure": "No checkpoint was shown to meet train.limits."}
    return {"state": "finished", "score": score, "learned": result["learned"] is not False}


def _wait_until_free(folder: RunFolder) -> None:
    """The process of a study that was killed may still be saving here."""
    deadline = time.monotonic() + stop_seconds() + SEEDS_AWAITED_FOR
    while time.monotonic() < deadline:
        with contextlib.suppress(UserError), folder.locked():
            return
        time.sleep(POLL_SECONDS)


def curve_of(run: Path) -> Curve:
    lines = (line for line in MetricsReader(run).stream() if line["kind"] == "eval" and may_be_best(line))
    return [(line["env_steps"], line["return_mean"]) for line in lines if "return_mean" in line]


def is_lagging(curve: Curve, trials: List[Trial], budget: int) -> bool:
    """The median rule: its best return so far is below what half the finished trials had reached by then."""
    if not curve or not _SHARE_SPARED * budget <= curve[-1][0] < budget:
        return False
    reached = [_best_by(trial.curve, curve[-1][0]) for trial in trials if trial.state == "finished"]
    rivals = [best for best in reached if best is not None]
    return len(rivals) >= _FEWEST_TO_COMPARE and max(y for _, y in curve) < statistics.median(rivals)


def _best_by(curve: Curve, env_steps: int) -> Optional[float]:
    return max((y for x, y in curve if x <= env_steps), default=None)
