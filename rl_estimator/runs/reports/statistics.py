"""Scores over seeds: the interquartile mean (Agarwal et al., 2021), and its confidence interval."""

from typing import Any, Dict, List, Sequence, Tuple

import numpy as np

from rl_estimator.envs.limits import worst
from rl_estimator.envs.rollouts import confidence_interval

_ESTIMATES = (
    "estimated_return",
    "logged_return",
    "estimated_gain",
    "doubly_robust_return",
    "baseline_estimated_return",
)
_OF_THE_LOG = ("discount", "horizon", "mean_horizon", "is_training_log", "estimated_on", "estimated_episodes")


def interquartile_mean(values: Any) -> np.ndarray:
    """Over the first axis, without its lowest and highest quarter, rounded down."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)


def interquartile_interval(values: Any) -> Tuple[np.ndarray, np.ndarray]:
    """95%, from Student's t on the winsorised values (Tukey and McLaughlin, 1963).

    A bootstrap never leaves the range of the seeds, which with three of them misses one truth in four.
    """
    from scipy.special import stdtrit  # Here, to spare start-up.

    ordered, cut = np.sort(values, axis=0), len(values) // 4
    middle, kept = interquartile_mean(ordered), len(values) - 2 * cut
    if kept == 1:
        return middle, middle
    winsorised = ordered.clip(ordered[cut], ordered[-1 - cut])
    error = np.sqrt(len(values) * winsorised.var(axis=0) / (kept * (kept - 1)))
    half = stdtrit(kept - 1, 0.975) * error
    return middle - half, middle + half


def across_seeds(results: Sequence[Dict[str, Any]]) -> Dict[str, Any]:
    """One evaluation for each seed in, their aggregate out. A seed's mean is one sample."""

    def each(name: str) -> List[Any]:
        return [result[name] for result in results]

    returns = each("return_mean")
    averaged = ("info/", "baseline_info/", "baseline_return_mean", "gain_mean", "action_agreement")
    extras: Dict[str, Any] = {
        name: float(np.mean(each(name)))
        for name in results[0]
        if name.startswith(averaged) and all(isinstance(result.get(name), (int, float)) for result in results)
    }
    extras.update({f"{x}_ci95": confidence_interval(each(x)) for x in extras if x.startswith("info/")})
    if "limits" in results[0]:
        extras["limits"] = worst(each("limits"))
    if "gain_mean" in extras:
        extras["gain_ci95"] = confidence_interval(each("gain_mean"))
    if "estimated_return" in results[0]:
        extras.update({name: results[0][name] for name in _OF_THE_LOG})
        extras["warnings"] = list(dict.fromkeys(warning for own in each("warnings") for warning in own))
        names = [(name, f"{name}_ci95") for name in _ESTIMATES] + [("gain_mean", "gain_ci95")]
        for name, interval in (pair for pair in names if pair[0] in results[0]):
            extras[name] = extras[interval] = None
            if None not in each(name):
                # All seeds saw one sample of episodes, so together they are no surer of it than one is.
                lows, highs = zip(*each(interval))
                extras.update({name: float(np.mean(each(name))), interval: [min(lows), max(highs)]})
    return {
        "seeds": each("seed"),
        "env_steps": max(each("env_steps")),
        "episodes": sum(each("episodes")),
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "return_ci95": confidence_interval(returns),
        "return_iqm": float(interquartile_mean(returns)),
        "return_iqm_ci95": [float(end) for end in interquartile_interval(returns)],
        "length_mean": float(np.mean(each("length_mean"))),
        "loss": float(np.mean(each("loss"))),
        **extras,
    }
