"""What `evaluate --data` found, in sentences that keep the log's return apart from the policy's."""

from typing import Any, Dict

from rl_estimator.wording import number


def describe_logged(result: Dict[str, Any]) -> str:
    """Of one run, or of several seeds together."""
    if "seeds" in result:
        head = f"seeds {', '.join(map(str, result['seeds']))}:"
    else:
        head = f"seed {result['seed']}, " if "seed" in result else ""
        head += (
            f"step {result['env_steps']:,}: on {result['episodes']:,} episodes with a logged return "
            f"{number(result['return_mean'])} on average, loss {result['loss']:.3g}, "
            f"value error {result['value_error']:.3g},"
        )
    fit = f"{head} agreement {result['action_agreement']:.0%}"
    if "estimated_return" not in result:
        return f"None of this is what the policy would earn. For an estimate of that, add --estimate.\n{fit}"
    lines = [
        fit,
        f"At discount {result['discount']:g}, to a horizon of {result['horizon']:,}, the estimated return "
        f"is {_with_interval(result, 'estimated_return')}. "
        f"The logged one is {number(result['logged_return'])}.",
    ]
    if "doubly_robust_return" in result:
        lines.append(f"The doubly robust estimate is {_with_interval(result, 'doubly_robust_return')}.")
    low, high = result["estimated_gain_ci95"]
    finding = (
        "is estimated to gain" if low > 0 else "is estimated to lose" if high < 0 else "shows no clear gain"
    )
    verdict = f"The policy {finding}: the difference is {_with_interval(result, 'estimated_gain')}."
    if result["is_training_log"]:
        verdict += (
            "\nBut it was trained on this log, so luck that it has learned counts in its favour, and can be "
            "the whole gain. Before you ship, repeat this on episodes that it has not seen."
        )
    return "\n".join([*lines, *(result["warnings"] or [verdict])])


def _with_interval(result: Dict[str, Any], name: str) -> str:
    low, high = result[f"{name}_ci95"]
    return f"{number(result[name])} (95% interval {number(low)} to {number(high)})"
