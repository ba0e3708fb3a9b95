"""A checkpoint and a log in; its estimated return and gains, or the reasons why there are none, out."""

import logging
from typing import Any, Dict, NamedTuple, Optional, Tuple, Union

import numpy as np
from threadpoolctl import threadpool_limits

from rl_estimator.envs.rules import Rule
from rl_estimator.offline.choosing.choice import unseen_part
from rl_estimator.offline.choosing.settings import (
    MOST_ROWS,
    can_be_fitted,
    is_one_step,
    reward_models,
    sample_of,
)
from rl_estimator.offline.estimates import logged_actions
from rl_estimator.offline.estimates.by_folds import by_folds
from rl_estimator.offline.estimates.least_squares import watched_shares
from rl_estimator.offline.estimates.many_steps import ManySteps
from rl_estimator.offline.estimates.one_step import OneStep
from rl_estimator.offline.estimates.valuation import Valuation
from rl_estimator.offline.log import Log
from rl_estimator.run_spec import RunSpec
from rl_estimator.storage.checkpoints import Checkpoint

UNTRUSTED = "The estimate cannot be trusted, so there is no figure"
_OF_THE_BASELINE = "The baseline's estimate cannot be trusted, so there is no figure for it"
_REMEMBERS = (
    "values are fitted on the present observation alone, so what the policy gains by remembering is missed. "
    "Put the history that matters into columns, and train without memory."
)

Estimator = Union[OneStep, ManySteps]

logger = logging.getLogger(__name__)


class Rival(NamedTuple):
    rule: Optional[Rule]  # None stands for random actions.


def estimator_for(log: Log, discount: float, seed: int) -> Estimator:
    if is_one_step(log) and can_be_fitted(log):
        return OneStep(log, reward_models(log))
    return ManySteps(log, discount, seed)


def estimate(
    run: RunSpec, checkpoint: Checkpoint, whole: Log, seed: int, baseline: Optional[Rival] = None
) -> Dict[str, Any]:
    """On the run's own log, it takes the rows that the policy has not seen, if there are any."""
    is_training_log = run.log is not None and run.log.digest == whole.digest()
    unseen = None
    if run.log and is_training_log and (run.config.data.holdout or _is_last(run, checkpoint)):
        unseen = unseen_part(whole, run.config, run.log.folds)
    log = unseen or (sample_of(whole) if can_be_fitted(whole) else whole.spread_sample(MOST_ROWS))
    if not unseen and log is not whole:
        logger.info("The estimate takes %s steps from all over the log.", f"{log.steps:,}")
    if log.probabilities is not None and log.spec.actions.dimensions:
        logger.warning("data.probability is not used, since a continuous action is never quite the policy's.")
    theirs = logged_actions.of_rule(baseline.rule, log, seed) if baseline else None  # A fault shows soon.
    with threadpool_limits(1):
        estimator, own, results = _of_policy(run, checkpoint, log, unseen is not None, seed)
        if theirs is not None:
            rival = estimator.value(theirs)
            results.update(_figures("baseline_estimated_return", rival))
            results.update(gain_mean=own.minus(rival).mean(), gain_ci95=own.minus(rival).interval())
            results["warnings"] += [f"{_OF_THE_BASELINE}: {doubt}" for doubt in rival.doubts]
    for warning in results["warnings"]:
        logger.warning("%s", warning)
    return {**results, "is_training_log": is_training_log}


def closing_estimate(run: RunSpec, checkpoint: Checkpoint) -> Dict[str, Any]:
    """How a run on logs ends. It is empty where all rows have been trained on."""
    log = run.log and run.log.unseen
    if not (log and (run.config.data.holdout or _is_last(run, checkpoint))):
        return {}
    logger.info("Estimating the gain, on rows that the policy was not fitted to.")
    with threadpool_limits(1):
        estimator, own, results = _of_policy(run, checkpoint, log, True, run.config.seed)
        best = None if own.doubts else estimator.best_constant()
    action = None if best is None else log.spec.actions.by_part(best[0])
    constant = Valuation(doubts=("none is covered",)) if best is None else best[1]
    return {
        **results,
        "best_constant_action": action and _plain(action),
        **_figures("gain_over_constant", own.minus(constant)),
    }


def _of_policy(
    run: RunSpec, checkpoint: Checkpoint, log: Log, is_unseen: bool, seed: int
) -> Tuple[Estimator, Valuation, Dict[str, Any]]:
    config, discount = run.config, run.config.agent.discount
    source = "log" if not is_unseen else "holdout" if config.data.holdout else "folds"
    if source == "folds":
        estimator, own = by_folds(run, log, seed)
    elif config.has_memory or config.frames > 1:
        estimator, own = estimator_for(log, discount, seed), Valuation(doubts=(_REMEMBERS,))
    else:
        estimator = estimator_for(log, discount, seed)
        own = estimator.value(logged_actions.of_checkpoint(run, checkpoint.weights, log))
    results = {
        **_figures("estimated_return", own),
        **_figures("logged_return", Valuation(log.returns(discount))),
        **_figures("estimated_gain", own.minus(estimator.logged())),
        "discount": discount,
        "horizon": int(log.lengths().max()),
        "mean_horizon": float(watched_shares(log).sum()),
        "outside_share": own.outside_share,
        "effective_steps": own.effective_steps,
        "estimated_on": source,
        "estimated_episodes": log.episodes,
        "warnings": [f"{UNTRUSTED}: {doubt}" for doubt in own.doubts],
    }
    if log.probabilities is not None and not log.spec.actions.dimensions:
        doubts = own.doubts or (("not made",) if own.doubly_robust is None else ())
        results.update(
            _figures(
                "doubly_robust_return",
                own._replace(returns=own.doubly_robust, refits=0, shared_error=0, doubts=doubts),
            )
        )
    return estimator, own, results


def _figures(name: str, found: Valuation) -> Dict[str, Any]:
    return {name: found.mean(), f"{name}_ci95": found.interval()}


def _is_last(run: RunSpec, checkpoint: Checkpoint) -> bool:
    """The folds' policies stand for that of a finished run."""
    return checkpoint.env_steps >= run.config.train.env_steps


def _plain(parts: Dict[str, Any]) -> Any:
    """As JSON takes it."""
    values = {name: np.asarray(value).tolist() for name, value in parts.items()}
    return values if len(values) > 1 else values.popitem()[1]
