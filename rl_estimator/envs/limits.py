"""`train.limits`: what a step costs, and what some episodes show about a limit."""

import math
from typing import Any, Container, List, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from rl_estimator.config.refusals import MIN_LIMIT_EPISODES
from rl_estimator.config.schema import Config
from rl_estimator.envs.info_metrics import PREFIX, STEP_PREFIX, EpisodeInfo, episode_values, mean_interval
from rl_estimator.errors import UserError, number, with_interval

MET, BROKEN, UNCLEAR = "met", "broken", "unclear"

MEASURED = "limit/"  # Prefixes a metric's mean on the episodes that checked it.


class Limit(NamedTuple):
    key: str
    bound: float
    is_mean: bool

    @property
    def name(self) -> str:
        return PREFIX + self.key

    def cost(self, info: EpisodeInfo) -> float:
        """Of the newest step. A mean counts from its bound, or ending an episode would seem to lower it."""
        value = info.get(STEP_PREFIX + self.key)
        return 0.0 if value is None else self.checked(value) - self.bound * self.is_mean

    def checked(self, value: float) -> float:
        if not math.isfinite(value):
            raise UserError(
                f"info[{self.key!r}] is {value}, and train.limits needs a finite number there. In a step "
                "that has no value, leave the key out or give None."
            )
        return value


def limits_of(config: Config) -> List[Limit]:
    reductions = config.env.info_metrics
    return [
        Limit(key, bound, reductions.get(key) == "mean") for key, bound in sorted(config.train.limits.items())
    ]


class Sample(NamedTuple):
    """A limit's metric in some episodes. `event` is how large it is when it is not 0, at the least."""

    limit: Limit
    values: np.ndarray
    event: float

    def interval(self) -> List[float]:
        return mean_interval(self.values, self.event)

    def is_broken(self) -> bool:
        return len(self.values) > 1 and self.interval()[0] > self.limit.bound

    def standing(self, most: int) -> Optional[str]:
        """None while more episodes, up to `most` in all, could still show that the limit is met."""
        values, bound = self.values, self.limit.bound
        if not len(values):
            return UNCLEAR
        if bound == 0 and not values.any():  # No count of episodes proves "never".
            return None if len(values) < most else MET if most >= MIN_LIMIT_EPISODES else UNCLEAR
        if len(values) >= MIN_LIMIT_EPISODES and self.interval()[1] <= bound:
            return MET
        if self.is_broken():
            return BROKEN
        # Where it would end if the rest went as these did, and luck were a standard error kinder.
        hope = mean_interval(np.resize(values, most), self.event)[1] - values.std() / math.sqrt(len(values))
        return None if hope <= bound and len(values) < most else UNCLEAR


def worst(standings: Container[Optional[str]]) -> str:
    return next((standing for standing in (BROKEN, UNCLEAR) if standing in standings), MET)


def may_be_best(evaluation: Mapping[str, Any]) -> bool:
    """Any evaluation of a run without limits may."""
    return evaluation.get("limits", MET) == MET


def against_limits(evaluation: Mapping[str, Any], bounds: Mapping[str, float]) -> str:
    """What its check measured, in words."""
    return "; ".join(
        f"{key} averages {with_interval(evaluation[MEASURED + key], evaluation[f'{MEASURED}{key}_ci95'])} "
        f"against a limit of {number(bound)}"
        if MEASURED + key in evaluation
        else f"no step's info gave {key}, not even as 0"
        for key, bound in bounds.items()
    )


def samples_of(
    limits: Sequence[Limit],
    episodes: Sequence[EpisodeInfo],
    given: Container[str],
    smallest: Mapping[str, float],
) -> List[Sample]:
    """`given` are the metrics that training has seen, and `smallest` their lowest values above 0."""
    samples = []
    for limit in limits:
        # A sum that nothing has ever given may be misspelt, and must not pass for 0.
        is_known = limit.name in given or any(info.get(limit.name) is not None for info in episodes)
        values = [*map(limit.checked, episode_values(episodes, limit.name))] if is_known else []
        samples.append(Sample(limit, np.array(values, float), smallest.get(limit.name, 1.0)))
    return samples
