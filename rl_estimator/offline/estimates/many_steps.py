"""Fitted Q evaluation, made three times. How far the fits disagree is part of the interval."""

from typing import Any, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.envs.players import constant_actions
from rl_estimator.envs.rollouts import confidence_interval
from rl_estimator.errors import number
from rl_estimator.offline.estimates import critic, least_squares, valuation
from rl_estimator.offline.estimates.coverage import Comparison, Neighbours, points_of
from rl_estimator.offline.estimates.least_squares import Fit, Pair
from rl_estimator.offline.estimates.valuation import Valuation
from rl_estimator.offline.log import Log
from rl_estimator.specs import ACTION_MASK

_MOST_OUTSIDE = 0.25  # Of the policy's steps, beyond the log's own share.
_MOST_DISAGREEMENT = 0.25  # Of the logged returns' deviation, or of the gain if that is larger.
# Of the gain: an error that all fits share, since no observation tells the whole state.
_SHARED_ERROR = 0.07
_LEAST_EMPHASIS = 0.05
_LARGEST_LOG_WEIGHT = 600
_FEWEST_TO_CHECK = 100  # Effective episodes, without which the doubly robust interval is no witness.
_RUNS_AWAY = (
    "the fitted values run away, beyond anything that the logged rewards allow. That happens where episodes "
    "are long and the log shows little of where the policy leads. A lower agent.discount may give a figure."
)


class ManySteps:
    def __init__(self, log: Log, discount: float, seed: int) -> None:
        self._log, self._discount, self._seed = log, discount, seed
        values, self._states = points_of(log, seed)
        self._neighbours = Neighbours(log, values, seed)
        self._importance = discount ** log.ages() * log.is_step()
        rewards, span = log.rewards[log.is_step()], least_squares.importance_by_age(log, discount).sum()
        # The size of a rare reward, of which the sample may have too few.
        self._stake = valuation.leading_size(rewards - np.median(rewards))
        self._reach = np.outer([rewards.min(), rewards.max()], [span, 1 if log.terminated.any() else span])

    def logged(self) -> Valuation:
        return Valuation(self._log.returns(self._discount), stakes=self._stake * self._importance)

    def value(self, own: np.ndarray, is_rough: bool = False) -> Valuation:
        """`own` has the policy's action for each row. A rough value is of one fit, and is for ranking."""
        log, actions = self._log, Comparison.of(self._log.spec.actions, self._log.actions, own)
        doubts, agrees = list(valuation.too_few_episodes(log)), actions.distance(*actions[:2]) == 0
        has_ratios = log.probabilities is not None and actions.is_discrete
        if has_ratios and not doubts:
            is_step = log.is_step()
            doubts = valuation.missing_share(agrees[is_step] / np.asarray(log.probabilities)[is_step])[1]
        if doubts:
            return Valuation(doubts=tuple(doubts))
        codes = Pair(*actions.codes(np.random.default_rng(self._seed)))
        with np.errstate(all="ignore"):  # Values that overflow are reported as running away.
            units = self._units(codes, None, self._seed)
            first = self._fit(codes, [units], None)
            found = self._first_look(actions, first)
            if found.doubts or is_rough:
                return found
            last, refits = self._refitted(codes, units, first)
            found = found._replace(
                returns=last.returns,
                stakes=self._stake * last.weights,
                shared_error=_SHARED_ERROR * (last.returns.mean() - self.logged().returns.mean()),
                refits=np.array([x.returns.mean() - last.returns.mean() for x in refits]),
            )
            ratios = weights_by_probability(log, agrees) if has_ratios else None
            if ratios is not None:
                errors = np.add.reduceat(self._importance * ratios * last.errors, log.bounds[:-1])
                found = found._replace(doubly_robust=last.values.own[log.bounds[:-1]] + errors)
            return found._replace(doubts=tuple(self._doubts_of_fits(found, ratios)))

    def best_constant(self) -> Optional[Tuple[np.ndarray, Valuation]]:
        """Of a few that are spread over the actions. Where one is not allowed, the logged action stays."""
        log, rough = self._log, []
        for action in constant_actions(log.spec.actions):
            own = np.repeat(action[None], len(log.actions), axis=0).astype(log.actions.dtype)
            if log.spec.mask is not None:
                is_forbidden = ~log.spec.actions.allows(log.observations[ACTION_MASK], own)
                own[is_forbidden] = log.actions[is_forbidden]
            mean = self.value(own, is_rough=True).mean()
            rough += [] if mean is None else [(mean, action, own)]
        for _, action, own in sorted(rough, key=lambda each: -each[0]):
            found = self.value(own)
            if not found.doubts:
                return action, found
        return None

    def _units(self, codes: Pair, emphasis: Optional[np.ndarray], seed: int) -> Pair:
        return critic.units_of(self._log, self._states, codes, self._discount, emphasis, seed)

    def _fit(self, codes: Pair, units: Sequence[Pair], emphasis: Optional[np.ndarray]) -> Fit:
        ones = np.ones((len(self._states), 1), np.float32)
        features = Pair(*(np.hstack([ones, self._states, *parts]) for parts in zip(codes, *units)))
        learned = sum(each.own.shape[1] for each in units)
        return least_squares.fit(self._log, features, self._discount, emphasis, learned)

    def _refitted(self, codes: Pair, units: Pair, first: Fit) -> Tuple[Fit, List[Fit]]:
        """The fit on the units of three critics, and three fits on fewer.

        A plain fit is best where the log is dense. For a policy that lives elsewhere, each further critic
        and fit weighs a step by how much the fits before it rested on such steps.
        """
        is_step = self._log.is_step()
        is_like_the_log = (
            valuation.effective_count(first.weights) > valuation.effective_count(self._importance) / 2
        )
        all_units, growing, alone = [units], [first], []
        for seed in (self._seed + 1, self._seed + 2):
            needs = [np.maximum(each.need, 0) for each in growing]
            emphasis = np.mean([need / need[is_step].mean() for need in needs], axis=0) + _LEAST_EMPHASIS
            emphasis = None if is_like_the_log or not np.isfinite(emphasis).all() else emphasis
            all_units.append(self._units(codes, emphasis, seed))
            alone.append(self._fit(codes, all_units[-1:], emphasis))
            growing.append(self._fit(codes, all_units, emphasis))
        return growing[2], [growing[1], *alone]

    def _first_look(self, actions: Comparison, first: Fit) -> Valuation:
        """The plain fit spreads its weight the widest, so it shows how much of the log is of any use."""
        runs_away = self._runs_away(first.returns)
        visits = self._importance if runs_away else np.maximum(first.weights, 0)
        outside = float(np.average(self._neighbours.is_outside(actions, actions.own), weights=visits))
        usual = np.average(self._neighbours.is_outside(actions, actions.logged), weights=self._importance)
        effective_steps = None if runs_away else valuation.effective_count(first.weights)
        if outside > usual + _MOST_OUTSIDE:
            doubts: Any = [
                f"the policy leaves what the log covers. About {outside:.0%} of its steps would be in "
                f"states, or take actions, that the log hardly has, against {usual:.0%} of the log's own. "
                "Try it on a small scale first, or log a wider range of actions."
            ]
        else:
            doubts = (
                [_RUNS_AWAY]
                if effective_steps is None
                else valuation.too_few_steps(self._log, effective_steps)
            )
        return Valuation(first.returns, tuple(doubts), outside_share=outside, effective_steps=effective_steps)

    def _runs_away(self, returns: np.ndarray) -> bool:
        """By more than the luck of the sample, where that is not itself out of all bounds."""
        (low, high), lowest, highest = confidence_interval(returns), self._reach.min(), self._reach.max()
        rounding = 1e-3 * np.abs(self._reach).max()
        return not (
            lowest - rounding <= high
            and low <= highest + rounding
            and high - low <= highest - lowest + rounding
        )

    def _doubts_of_fits(self, found: Valuation, ratios: Optional[np.ndarray]) -> Iterator[str]:
        logged, mean = self.logged().returns, found.returns.mean()
        scale = max(logged.std(), abs(mean - logged.mean()), 1e-3 * np.abs(self._reach).max())
        if self._runs_away(found.returns) or not np.isfinite(found.refits).all():
            yield _RUNS_AWAY
        elif found.disagreement() > _MOST_DISAGREEMENT * scale:
            yield (
                "fits that differ only in their random numbers disagree widely, so the log does not settle "
                "it. Log more steps where the policy leads, or try it on a small scale first."
            )
        elif ratios is not None:
            lasts = self._log.bounds[:-1] + self._log.lengths() - 1
            (low, high), (other_low, other_high) = (
                found.interval() or [0, 0],
                confidence_interval(found.doubly_robust),
            )
            if valuation.effective_count(ratios[lasts]) >= _FEWEST_TO_CHECK and (
                low > other_high or high < other_low
            ):
                yield (
                    f"the fitted values give {number(mean)} and the logged probabilities "
                    f"{number(found.doubly_robust.mean())}, which is too far apart for luck. Something that "
                    "guided the logged actions may be missing from data.observation."
                )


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
