"""Scores a resumed run's best checkpoint again. The environment is code, and may have changed since."""

import logging
import math
from typing import Any, Callable, Dict, Optional

from rl_estimator.acting.actor import Player
from rl_estimator.agent.agent import Agent
from rl_estimator.compat import tf
from rl_estimator.inference.graph_actor import GraphActor, build_acting
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.session_setup import session_config
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.wording import number

Evaluation = Dict[str, Any]

logger = logging.getLogger(__name__)


class Rescoring:
    """Happens before the first comparison with a score that an earlier process took."""

    def __init__(
        self, run: RunSpec, checkpoints: Checkpoints, on_rescored: Callable[[Evaluation], None]
    ) -> None:
        self._run = run
        self._checkpoints = checkpoints
        self._on_rescored = on_rescored

    def rescored(self, best: Evaluation, score: Callable[[Player], Evaluation]) -> Optional[Evaluation]:
        """None if its checkpoint is lost."""
        step = f"{best['env_steps']:,}"
        checkpoint = self._checkpoints.whole_at(best["env_steps"])
        if checkpoint is None:
            logger.warning("The best checkpoint, at step %s, is lost. The best is chosen anew.", step)
            return None
        if self._run.has_own_model_fn:  # Only its owner can build that network again.
            return best
        with restored_session(self._run, checkpoint.weights) as session:
            summary = score(GraphActor(session))
        if not math.isclose(summary["return_mean"], best["return_mean"], rel_tol=1e-6):
            logger.warning(
                "The best checkpoint, at step %s, was scored again: its return is %s, and was %s. The "
                "environment or the eval settings have changed, or episodes do not follow from their seeds. "
                "The new score counts.",
                step,
                number(summary["return_mean"]),
                number(best["return_mean"]),
            )
            best = {**best, **summary}
        self._on_rescored(best)
        return best


def restored_session(run: RunSpec, weights: str) -> Any:
    """For a GraphActor that acts greedily."""
    with tf.Graph().as_default():
        agent = Agent(run.config, run.spec, run.torso(), learns=False)
        build_acting(agent, explores=False)
        session = tf.Session(config=session_config(run.config.train.threads))
        tf.train.Saver().restore(session, weights)
    return session
