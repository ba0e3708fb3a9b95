"""A cross-validated run's value on its own log, from rows that neither trained nor chose its policy."""

from typing import Any, List, Tuple

import numpy as np

from rl_estimator.offline.choosing.folds import folds_of_rows
from rl_estimator.offline.choosing.settings import FOLDS, cross_fitted, is_one_step
from rl_estimator.offline.estimates import valuation
from rl_estimator.offline.estimates.many_steps import ManySteps
from rl_estimator.offline.estimates.one_step import OneStep
from rl_estimator.offline.estimates.valuation import Valuation
from rl_estimator.offline.log import Log
from rl_estimator.run_spec import RunSpec


def by_folds(run: RunSpec, log: Log, seed: int) -> Tuple[Any, Valuation]:
    """The estimator, and the value of policies that are made as the run's, each without the fold it plays."""
    assert run.log
    models, discount = cross_fitted(log, run.config, run.log.folds), run.config.agent.discount
    if is_one_step(log):
        estimator = OneStep(log, models)
        return estimator, estimator.value(models.actions())
    whole = ManySteps(log, discount, seed)
    doubts = tuple(valuation.too_few_episodes(log, FOLDS * valuation.FEWEST_EPISODES))
    # A fit over all folds would value each policy by the very rows that made it.
    folds, actions, returns = folds_of_rows(log, FOLDS), models.actions(), np.zeros(log.episodes)
    parts: List[Valuation] = []
    stakes = np.zeros(len(folds))
    while len(parts) < FOLDS and not doubts:
        is_own = folds == len(parts)
        episodes = np.flatnonzero(is_own[log.bounds[:-1]])
        parts.append(ManySteps(log.take(episodes), discount, seed + 3 * len(parts)).value(actions[is_own]))
        returns[episodes], stakes[is_own], doubts = parts[-1].returns, parts[-1].stakes, parts[-1].doubts
    if doubts:
        return whole, Valuation(doubts=doubts)
    return whole, Valuation(
        returns,
        refits=np.mean([part.refits for part in parts], axis=0),
        stakes=stakes,
        shared_error=float(np.mean([part.shared_error for part in parts])),
        outside_share=float(np.mean([part.outside_share for part in parts])),
        effective_steps=sum(part.effective_steps or 0 for part in parts),
    )
