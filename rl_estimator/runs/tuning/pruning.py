"""The median rule, by which a trial that lags is stopped early."""

import statistics
from pathlib import Path
from typing import List, Optional

from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.study_folder import Curve, Trial

_FEWEST_TO_COMPARE = 5
_SHARE_SPARED = 1 / 3  # Of the budget. Settings that start slowly are often the ones that end well.


def curve_of(run: Path) -> Curve:
    lines = (line for line in MetricsReader(run).stream() if line["kind"] == "eval")
    return [(line["env_steps"], line["return_mean"]) for line in lines if "return_mean" in line]


def is_lagging(curve: Curve, trials: List[Trial], budget: int) -> bool:
    """True if its best return so far is below the median of what finished trials had reached by then."""
    if not curve or not _SHARE_SPARED * budget <= curve[-1][0] < budget:
        return False
    reached = [_best_by(trial.curve, curve[-1][0]) for trial in trials if trial.state == "finished"]
    rivals = [best for best in reached if best is not None]
    return len(rivals) >= _FEWEST_TO_COMPARE and max(y for _, y in curve) < statistics.median(rivals)


def _best_by(curve: Curve, env_steps: int) -> Optional[float]:
    return max((y for x, y in curve if x <= env_steps), default=None)
