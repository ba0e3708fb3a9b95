"""The user's own metrics: chosen keys of `info`, each reduced to one number for an episode."""

import logging
import math
from typing import Any, Container, Dict, Iterable, List, Mapping, Optional, Sequence

import numpy as np

from rl_estimator.config.types import ADDITIVE
from rl_estimator.errors import UserError

PREFIX, STEP_PREFIX = "info/", "step/"

# By `info/KEY`. A key that the episode never gave is absent, or None if it is summed: that counts as 0,
# but only beside episodes that gave it, so that a misspelt key is not reported as 0.
# `step/KEY` is what the newest step gave for a sum or a mean, which limits learn from.
EpisodeInfo = Dict[str, Optional[float]]

logger = logging.getLogger(__name__)


class InfoTally:
    """Follows one episode at a time."""

    def __init__(self, reductions: Mapping[str, str]) -> None:
        self._reductions = [(key, PREFIX + key, how) for key, how in reductions.items()]
        self.begin_episode()

    def begin_episode(self) -> None:
        self._values: EpisodeInfo = {name: None for _, name, how in self._reductions if how == "sum"}
        self._counts: Dict[str, int] = {}

    def add(self, info: Mapping[str, Any]) -> EpisodeInfo:
        """Takes a step's `info`, and gives the values of the episode so far."""
        newest = {}
        for key, name, how in self._reductions:
            if info.get(key) is None:
                continue
            value, before = _number(key, info[key]), self._values.get(name)
            self._counts[name] = count = self._counts.get(name, 0) + 1
            if how in ADDITIVE:
                newest[STEP_PREFIX + key] = value
            if before is None or how == "last":
                self._values[name] = value
            elif how == "sum":
                self._values[name] = before + value
            elif how == "mean":
                self._values[name] = before + (value - before) / count
            else:
                self._values[name] = float((np.minimum if how == "min" else np.maximum)(before, value))
        return {**self._values, **newest}


def episode_values(episodes: Sequence[EpisodeInfo], name: str) -> List[float]:
    return [info[name] or 0 for info in episodes if name in info]


def info_means(episodes: Sequence[EpisodeInfo]) -> Dict[str, float]:
    values = {name: episode_values(episodes, name) for name in _names(episodes)}
    # JSON has no number for these, and a mean of the other episodes would be biased.
    return {name: float(np.mean(own)) for name, own in values.items() if _is_finite(name, own)}


def info_intervals(episodes: Sequence[EpisodeInfo]) -> Dict[str, List[float]]:
    """For each of `info_means`."""
    given = {name: episode_values(episodes, name) for name in _names(episodes)}
    return {f"{name}_ci95": mean_interval(own) for name, own in given.items() if np.isfinite(own).all()}


def _names(episodes: Sequence[EpisodeInfo]) -> List[str]:
    names = dict.fromkeys(name for info in episodes for name, value in info.items() if value is not None)
    return [name for name in names if name.startswith(PREFIX)]


def mean_interval(values: Any, event: float = 1.0) -> List[float]:
    """95%, for the mean of a metric, which is often 0 in most episodes. `event` is its size if it always is.

    Each end allows for one more episode as extreme as any so far, by a beta distribution with the moments of
    the Bayesian bootstrap. For values of 0 and one other that is Clopper and Pearson's exact interval. For
    any others it is at least as wide as Student's.
    """
    from scipy.special import betaincinv, stdtrit  # Here, to spare start-up.

    values = np.asarray(values, float)
    count, low, high = len(values), values.min(), values.max()
    if low == high and low in (0, event):
        low, high = 0, event
    if low == high:
        return [float(low), float(high)]
    ends = []
    for extreme, level in ((0, 0.025), (1, 0.975)):
        shares = np.append((values - low) / (high - low), extreme)
        mean, variance = shares.mean(), shares.var() / (count + 2)
        size = mean * (1 - mean) / variance - 1 if variance else 0
        ends.append(
            low + (high - low) * (betaincinv(mean * size, (1 - mean) * size, level) if size else mean)
        )
    if len(np.union1d(values, [0])) > 2:
        half = stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count)
        ends = [min(ends[0], values.mean() - half), max(ends[1], values.mean() + half)]
    return [float(end) for end in ends]


def _is_finite(name: str, values: Sequence[float]) -> bool:
    is_finite = all(map(math.isfinite, values))
    if not is_finite:
        logger.warning(
            "%s is not reported here, since a step gave NaN or infinity for it. In a step that has no value, "
            "leave the key out or give None.",
            name,
        )
    return is_finite


def warn_of_missing(keys: Iterable[str], reported: Container[str]) -> None:
    missing = [key for key in keys if PREFIX + key not in reported]
    if missing:
        logger.warning(
            "env.info_metrics names %s, and the info of the steps so far gives no finite value for "
            "that. Check the spelling.",
            ", ".join(missing),
        )


def _number(key: str, value: Any) -> float:
    if isinstance(value, (int, float)):
        return float(value)
    try:
        if np.asarray(value).dtype.kind not in "US":
            return float(value)
    except (TypeError, ValueError):
        pass
    raise UserError(f"info[{key!r}] is {value!r:.80}, and env.info_metrics needs one number there.")
