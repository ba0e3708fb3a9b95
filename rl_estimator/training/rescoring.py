"""Scores a resumed run's best checkpoint again. The environment is code, and may have changed since."""

import logging
import math
from typing import Any, Callable, Dict, Optional

from rl_estimator.acting.actor import Actor
from rl_estimator.agent.agent import Agent
from rl_estimator.compat import session_config, tf
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.estimator.graph_actor import GraphActor, build_acting
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.training.tally import Tally

Evaluation = Dict[str, Any]

logger = logging.getLogger(__name__)


class Rescoring:
    """Happens once, before the first comparison with a score that an earlier process took."""

    def __init__(
        self, blueprint: Blueprint, checkpoints: Checkpoints, on_rescored: Callable[[Evaluation], None]
    ) -> None:
        self._blueprint = blueprint
        self._checkpoints = checkpoints
        self._on_rescored = on_rescored
        self._is_done = False

    def update_best(self, tally: Tally, score: Callable[[Actor], Optional[Evaluation]]) -> bool:
        """Returns False if `score` was interrupted, which it shows by returning None."""
        best = tally.best
        if best is not None and not self._is_done:
            step = f"{best['env_steps']:,}"
            checkpoint = self._checkpoints.whole_at(best["env_steps"])
            if checkpoint is None:
                logger.warning("The best checkpoint, at step %s, is lost. The best is chosen anew.", step)
                tally.best = None
            else:
                with self._session_with(checkpoint.weights) as session:
                    summary = score(GraphActor(session))
                if summary is None:
                    return False
                if not math.isclose(summary["return_mean"], best["return_mean"], rel_tol=1e-6):
                    logger.warning(
                        "The best checkpoint, at step %s, was scored again: its return is %.6g, and was "
                        "%.6g. The environment or the eval settings have changed, or episodes do not follow "
                        "from their seeds. The new score counts.",
                        step,
                        summary["return_mean"],
                        best["return_mean"],
                    )
                    tally.best = best = {**best, **summary}
                self._on_rescored(best)
        self._is_done = True
        return True

    def _session_with(self, weights: str) -> Any:
        blueprint = self._blueprint
        with tf.Graph().as_default():
            agent = Agent(blueprint.config, blueprint.spec, blueprint.torso(), learns=False)
            build_acting(agent, explores=False)
            session = tf.Session(config=session_config(blueprint.config.train.threads))
            tf.train.Saver().restore(session, weights)
        return session
