"""Whether one mean return is above another by more than luck."""

import math
from typing import NamedTuple

FALSE_ALARMS = 0.025  # How often luck alone may pass for a gain.


class Score(NamedTuple):
    mean: float
    deviation: float
    episodes: int
    step: int = 0

    @property
    def variance_of_mean(self) -> float:
        return self.deviation**2 / max(self.episodes - 1, 1)


def luck_against_random(score: Score, random: Score, luckiest: float, knows_spread: bool) -> float:
    """A p-value. A t-test alone takes a few rare successes for a gain, so they are also counted."""
    if score.mean <= random.mean or min(score.episodes, random.episodes) < 1:
        return 1.0
    by_means = max(t_test(score, random), t_test(score, random, pooled=True))
    varies = random.deviation > 0 and not math.isclose(luckiest, random.mean, rel_tol=1e-12)
    if score.mean > luckiest:
        # By Cantelli's inequality, at least this share of its episodes beat every random one. That proves a
        # gain even where a few disastrous random episodes make their mean too uncertain for a t-test.
        share = 1 / (1 + (score.deviation / (score.mean - luckiest)) ** 2) if knows_spread else 0
        return min(_fisher_test(share, score.episodes, 0, random.episodes), by_means if varies else 1)
    if not varies:
        return 1.0
    # As if each episode either failed, or earned what the luckiest random one did.
    rate = 1 / (1 + ((luckiest - random.mean) / random.deviation) ** 2)
    share = rate + (1 - rate) * (score.mean - random.mean) / (luckiest - random.mean)
    return max(by_means, _fisher_test(share, score.episodes, rate, random.episodes))


def _fisher_test(share: float, episodes: int, other_share: float, other_episodes: int) -> float:
    """The probability that at least so many of all the successes fall to the first episodes."""
    successes, others = int(share * episodes + 0.5), int(other_share * other_episodes + 0.5)
    ways = (
        _log_choose(episodes, successes + moved) + _log_choose(other_episodes, others - moved)
        for moved in range(min(others, episodes - successes) + 1)
    )
    all_ways = _log_choose(episodes + other_episodes, successes + others)
    return sum(math.exp(way - all_ways) for way in ways)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def exceeds(higher: Score, lower: Score, chances: int) -> bool:
    """With Bonferroni's correction for so many chances."""
    return t_test(higher, lower) < FALSE_ALARMS / chances


def t_test(higher: Score, lower: Score, pooled: bool = False) -> float:
    """The one-sided p-value of Welch's test or Student's. Skewed returns mislead them in opposite ways."""
    both, gap = (higher, lower), higher.mean - lower.mean
    variance = higher.variance_of_mean + lower.variance_of_mean
    if gap <= 0 or not variance:
        return float(gap <= 0)
    freedom = 1 / sum((score.variance_of_mean / variance) ** 2 / max(score.episodes - 1, 1) for score in both)
    if pooled:
        freedom = max(higher.episodes + lower.episodes - 2, 1)
        squares = sum(score.deviation**2 * score.episodes for score in both)
        variance = squares / freedom * (1 / higher.episodes + 1 / lower.episodes)
    from scipy.special import stdtr  # Here, to spare start-up.

    return float(stdtr(freedom, -gap / math.sqrt(variance)))
