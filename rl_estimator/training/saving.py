"""What goes into a checkpoint, and how a run starts from one."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, ContextManager, Dict, NamedTuple, Optional

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.storage import files
from rl_estimator.storage.checkpoints import OBSERVATIONS, WEIGHTS, Checkpoint, Checkpoints
from rl_estimator.storage.files import load_state, save_state
from rl_estimator.storage.table import parts_in
from rl_estimator.training.experience import Experience
from rl_estimator.training.tally import Tally

DIVERGED = (
    "Training has diverged. Lower agent.learning_rate or agent.reward_scale. Earlier checkpoints are intact."
)
_STATE = "state.npz"

logger = logging.getLogger(__name__)


class RunState(NamedTuple):
    tally: Tally
    experience: Experience
    collector_state: Optional[Any] = None  # None for a fresh run.
    metrics_size: int = 0


def writing_to(run: Path) -> ContextManager[None]:
    return files.writing_to(run, also=(tf.errors.OpError,))


def start(config: Config, spec: EnvSpec, checkpoints: Checkpoints) -> RunState:
    """From the newest whole checkpoint, or afresh."""

    def warm_up(tally: Tally) -> Tally:
        tally.random_until = tally.env_steps + config.train.warmup_steps
        tally.next_round_at = tally.env_steps + (config.train.warmup_steps or config.train.collect_steps)
        return tally

    def load(checkpoint: Checkpoint) -> RunState:
        state = load_state(checkpoint.path / _STATE)
        tally, experience = Tally(**state["tally"]), Experience(config, spec)
        if state["experience"] and config.checkpoint.save_replay:
            experience.load(checkpoints.parts_folder, state["experience"])
        elif tally.env_steps < config.train.env_steps:
            logger.warning(
                "Replay is not restored (checkpoint.save_replay). The run warms up again, and is not exact."
            )
            warm_up(tally)
        return RunState(tally, experience, state["collector"], state["metrics_size"])

    return checkpoints.resume(load, config.checkpoint.keep) or RunState(
        warm_up(Tally()), Experience(config, spec)
    )


class SameVariablesHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """A torso is code, and can change between runs while the settings stay the same."""

    def __init__(self, weights: str) -> None:
        self._weights = weights

    def begin(self) -> None:
        before = dict(tf.train.list_variables(self._weights))
        now = {variable.op.name: variable.shape.as_list() for variable in tf.global_variables()}
        differences = [
            f"\n  {name}: {before.get(name, 'absent')} in the run, {now.get(name, 'absent')} now"
            for name in sorted({*before, *now})
            if before.get(name) != now.get(name) and name.startswith("online/")
        ]
        if differences:
            raise UserError(
                f"The network has changed since this run began:{''.join(differences[:8])}\n"
                "Change the torso back to resume, or give a new --model_dir."
            )


def save(
    session: Any, config: Config, identity: Dict[str, Any], checkpoints: Checkpoints, now: RunState
) -> None:
    tally = now.tally
    if session.run(tf.train.get_global_step(session.graph)) != tally.updates:
        raise UserError(
            "A hook ended training in the middle of a round, which cannot be saved. Earlier checkpoints are "
            "intact. Stop with run_context.request_stop() instead of an exception."
        )
    variables = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
    for variable, value in zip(variables, session.run(variables)):
        if not np.isfinite(value).all():
            raise UserError(f"At step {tally.env_steps:,}, {variable.op.name} is not finite. {DIVERGED}")
    experience = now.experience.save(checkpoints.parts_folder) if config.checkpoint.save_replay else None
    state = {
        "tally": dataclasses.asdict(tally),
        "experience": experience,
        "collector": now.collector_state,
        "metrics_size": now.metrics_size,
    }

    def write(folder: Path) -> None:
        saver = session.graph.get_collection(tf.GraphKeys.SAVERS)[0]
        saver.save(session, str(folder / WEIGHTS), write_meta_graph=False, write_state=False)
        save_state(folder / _STATE, state)
        save_state(folder / OBSERVATIONS, now.experience.recent_observations())

    facts = {
        "updates": tally.updates,
        "evaluation": tally.evaluation if tally.evaluated_at == tally.env_steps else None,
        "best": tally.best,
        "parts": parts_in(experience),
        "identity": identity,
        "metrics_size": now.metrics_size,
        "config": config.model_dump(),
    }
    checkpoints.commit(tally.env_steps, write, facts, config.checkpoint.keep)
