"""What an evaluation's gain over the baseline means, in words."""

from typing import Any, Dict

from rl_estimator.errors import number, with_interval


def describe_gain(result: Dict[str, Any]) -> str:
    """Of one run's episodes, or of several seeds' means."""
    (low, high), gain = result["gain_ci95"], result["gain_mean"]
    samples = len(result["seeds"]) if "seeds" in result else result["episodes"]
    unit = "seed" if "seeds" in result else "episode"
    returns = f"{number(result['return_mean'])} against {number(result['baseline_return_mean'])}"
    if samples == 1:
        return f"One {unit} is too few to tell the policy from the baseline: it returns {returns}."
    where = f"Over {samples} seeds" if "seeds" in result else f"On the same {samples} episodes"
    if low > 0:
        finding = "beats the baseline by"
    elif high < 0:
        finding, gain, low, high = "is worse than the baseline by", -gain, -high, -low
    else:
        finding = "shows no clear difference from the baseline, with a gain of"
    broken = " and ".join(result.get("baseline_breaks", ()))
    excuse = f" The baseline breaks the limit on {broken}." if broken else ""
    return f"{where}, the policy {finding} {with_interval(gain, (low, high))}: {returns}.{excuse}"


def could_be_settled(result: Dict[str, Any]) -> bool:
    """Whether more episodes might tell the policy from the baseline, where these did not."""
    return (
        "gain_mean" in result
        and "seeds" not in result
        and result["gain_ci95"][0] < 0 < result["gain_ci95"][1]
    )
