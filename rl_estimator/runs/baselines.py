"""What a policy is compared with: random actions, a rule of the user's, or another policy."""

import inspect
from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from rl_estimator.envs.adapter import AS_GIVEN
from rl_estimator.envs.batches import select
from rl_estimator.envs.info_metrics import PREFIX
from rl_estimator.envs.players import Decisions
from rl_estimator.envs.rollouts import Outcome, confidence_interval, summarize
from rl_estimator.errors import UserError, exit_as_error, number
from rl_estimator.policies.policy import Policy
from rl_estimator.specs import ACTION_MASK, Actions
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system.interrupts import Stopped, waits_for


class PolicyRule:
    """A policy as a rule, which carries its own state."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._state = self._policy.initial_state()

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        action, self._state = self._policy.act(observation, self._state, action_mask)
        return action


class RulePlayer:
    """A Player for one environment, whose observations come with `AS_GIVEN`."""

    state_size, core_state_size = 1, 0  # The state is 0 until an episode's first action.

    def __init__(self, rule: Callable[..., Any], actions: Actions) -> None:
        self._rule = rule
        self._actions = actions
        self._takes_mask = ACTION_MASK in inspect.signature(rule).parameters
        self._latest: Any = None

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions:
        answer = self._ask(select(observations, 0), is_first=not states[0, 0])
        try:
            return self._converted(answer), np.ones((1, 1), np.float32)
        except UserError as error:
            raise UserError(f"The baseline's action, {answer!r:.80}, does not fit. {error}") from None

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return None

    def to_env(self, actions: np.ndarray) -> List[Any]:
        """The rule's own numbers: by way of the ±1 scale, a 3 could come back as 2.9999998."""
        return [self._latest]

    @waits_for("the baseline")
    def _ask(self, observation: Arrays, is_first: bool) -> Any:
        mask = {ACTION_MASK: observation.get(ACTION_MASK)} if self._takes_mask else {}
        try:
            if is_first and hasattr(self._rule, "reset"):
                self._rule.reset()  # type: ignore[attr-defined]
            return self._rule(observation[AS_GIVEN], **mask)
        except Stopped:
            raise
        except SystemExit as stop:
            raise exit_as_error(stop, "The baseline") from None
        except UserError as error:
            raise UserError(f"The baseline cannot act in this environment. {error}") from None

    def _converted(self, answer: Any) -> Any:
        encoded, values = [], []
        for part, value in zip(self._actions.parts, self._actions.split(answer)):
            space = part.space
            if np.isscalar(value) and space.shape == (1,):
                value = [value]
            encoded.append(space.encode([value], part.name))
            is_exact = space.dtype.startswith("float")
            values.append(np.array(value, space.dtype) if is_exact else space.value(*[encoded[-1][0]] * 2))
        self._latest = self._actions.assemble(values)
        return self._actions.join(encoded)


def compare(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> Dict[str, Any]:
    """Episodes are paired by number, so that the luck which they share cancels."""
    by_number = {outcome.number: outcome.total_reward for outcome in theirs}
    gains = [
        outcome.total_reward - by_number[outcome.number] for outcome in sorted(ours, key=lambda o: o.number)
    ]
    summary = summarize(theirs)
    shown = ("return_mean", "return_ci95", "length_mean", "success_rate", PREFIX)
    return {
        **{f"baseline_{name}": value for name, value in summary.items() if name.startswith(shown)},
        "gain_mean": float(np.mean(gains)),
        "gain_ci95": confidence_interval(gains),
    }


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
        finding = f"beats the baseline by {number(gain)}"
    elif high < 0:
        finding, low, high = f"is worse than the baseline by {number(-gain)}", -high, -low
    else:
        finding = f"shows no clear difference from the baseline, with a gain of {number(gain)}"
    return f"{where}, the policy {finding} (95% interval {number(low)} to {number(high)}): {returns}."
