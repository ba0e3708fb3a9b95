"""A checkpoint and a log in; its estimated return, and whether that can be trusted, out."""

import logging
from typing import Any, Dict, Iterator

import numpy as np

from rl_estimator.acting.rollouts import confidence_interval
from rl_estimator.data.log import Log
from rl_estimator.estimating import returns
from rl_estimator.estimating.coverage import Comparison, cover
from rl_estimator.estimating.fitting import fit_values
from rl_estimator.hooks.rescoring import restored_session
from rl_estimator.inference.graph_actor import GraphActor
from rl_estimator.plans.run_spec import RunSpec

MOST_ROWS = 200_000
UNTRUSTED = "The estimate cannot be trusted"
_MOST_OUTSIDE = 0.25  # Of the policy's steps, beyond the log's own share.
_FEWEST_EPISODES = 10
_EPISODES_AT_ONCE = 4096

logger = logging.getLogger(__name__)


def estimate(run: RunSpec, weights: str, whole: Log, seed: int) -> Dict[str, Any]:
    log, discount = whole.spread_sample(MOST_ROWS), run.config.agent.discount
    if log is not whole:
        logger.info("The estimate takes %s steps from all over the log.", f"{log.steps:,}")
    with restored_session(run, weights) as session:
        actions = Comparison.of(run.spec.actions, log.actions, _policys_actions(GraphActor(session), log))
    covered, is_step = cover(log, actions, seed), log.is_step()
    values = fit_values(log, actions, covered.own_is_outside, run.config, seed)
    errors, logged = returns.errors_of(log, values.logged, values.own, discount), log.returns(discount)

    def corrected(weights: np.ndarray) -> Any:
        return returns.corrected_returns(log, values.own, errors, weights, discount)

    estimated = corrected(returns.weights_by_likeness(log, actions.is_alike(is_step), discount))
    samples = {"estimated_return": estimated, "logged_return": logged, "estimated_gain": estimated - logged}
    if log.probabilities is not None and actions.is_discrete:
        agrees = actions.distance(actions.logged, actions.own) == 0
        samples["doubly_robust_return"] = corrected(returns.weights_by_probability(log, agrees))
    elif log.probabilities is not None:
        logger.warning("data.probability is not used, since a continuous action is never quite the policy's.")
    usual = np.average(covered.logged_is_outside, weights=discount ** log.ages() * is_step)
    warnings = [f"{UNTRUSTED}: {cause}" for cause in _doubts(log, values.outside_share, usual)]
    for warning in warnings:
        logger.warning("%s", warning)
    return {
        **{name: float(each.mean()) for name, each in samples.items()},
        **{f"{name}_ci95": confidence_interval(each) for name, each in samples.items()},
        "discount": discount,
        "horizon": int(log.horizons().max()),
        "outside_share": values.outside_share,
        "warnings": warnings,
    }


def _policys_actions(actor: GraphActor, log: Log) -> np.ndarray:
    """For each row. A policy with memory remembers the logged episode."""
    actions, sizes = np.zeros_like(log.actions), np.diff(log.bounds)
    if not actor.state_size:  # Then every row may stand alone.
        sizes = np.ones(len(actions), np.int64)
    firsts = np.cumsum(sizes) - sizes
    for start in range(0, len(sizes), _EPISODES_AT_ONCE):
        rows, left = (x[start : start + _EPISODES_AT_ONCE] for x in (firsts, sizes))
        states = np.zeros((len(rows), actor.state_size), np.float32)
        while len(rows):
            seen = [{name: column[row, ...] for name, column in log.observations.items()} for row in rows]
            actions[rows], after = actor.greedy(seen, list(states))
            rows, left, states = rows[left > 1] + 1, left[left > 1] - 1, np.array(after)[left > 1]
    return actions


def _doubts(log: Log, outside: float, usual: float) -> Iterator[str]:
    if outside > usual + _MOST_OUTSIDE:
        yield (
            f"the policy leaves what the log covers. About {outside:.0%} of its steps would be in states, or "
            f"take actions, that the log hardly has, against {usual:.0%} of the log's own. Try it on a small "
            "scale first, or log a wider range of actions."
        )
    if log.episodes < _FEWEST_EPISODES:
        yield (
            f"it needs at least {_FEWEST_EPISODES} episodes, and the log has {log.episodes}. "
            "Cut a long record into periods with data.episode."
        )
