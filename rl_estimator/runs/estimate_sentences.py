"""An estimate from a log, in words. It needs no TensorFlow."""

from typing import Any, Dict, List

from rl_estimator.errors import as_text, number, with_interval

_SOURCES = {
    "holdout": "This is from {:,} episodes of the training log that were held out.",
    "folds": "This is from {:,} episodes of the training log, each played by a policy that was made as this "
    "one is, without that episode.",
}
_TRAINED_ON = (
    "But it was trained on this log, so luck that it has learned counts in its favour, and can be the whole "
    "gain. Before you ship, repeat this on episodes that it has not seen."
)


def describe_estimate(result: Dict[str, Any]) -> List[str]:
    """The reasons for a missing figure are in `warnings`, and not among these lines."""
    lines, logged = [], number(result["logged_return"])
    if result["estimated_return"] is None:
        lines.append(
            f"There is no estimate of the policy's return. {_summed(result)}, the logged one is {logged}."
        )
    else:
        lines.append(
            f"{_summed(result)}, the estimated return is {_figure(result, 'estimated_return')}. "
            f"Over the same steps, the logged one is {logged}."
        )
        if result.get("doubly_robust_return") not in (None, result["estimated_return"]):
            lines.append(f"The doubly robust estimate is {_figure(result, 'doubly_robust_return')}.")
        lines.append(_finding("The policy", result["estimated_gain"], result["estimated_gain_ci95"]))
    if result.get("baseline_estimated_return") is not None:
        lines.append(f"The baseline's estimated return is {_figure(result, 'baseline_estimated_return')}.")
        if result["gain_mean"] is not None:
            lines.append(
                _finding("Against the baseline, the policy", result["gain_mean"], result["gain_ci95"])
            )
    if result["estimated_return"] is None:
        return lines
    if result.get("gain_over_constant") is not None:
        subject = f"Against the best constant action, {as_text(result['best_constant_action'])}, the policy"
        lines.append(_finding(subject, result["gain_over_constant"], result["gain_over_constant_ci95"]))
    elif "gain_over_constant" in result:
        lines.append("The log covers no constant action well enough to compare with.")
    if result["estimated_on"] in _SOURCES:
        return [*lines, _SOURCES[result["estimated_on"]].format(result["estimated_episodes"])]
    return [*lines, _TRAINED_ON] if result["is_training_log"] else lines


def _summed(result: Dict[str, Any]) -> str:
    horizon, mean, discount = result["horizon"], result["mean_horizon"], result["discount"]
    if horizon == 1:
        return "For one decision"
    if mean == horizon:
        return f"At discount {discount:g}, to a horizon of {horizon:,}"
    return (
        f"At discount {discount:g}, summed for as long as each episode was watched ({mean:,.1f} steps on "
        f"average, and at most {horizon:,})"
    )


def _finding(subject: str, gain: float, interval: List[float]) -> str:
    low, high = interval
    finding = (
        "is estimated to gain" if low > 0 else "is estimated to lose" if high < 0 else "shows no clear gain"
    )
    return f"{subject} {finding}: the difference is {with_interval(gain, interval)}."


def _figure(result: Dict[str, Any], name: str) -> str:
    return with_interval(result[name], result[f"{name}_ci95"])
