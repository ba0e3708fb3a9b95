"""What a run starts from: its newest whole checkpoint, or nothing."""

import logging
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional

from rl_estimator.config.loading import load_config
from rl_estimator.config.stopping import early_end
from rl_estimator.data.log import Log
from rl_estimator.hooks.base import State
from rl_estimator.hooks.counters import Counters
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.memory.logged import LoggedContents
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.storage.checkpoints import Checkpoint, Checkpoints
from rl_estimator.storage.files import load_state

STATE = "state.npz"

logger = logging.getLogger(__name__)


class SavedRun(NamedTuple):
    run: RunSpec  # Until warm-up has ended, with the values that its undecided keys began with.
    counters: Counters
    replay: EpisodicContents
    hooks: Dict[str, State] = {}
    weights: Optional[str] = None
    settings: Dict[str, Any] = {}  # As they were at the checkpoint.

    def early_end(self) -> Optional[str]:
        return early_end(self.run.config.train, self.hooks.get("evaluate"))

    def is_finished(self) -> bool:
        """A run can be stopped after its last step, and before its last round or evaluation."""
        config, latest = self.run.config, self.hooks.get("evaluate", {}).get("latest")
        reached = [self.counters.env_steps, self.hooks.get("metrics", {}).get("logged_at", 0)]
        if config.eval.every_steps:
            reached.append(latest["env_steps"] if latest else 0)
        return min(reached) >= config.train.env_steps


def start_from(folder: Path, run: RunSpec, keep: int) -> SavedRun:
    checkpoints, log = Checkpoints(folder), _log_of(run)
    saved = checkpoints.resume(lambda checkpoint: _load(checkpoint, checkpoints, run, log), keep)
    if saved is None:
        return _afresh(run, log)
    if saved.replay.is_empty and 0 < saved.counters.env_steps < run.config.train.env_steps:
        logger.warning(
            "Replay is not restored (checkpoint.save_replay). The run warms up again, and is not exact."
        )
        del saved.hooks["collect"]["random_until"]
    return saved


def newest_replay(folder: Path, run: RunSpec) -> EpisodicContents:
    """Changes nothing in the folder."""
    checkpoints = Checkpoints(folder)
    found, log = checkpoints.all(), _log_of(run)
    return (_load(found[-1], checkpoints, run, log) if found else _afresh(run, log)).replay


def _log_of(run: RunSpec) -> Optional[Log]:
    """Read before any checkpoint, so that a fault in it is not taken for damage there."""
    return run.log.take(run.config, run.spec, run.time_limit) if run.log else None


def _new_replay(run: RunSpec, log: Optional[Log]) -> EpisodicContents:
    return EpisodicContents(run.config, run.spec) if log is None else LoggedContents(run.config, log)


def _afresh(run: RunSpec, log: Optional[Log]) -> SavedRun:
    run = _unsettled(run)
    return SavedRun(run, Counters(), _new_replay(run, log))


def _unsettled(run: RunSpec) -> RunSpec:
    """config.yaml can be ahead of the checkpoint."""
    return run._replace(config=load_config(run.config, run.undecided)) if run.undecided else run


def _load(checkpoint: Checkpoint, checkpoints: Checkpoints, run: RunSpec, log: Optional[Log]) -> SavedRun:
    state, settings = load_state(checkpoint.path / STATE), checkpoint.manifest()["config"]
    if "tally" in state:
        state = _from_version_1(state, settings)
    if not state["collect"]["is_settled"]:
        run = _unsettled(run)
    if settings["eval"].get("env_kwargs", {}) != run.config.eval.env_kwargs:  # Other data, other scores.
        state["counters"]["random_returns"] = []
        state["evaluate"]["evaluations_without_gain"] = 0
    replay, stored = _new_replay(run, log), state.pop("replay")
    if stored and run.saves_replay:
        replay.load(checkpoints.parts_folder, stored)
    return SavedRun(run, Counters(**state.pop("counters")), replay, state, checkpoint.weights, settings)


def _from_version_1(state: State, settings: Dict[str, Any]) -> State:
    tally, replay = state["tally"], state["experience"]
    if replay and "priorities" in replay["sampler"]:
        replay["sampler"]["priorities"]["exponent"] = settings["replay"]["priority_exponent"]

    def taken(*names: str) -> State:
        return {name: tally[name] for name in names}

    return {
        "counters": taken("env_steps", "updates", "episodes", "wall_seconds", "sums", "seconds"),
        "replay": replay,
        "collect": {
            **taken("random_until", "next_round_at"),
            "is_settled": True,
            "collector": state["collector"],
        },
        "metrics": {**taken("logged_at", "logged_seconds"), "size": state["metrics_size"]},
        "evaluate": {"latest": tally["evaluation"], "best": tally["best"]},
    }
