"""The user's own metrics: chosen keys of `info`, each reduced to one number for an episode."""

import logging
import math
from typing import Any, Container, Dict, Iterable, Mapping, Optional, Sequence

import numpy as np

from rl_estimator.errors import UserError

PREFIX = "info/"

# By `info/KEY`. A key that the episode never gave is absent, or None if it is summed: that counts as 0,
# but only beside episodes that gave it, so that a misspelt key is not reported as 0.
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
        for key, name, how in self._reductions:
            if info.get(key) is None:
                continue
            value, before = _number(key, info[key]), self._values.get(name)
            self._counts[name] = count = self._counts.get(name, 0) + 1
            if before is None or how == "last":
                self._values[name] = value
            elif how == "sum":
                self._values[name] = before + value
            elif how == "mean":
                self._values[name] = before + (value - before) / count
            else:
                self._values[name] = float((np.minimum if how == "min" else np.maximum)(before, value))
        return dict(self._values)


def info_means(episodes: Sequence[EpisodeInfo]) -> Dict[str, float]:
    names = dict.fromkeys(name for info in episodes for name, value in info.items() if value is not None)
    values = {name: [info[name] or 0 for info in episodes if name in info] for name in names}
    # JSON has no number for these, and a mean of the other episodes would be biased.
    return {name: float(np.mean(own)) for name, own in values.items() if _is_finite(name, own)}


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
