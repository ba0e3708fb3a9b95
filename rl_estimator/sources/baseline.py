"""The baseline's own episodes, which are played before any other instance of the environment is in use."""

from typing import List, Optional

from rl_estimator.envs.rollouts import Outcome
from rl_estimator.run_spec import RunSpec, for_evaluation


def baseline_episodes(run: RunSpec, evaluated: Optional[RunSpec]) -> List[Outcome]:
    """The selection episodes. Even a run without evaluations plays them, so that a fault shows at once."""
    if not run.config.train.baseline:
        return []
    evaluated = evaluated or for_evaluation(run)
    with evaluated.played_by(run.rule(), run.config.seed) as (rollouts, player):
        return list(rollouts.play_for_selection(player, run.config))
