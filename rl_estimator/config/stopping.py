"""Whether a run has ended before its total. Settings and scores alone decide, so every reader agrees."""

from typing import Any, Dict, Optional

from rl_estimator.config.schema import TrainConfig
from rl_estimator.wording import number

RETURN, PATIENCE, TIME, CALLBACK = "return", "patience", "time", "callback"


def early_end(train: TrainConfig, standing: Optional[Dict[str, Any]]) -> Optional[str]:
    """`standing` is a checkpoint's manifest, or the state of the hook that evaluates."""
    if not standing or not standing["best"]:
        return None
    if train.stop_at_return is not None and standing["best"]["return_mean"] >= train.stop_at_return:
        return RETURN
    patience = train.patience_evaluations
    return PATIENCE if patience and standing.get("evaluations_without_gain", 0) >= patience else None


def explain_stop(reason: str, train: TrainConfig, env_steps: int) -> str:
    stopped = f"Stopped at step {env_steps:,}"
    if reason == RETURN:
        return (
            f"{stopped}: an evaluation reached train.stop_at_return={number(train.stop_at_return or 0)}. "
            "To train on, raise that or set it to null."
        )
    if reason == PATIENCE:
        return (
            f"{stopped}: the best return has not risen for train.patience_evaluations="
            f"{train.patience_evaluations} evaluations. To train on, raise that or set it to null."
        )
    if reason == TIME:
        return f"{stopped}, after train.max_seconds={train.max_seconds:g}. The same command trains on."
    return f"{stopped}, as a callback asked. The same command trains on."
