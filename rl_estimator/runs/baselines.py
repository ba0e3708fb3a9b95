"""The forms in which users name a baseline. TensorFlow is imported only if a stored policy needs it."""

import inspect
import os
from pathlib import Path
from typing import Any, Optional, Union

from rl_estimator.config.loading import load_config
from rl_estimator.config.schema import Config
from rl_estimator.envs.rules import Rule
from rl_estimator.errors import UserError
from rl_estimator.policies.policy import Policy
from rl_estimator.runs.policy_loader import load_policy
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.system.importing import import_callable

Baseline = Union[PathLike, Policy, Rule]
NO_BASELINE = "none"  # For an evaluation that is to leave out the run's own.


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

    def __deepcopy__(self, memo: Any) -> "PolicyRule":
        return PolicyRule(self._policy)


def rule_for(baseline: Baseline) -> Optional[Rule]:
    """None stands for random actions."""
    rule: Any = baseline
    if isinstance(baseline, (str, os.PathLike)):
        if baseline == "random":
            return None
        if str(baseline).endswith(".py"):
            raise UserError(f"Name the rule inside {baseline}, as in {Path(baseline).stem}:rule.")
        if _is_path(baseline):
            rule = load_policy(baseline)
        elif ":" in str(baseline):
            rule = import_callable(str(baseline), "baseline")
    if isinstance(rule, Policy):
        return PolicyRule(rule)
    if inspect.isclass(rule):
        rule = rule()
    if not callable(rule):
        raise UserError(
            f"The baseline is {baseline!r:.80}. Give random, a rule as module:callable, or the path of a "
            "run or an export that exists."
        )
    return rule


def with_absolute_baseline(requested: Config) -> Config:
    """So that the run resumes, and is evaluated, from any folder."""
    baseline = requested.train.baseline
    if not baseline or baseline == "random" or not _is_path(baseline):
        return requested
    return load_config(requested, {"train.baseline": os.path.abspath(os.path.expanduser(baseline))})


def _is_path(baseline: PathLike) -> bool:
    return bool(baseline) and Path(baseline).expanduser().exists()
