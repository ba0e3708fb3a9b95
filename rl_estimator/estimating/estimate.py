"""A checkpoint and a log in; its estimated return, and whether that can be trusted, out."""

import logging
from typing import Any, Dict, Iterator

import numpy as np

from rl_estimator.acting.rollouts import confidence_interval
from rl_estimator.data.log import Log
from rl_estimator.estimating import least_squares, returns
from rl_estimator.estimating.coverage import Comparison, Points, cover
from rl_estimator.estimating.features import features_of
from rl_estimator.estimating.fitting import fit_critic
from rl_estimator.hooks.rescoring import restored_session
from rl_estimator.inference.graph_actor import GraphActor
from rl_estimator.plans.run_spec import RunSpec

MOST_ROWS = 100_000
UNTRUSTED = "The estimate cannot be trusted"
_MOST_OUTSIDE = 0.25  # Of the policy's steps, beyond the log's own share.
_FEWEST_EPISODES = 10
_EFFECTIVE_SHARE, _EFFECTIVE_STEPS = 0.02, (100, 400)  # The share that is asked for, within these counts.
_EPISODES_AT_ONCE = 4096

logger = logging.getLogger(__name__)


def estimate(run: RunSpec, checkpoint: str, whole: Log, seed: int) -> Dict[str, Any]:
    log, discount = whole.spread_sample(MOST_ROWS), run.config.agent.discount
    if log is not whole:
        logger.info("The estimate takes %s steps from all over the log.", f"{log.steps:,}")
    with restored_session(run, checkpoint) as session:
        actions = Comparison.of(run.spec.actions, log.actions, _policys_actions(GraphActor(session), log))
    states = Points.of(log, seed)
    critic = fit_critic(log, actions, run.config, seed)
    fit = least_squares.fit(log, features_of(log, states, actions, critic.by_horizon, seed), discount)
    values, influence = fit.values, fit.influence
    if not fit.is_exact:  # It is then further off than the critic, and only shows the luck of the sample.
        values, influence = critic.values, log.is_step() * (influence - influence.sum() / log.steps)
    errors, logged = returns.errors_of(log, values.logged, values.own, discount), log.returns(discount)
    importance = discount ** log.ages() * log.is_step()
    estimated = returns.corrected_returns(log, values.own, fit.direct * errors + influence)
    estimated = returns.within_reach(log, estimated, discount)
    samples = {"estimated_return": estimated, "logged_return": logged, "estimated_gain": estimated - logged}
    if log.probabilities is not None and actions.is_discrete:
        agrees = actions.distance(actions.logged, actions.own) == 0
        ratios = returns.weights_by_probability(log, agrees)
        samples["doubly_robust_return"] = returns.corrected_returns(
            log, values.own, importance * ratios * errors
        )
    elif log.probabilities is not None:
        logger.warning("data.probability is not used, since a continuous action is never quite the policy's.")
    covered = cover(log, states.values, actions, seed)
    outside = float(np.average(covered.own_is_outside, weights=np.maximum(fit.weights, 0)))
    usual = np.average(covered.logged_is_outside, weights=importance)
    warnings = [f"{UNTRUSTED}: {cause}" for cause in _doubts(log, outside, usual, fit.effective_steps)]
    for warning in warnings:
        logger.warning("%s", warning)
    return {
        **{name: float(each.mean()) for name, each in samples.items()},
        **{f"{name}_ci95": confidence_interval(each) for name, each in samples.items()},
        "discount": discount,
        "horizon": int(log.horizons().max()),
        "outside_share": outside,
        "effective_steps": round(fit.effective_steps),
        "is_training_log": run.log is not None and run.log.digest == whole.digest(),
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
            seen = {name: column[rows] for name, column in log.observations.items()}
            actions[rows], after = actor.greedy(seen, states)
            rows, left, states = rows[left > 1] + 1, left[left > 1] - 1, after[left > 1]
    return actions


def _doubts(log: Log, outside: float, usual: float, effective_steps: float) -> Iterator[str]:
    if outside > usual + _MOST_OUTSIDE:
        yield (
            f"the policy leaves what the log covers. About {outside:.0%} of its steps would be in states, or "
            f"take actions, that the log hardly has, against {usual:.0%} of the log's own. Try it on a small "
            "scale first, or log a wider range of actions."
        )
    elif effective_steps < np.clip(_EFFECTIVE_SHARE * log.steps, *_EFFECTIVE_STEPS):
        yield (
            f"it rests on about {effective_steps:.0f} of the log's {log.steps:,} steps, since the others are "
            "unlike the policy's. Log more steps, or a wider range of actions."
        )
    if log.episodes < _FEWEST_EPISODES:
        yield (
            f"it needs at least {_FEWEST_EPISODES} episodes, and the log has {log.episodes}. "
            "Cut a long record into periods with data.episode."
        )
