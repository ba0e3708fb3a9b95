"""Whether a run has learned, and what can be seen going wrong, from its lines of metrics alone."""

import math
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.errors import number

Record = Dict[str, Any]

_FALSE_ALARMS = 0.025  # How often luck alone may pass for a gain.
_FEWEST_EPISODES_TO_RANK = 5
_STUCK, _OFTEN_STUCK = 0.95, 0.5  # Shares of the steps that actions spend at one bound.


class Verdict(NamedTuple):
    random_return: Optional[float]
    learned: Optional[bool]  # Whether it beats random actions. None where that cannot be told.
    warnings: List[str]


class _Score(NamedTuple):
    mean: float
    deviation: float
    episodes: int
    step: int = 0

    @property
    def variance_of_mean(self) -> float:
        return self.deviation**2 / max(self.episodes - 1, 1)


def judge(
    records: Sequence[Record],
    settings: Dict[str, Any],
    time_limit: Optional[int] = None,
    stopped_early: bool = False,
) -> Verdict:
    """`settings` are the run's, by dotted key."""
    return _Run(records, settings, time_limit).verdict(stopped_early)


class _Run:
    def __init__(
        self, records: Sequence[Record], settings: Dict[str, Any], time_limit: Optional[int]
    ) -> None:
        self._settings = settings
        self._time_limit = time_limit
        self._lines = [record for record in records if record["kind"] == "train"]
        self._evaluations = [
            r for r in records if r["kind"] == "eval" and _has(r, "return_mean", "return_std", "episodes")
        ]
        self._scores = [
            _Score(line["return_mean"], line["return_std"], line["episodes"], line["env_steps"])
            for line in self._evaluations
        ]
        keys = ("random_return", "random_return_std", "random_episodes", "random_return_max")
        known = [[record[key] for key in keys] for record in records if _has(record, *keys)]
        self.random = _Score(*known[-1][:3]) if known else None
        self._luckiest_random = known[-1][3] if known else math.inf
        ranges = [line for line in self._lines if _has(line, "reward_min", "reward_max")]
        self._lowest_reward = min((line["reward_min"] for line in ranges), default=-math.inf)
        self._highest_reward = max((line["reward_max"] for line in ranges), default=math.inf)

    def verdict(self, stopped_early: bool) -> Verdict:
        random_return = self.random and self.random.mean
        if stopped_early and not any(line.get("updates") for line in (*self._lines, *self._evaluations)):
            return Verdict(random_return, None, [])  # All that it has played is warm-up.
        # Of equal scores the later is the best, as it is among checkpoints.
        best = max(self._scores, key=lambda score: (score.mean, score.step), default=self._end_of_training())
        if stopped_early and not any(line.get("updates") for line in self._evaluations):
            best = None  # Early episodes show exploration, and not what it has learned.
        learned = self._has_learned(best, self.random) if best and self.random else None
        return Verdict(random_return, learned, [*self._warnings(best, learned is False, stopped_early)])

    def _warnings(self, best: Optional[_Score], failed: bool, stopped_early: bool) -> Iterator[str]:
        causes = [
            cause
            for cause in (self._no_reward(failed), self._saturation(failed), self._divergence())
            if cause
        ]
        if failed and best and self.random:
            yield (
                f"This run is no better than random: its return is {number(best.mean)}, and that of "
                f"random actions {number(self.random.mean)}. {self._remedy(bool(causes))}".strip()
            )
        yield from causes
        if not failed and best and self.random and len(self._scores) > 1:
            gain = best.mean - self.random.mean
            rising = None if stopped_early else self._still_rising(gain)  # A higher total would not help.
            yield from filter(None, [self._collapse(best, gain), rising])

    def _end_of_training(self) -> Optional[_Score]:
        """Without evaluations: the episodes of the last fifth, which vary as random ones do if no better."""
        total, episodes, before = 0.0, 0, 0
        for line in (line for line in self._lines if _has(line, "episodes", "return_mean")):
            if line["env_steps"] > 0.8 * self._lines[-1]["env_steps"]:
                total += line["return_mean"] * (line["episodes"] - before)
                episodes += line["episodes"] - before
            before = line["episodes"]
        if episodes < 1 or self.random is None or self.random.episodes < 2:
            return None
        return _Score(total / episodes, self.random.deviation, episodes)

    def _has_learned(self, best: _Score, random: _Score) -> bool:
        """Each evaluation is one chance. The best may be too uneven to prove what a lower one does."""
        if min(best.episodes, random.episodes) >= _FEWEST_EPISODES_TO_RANK:
            # A few disastrous random episodes make their mean too uncertain for any policy to beat.
            if best.mean - 3 * math.sqrt(best.variance_of_mean) > self._luckiest_random:
                return True
        scores = self._scores or [best]
        return any(_exceeds(score, random, len(scores)) for score in scores)

    def _remedy(self, has_cause: bool) -> str:
        if not any(line.get("updates") for line in self._lines):
            return "It made no update: raise train.env_steps, or lower train.warmup_steps."
        if not self._settings["agent.normalize_rewards"]:
            return "Its rewards are not normalised: start anew with agent.normalize_rewards=true."
        if has_cause:
            return ""
        return (
            "Raise train.env_steps, or lower agent.learning_rate. If one observation does not show all that "
            "matters, set network.core=gru."
        )

    def _no_reward(self, failed: bool) -> Optional[str]:
        reward = self._lowest_reward
        if (
            reward != self._highest_reward
            or (reward and not failed)
            or (not reward and any(s.mean for s in self._scores))
        ):
            return None
        lengths = {line["length_mean"] for line in self._lines if "length_mean" in line}
        if reward and len(lengths) > 1:
            return None  # The lengths of episodes are the signal.
        seen = (
            f"Every step earned {number(reward)}, and no other reward was seen"
            if reward
            else "No reward was ever seen"
        )
        return (
            f"{seen}, so there was nothing to learn from. Raise exploration.warmup_hold_steps and "
            "train.warmup_steps, reward progress towards the goal, or give good episodes in replay.prefill."
        )

    def _saturation(self, failed: bool) -> Optional[str]:
        share = self._evaluations[-1].get("action_saturation", 0) if self._evaluations else 0
        if share < (_OFTEN_STUCK if failed else _STUCK):
            return None
        algorithm = ALGORITHMS.get(self._settings["agent.algo"])
        has_penalty = algorithm is not None and "agent.saturation_penalty" in algorithm.settings
        return (
            f"The actor is saturated: its actions sit at one and the same bound in {share:.0%} of the steps. "
            "Unless that is the best policy, "
            + (
                "raise agent.saturation_penalty, or start anew with --algo=sac."
                if has_penalty
                else "lower agent.learning_rate."
            )
        )

    def _divergence(self) -> Optional[str]:
        values, settings = (
            [line["mean_value"] for line in self._lines if _has(line, "mean_value")],
            self._settings,
        )
        if not values or settings["agent.discount"] == 1 or self._lowest_reward == self._highest_reward == 0:
            return None
        horizon = 1 / (1 - settings["agent.discount"])
        low, high = min(self._lowest_reward, 0) * horizon, max(self._highest_reward, 0) * horizon
        value = values[-1] / (1 if settings["agent.normalize_rewards"] else settings["agent.reward_scale"])
        if low - (high - low) <= value <= high + (high - low):
            return None
        return (
            f"The values are diverging: they average {number(value)}, and the rewards seen allow only "
            f"{number(low)} to {number(high)}. Lower agent.learning_rate or agent.discount, or start anew "
            "with network.layer_norm=true."
        )

    def _collapse(self, best: _Score, gain: float) -> Optional[str]:
        last = self._scores[-1]
        if best.mean - last.mean < 2 / 3 * gain or not _exceeds(best, last, len(self._scores)):
            return None
        return (
            f"The return collapsed after the best checkpoint, from {number(best.mean)} at step {best.step:,} "
            f"to {number(last.mean)}. Exports take the best. For a steadier run, lower agent.learning_rate."
        )

    def _still_rising(self, gain: float) -> Optional[str]:
        last = self._scores[-1]
        early, late = (
            max((score for score in self._scores if score.step <= share * last.step), default=None)
            for share in (0.75, 0.9)
        )
        if (
            early is None
            or late is None
            or last.mean - early.mean < 0.1 * gain
            or last.mean - late.mean < 0.03 * gain
        ):
            return None
        is_at_ceiling = self._time_limit and last.mean >= 0.95 * self._highest_reward * self._time_limit > 0
        if is_at_ceiling or not _exceeds(last, early, 1):
            return None
        return (
            f"The return was still rising at the end, from {number(early.mean)} at step {early.step:,} to "
            f"{number(last.mean)}. Resume with a higher train.env_steps."
        )


def _has(record: Record, *keys: str) -> bool:
    return all(isinstance(record.get(key), (int, float)) for key in keys)


def _exceeds(higher: _Score, lower: _Score, chances: int) -> bool:
    """Welch's one-sided test, with Bonferroni's correction for so many chances."""
    gap, variance = higher.mean - lower.mean, higher.variance_of_mean + lower.variance_of_mean
    if gap <= 0 or not variance:
        return gap > 0
    shares = [
        (score.variance_of_mean / variance) ** 2 / max(score.episodes - 1, 1) for score in (higher, lower)
    ]
    freedom, t = 1 / sum(shares), gap / math.sqrt(variance)
    from scipy.special import stdtr  # Here, to spare start-up.

    return bool(stdtr(freedom, -t) < _FALSE_ALARMS / chances)
