"""Learning under `train.limits`: a batch's reward is the task's, less each cost times a Lagrange multiplier.

Replay keeps rewards and costs apart, so a new multiplier applies to every stored step at once. A multiplier
moves by factors, on errors that are counted in standard errors, so nothing here depends on anyone's units.
"""

import math
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.limits import Sample, limits_of
from rl_estimator.memory.store import COSTS, Store

# A multiplier of 1 on this scale makes its cost vary from step to step as much as the reward does.
_LOWEST, _FIRST, _HIGHEST = 0.003, 0.3, 30.0
_FIRST_HIGHEST = 2.0  # A young policy breaks limits at any price, so the ceiling rises over half the run.
_FIRST_RATE, _LAST_RATE = 0.3, 0.1  # Of a multiplier's logarithm, for a clear error.
_PROPORTIONAL = 6.0  # The newest errors count for so many further steps, which damps a policy's lag.
_SLOWER, _FASTER, _SLOWEST = 0.5, 1.3, 0.01
_LONG_STREAK = 8
_CLEAR_ERROR = 2.0  # In standard errors.
_RARE_EVENT_WEIGHT = 3.0  # One such event must outweigh the many episodes without it.
_QUIET_ERROR = -0.15  # Without one. Evidence alone would take thousands of episodes to undo an overshoot.
_MARGIN = 5.0  # The aim lies inside the limit, by so many standard errors of the longest check.
_WIDEST_MARGIN = 0.7  # As a share of the limit, for a metric that is never negative.
_EPISODES_FOR_SPREAD = 8
_LONGEST_HORIZON = 1000
_RECENT_STEPS, _REFUND_RATE = 1000, 0.3


class Multipliers:
    def __init__(self, config: Config) -> None:
        self.limits = limits_of(config)
        self._config = config
        count = len(self.limits)
        self.due_at = 0  # The step of the next `steer`.
        self._integrals = np.zeros(count)  # In reward for each unit of cost. 0 until that cost has varied.
        self._leads = np.zeros(count)  # The proportional term, as a logarithm.
        self._rates = np.full(count, _FIRST_RATE)
        self._streaks = np.zeros(count, np.int64)  # Clear errors of one sign in a row, with that sign.
        self._recent: List[np.ndarray] = [np.zeros(0)] * count
        self._spreads = np.zeros(1 + count)  # Here and below, the reward comes first.
        self._weights = np.zeros(1 + count, np.float32)
        self._shift = 0.0
        self._excess = np.zeros(count)  # What exploration adds to a step's cost.
        self._highest = _FIRST_HIGHEST
        self.discount: Optional[float] = None  # Of the last `fit`.

    def values(self) -> np.ndarray:
        return self._integrals * np.exp(self._leads)

    def metrics(self) -> Dict[str, float]:
        return {f"multiplier/{limit.key}": x for limit, x in zip(self.limits, self.values().tolist()) if x}

    def joined(self, rewards: np.ndarray, costs: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """`costs` have one more axis, for the limits. `discounts` are 0 where a step terminated."""
        if self.discount is None:
            return rewards
        shift = np.float32(self._shift) * (1 - discounts)
        return (
            self._weights[0] * rewards + ((costs - self._refunds()) * self._weights[1:]).sum(axis=-1) + shift
        )

    def compare(self, samples: Sequence[Sample], episode_steps: float, store: Store) -> None:
        """Finds what exploration adds to each cost, from greedy episodes of that mean length.

        Steps are refunded that much. Otherwise the agent would end episodes to escape its own noise.
        """
        slots = store.slots_since(store.written - _RECENT_STEPS // store.streams - 2)
        costs = store.columns[COSTS][slots[store.columns["age"][slots] > 0]]
        for index, (limit, values, _) in enumerate(samples):
            if len(values) and len(costs):
                greedy = values.mean() - limit.bound if limit.is_mean else values.mean() / episode_steps
                self._excess[index] += _REFUND_RATE * (costs[:, index].mean() - greedy - self._excess[index])

    def steer(self, samples: Sequence[Sample], env_steps: int) -> None:
        """Takes greedy episodes, a sample for each limit. `fit` must follow."""
        progress = min(env_steps / (self._config.agent.schedule_steps or 1), 1)
        fastest = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress
        self._highest = _FIRST_HIGHEST * (_HIGHEST / _FIRST_HIGHEST) ** min(2 * progress, 1)
        for index, sample in enumerate(samples):
            if len(sample.values):
                error = self._error(index, sample)
                rate = self._rate(index, error, fastest)
                self._integrals[index] *= math.exp(rate * error)
                self._leads[index] += (_PROPORTIONAL * rate * min(error, 1) - self._leads[index]) / 2

    def fit(self, store: Store, discount: float) -> None:
        """Weighs the signals so that values keep the level and the spread that the reward alone gives them.

        Neither changes the best policy: one is a factor, and the other adds one number to every value.
        """
        slots = store.slots_since(store.oldest)
        slots = slots[store.columns["age"][slots] > 0]
        if not len(slots):
            return
        signals = np.column_stack([store.columns["reward"][slots], store.columns[COSTS][slots]]).astype(float)
        signals[:, 1:] -= self._refunds()
        ends = 1 - discount * ~store.columns["terminated"][slots]
        levels = signals.mean(axis=0) / max(ends.mean(), 1 / _LONGEST_HORIZON)
        spreads = (signals - ends[:, None] * levels).std(axis=0)
        varies = spreads > 1e-6 * np.abs(signals).max(axis=0)
        self._spreads = np.where(varies, spreads, self._spreads)
        reward_spread = self._spreads[0] or abs(signals[0, 0]) or 1.0
        shares = self._spreads[1:] / reward_spread
        units = np.divide(1, shares, out=np.zeros_like(shares), where=shares > 0)
        integrals = np.where(self._integrals > 0, self._integrals, _FIRST * units)
        self._integrals = integrals.clip(_LOWEST * units, self._highest * units)
        weights = np.append(1, -self.values()) / math.hypot(1, np.linalg.norm(self.values() * shares))
        self._weights, self._shift = weights.astype(np.float32), float(levels[0] - weights @ levels)
        self.discount = discount

    def state(self) -> Dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("limits", "_config")}

    def restore(self, state: Dict[str, Any]) -> None:
        vars(self).update(state)

    def _refunds(self) -> np.ndarray:
        return self._excess.clip(0).astype(np.float32)

    def _rate(self, index: int, error: float, fastest: float) -> float:
        """It falls each time that the metric has clearly overshot, and rises while it clearly stays off."""
        rate, streak = self._rates[index], self._streaks[index]
        if abs(error) >= 1:
            has_turned = streak * error < 0
            self._streaks[index] = streak = np.sign(error) + (0 if has_turned else streak)
            rate *= _SLOWER if has_turned else _FASTER if abs(streak) > _LONG_STREAK else 1
        self._rates[index] = rate = min(max(rate, _SLOWEST), fastest)
        return rate

    def _error(self, index: int, sample: Sample) -> float:
        """How clearly the metric lies above its aim, or below: ±1 where there is no doubt."""
        values, bound = sample.values, sample.limit.bound
        recent = np.append(self._recent[index], values)[-max(len(values), _EPISODES_FOR_SPREAD) :]
        self._recent[index] = recent[-_EPISODES_FOR_SPREAD:]
        spread, is_rare = recent.std(), 0 < bound < sample.event and recent.min() == 0
        if is_rare:  # A few episodes seldom show the spread that such events have at the limit.
            spread = math.sqrt(bound * (sample.event - bound))
        margin = _MARGIN * spread / math.sqrt(self._config.eval.limit_episodes)
        if recent.min() >= 0 and bound >= 0:
            margin = min(margin, _WIDEST_MARGIN * bound)
        excess = values.mean() - (bound - margin)
        error = excess * math.sqrt(len(values)) / (_CLEAR_ERROR * spread) if spread else np.sign(excess)
        if is_rare and not values.any():
            error = min(error, _QUIET_ERROR)
        return float(np.clip(error, -1, _RARE_EVENT_WEIGHT if is_rare else 1))
