"""A checkpoint and a log in; its estimated return, and whether that can be trusted, out.

There is one estimated return for each logged episode, and their mean is the estimate.
Each is the value of the first step, plus the weighted errors that the values make along the episode. Where
the values are right, those have a mean of zero under any weights. With the discounts as weights, the sum for
the policy that made the log is the logged return itself.
"""

import logging
from typing import Any, Dict, Iterator

import numpy as np

from rl_estimator.envs.rollouts import confidence_interval
from rl_estimator.model.acting import GraphActor
from rl_estimator.offline.estimates import least_squares
from rl_estimator.offline.estimates.coverage import Comparison, Points, coverage
from rl_estimator.offline.estimates.fitted_q import fit_critic, span_of
from rl_estimator.offline.log import Log
from rl_estimator.run_spec import RunSpec

MOST_ROWS = 100_000
UNTRUSTED = "The estimate cannot be trusted"
_MOST_OUTSIDE = 0.25  # Of the policy's steps, beyond the log's own share.
_FEWEST_EPISODES = 10
_EFFECTIVE_SHARE, _EFFECTIVE_STEPS = 0.02, (100, 400)  # The share that is asked for, within these counts.
_EPISODES_AT_ONCE = 4096
_LARGEST_LOG_WEIGHT = 600

logger = logging.getLogger(__name__)


def estimate(run: RunSpec, checkpoint: str, whole: Log, seed: int) -> Dict[str, Any]:
    log, discount = whole.spread_sample(MOST_ROWS), run.config.agent.discount
    if log is not whole:
        logger.info("The estimate takes %s steps from all over the log.", f"{log.steps:,}")
    with run.acting_session(checkpoint) as session:
        actions = Comparison.of(run.spec.actions, log.actions, _policys_actions(GraphActor(session), log))
    states = Points.of(log, seed)
    critic = fit_critic(log, actions, run.config, seed)
    fit = least_squares.fit(
        log, least_squares.features_of(log, states, actions, critic.by_horizon, seed), discount
    )
    values, influence = fit.values, fit.influence
    if not fit.is_exact:  # It is then further off than the critic, and only shows the luck of the sample.
        values, influence = critic.values, log.is_step() * (influence - influence.sum() / log.steps)
    errors, logged = errors_of(log, values.logged, values.own, discount), log.returns(discount)
    importance = discount ** log.ages() * log.is_step()
    estimated = corrected_returns(log, values.own, fit.direct * errors + influence)
    estimated = within_reach(log, estimated, discount)
    samples = {"estimated_return": estimated, "logged_return": logged, "estimated_gain": estimated - logged}
    if log.probabilities is not None and actions.is_discrete:
        agrees = actions.distance(actions.logged, actions.own) == 0
        ratios = weights_by_probability(log, agrees)
        samples["doubly_robust_return"] = corrected_returns(log, values.own, importance * ratios * errors)
    elif log.probabilities is not None:
        logger.warning("data.probability is not used, since a continuous action is never quite the policy's.")
    covered = coverage(log, states.values, actions, seed)
    outside = float(np.average(covered.own_is_outside, weights=np.maximum(fit.weights, 0)))
    usual = np.average(covered.logged_is_outside, weights=importance)
    warnings = [f"{UNTRUSTED}: {cause}" for cause in _doubts(log, outside, usual, fit.effective_steps)]
    if run.config.has_memory or run.config.env.frame_stack > 1:
        warnings.append(
            f"{UNTRUSTED}: values are fitted on the present observation alone, so what the policy gains by "
            "remembering is missed. Put the history that matters into columns, and train without memory."
        )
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


def errors_of(log: Log, logged_values: np.ndarray, own_values: np.ndarray, discount: float) -> np.ndarray:
    """r + discount * Q(s', policy) - Q(s, a) for each step, and 0 for a row that is none."""
    following = np.append(own_values[1:], 0)
    following[log.bounds[1:] - 1] = 0
    return (log.rewards + discount * following - logged_values) * log.is_step()


def corrected_returns(log: Log, own_values: np.ndarray, weighted_errors: np.ndarray) -> np.ndarray:
    firsts = log.bounds[:-1]
    return own_values[firsts] + np.add.reduceat(weighted_errors, firsts)


def within_reach(log: Log, estimated: np.ndarray, discount: float) -> np.ndarray:
    """Moves their mean to what the log's lowest or highest reward would give, if it lies beyond that."""
    rewards, spans = log.rewards[log.is_step()], [span_of(log.horizons(), discount).mean()]
    reach = np.outer([rewards.min(), rewards.max()], [*spans, 1.0] if log.terminated.any() else spans)
    return estimated + (np.clip(estimated.mean(), reach.min(), reach.max()) - estimated.mean())


def weights_by_probability(log: Log, agrees: np.ndarray) -> np.ndarray:
    """Products of probability ratios, self-normalised at each age (Thomas and Brunskill, 2016)."""
    assert log.probabilities is not None
    is_step, ages, sizes = log.is_step(), log.ages(), np.diff(log.bounds)

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - np.repeat((sums - values)[log.bounds[:-1]], sizes)

    log_ratios = -np.log(np.where(is_step, log.probabilities, 1).astype(np.float64))
    ratios = np.exp(np.minimum(so_far(log_ratios), _LARGEST_LOG_WEIGHT)) * (so_far(is_step & ~agrees) == 0)
    # An episode that has ended keeps its last ratio.
    ended = np.bincount(sizes, ratios[log.bounds[1:] - 1]).cumsum()[:-1]
    totals = (np.bincount(ages, ratios) + ended)[ages]
    return log.episodes * ratios / np.where(totals > 0, totals, 1)
