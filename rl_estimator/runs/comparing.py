"""Plays a baseline on the episodes that a policy is scored on."""

import inspect
import os
from pathlib import Path
from typing import Any, Callable, List, Optional, Sequence, Union

from rl_estimator import randomness
from rl_estimator.acting.actor import RandomPlayer
from rl_estimator.acting.baselines import PolicyRule, RulePlayer
from rl_estimator.acting.policy import Policy
from rl_estimator.acting.rollouts import Outcome
from rl_estimator.errors import UserError
from rl_estimator.importing import import_callable
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.storage.run_folder import PathLike

Rule = Callable[..., Any]
Baseline = Union[PathLike, Policy, Rule]


def rule_for(baseline: Baseline, load_policy: Callable[[PathLike], Policy]) -> Optional[Rule]:
    """None stands for random actions."""
    rule: Any = baseline
    if isinstance(baseline, (str, os.PathLike)):
        if baseline == "random":
            return None
        if baseline and Path(baseline).expanduser().exists():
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


def play_baseline(run: RunSpec, rule: Optional[Rule], seeds: Sequence[int]) -> List[Outcome]:
    if rule is None:
        random = randomness.generator(seeds[0], "random baseline")
        with run.rollouts(len(seeds)) as rollouts:
            return list(rollouts.play(RandomPlayer(run.spec.actions, random), seeds))
    player = RulePlayer(rule, run.spec.actions)
    with run.rollouts(1, as_given=True) as rollouts:
        rollouts.to_env = player.to_env
        return list(rollouts.play(player, seeds))
