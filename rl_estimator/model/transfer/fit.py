"""Refuses old weights that do not fit the new network, and names the settings that differ."""

from typing import List, Set

import numpy as np

from rl_estimator.config.schema import Config, is_fixed
from rl_estimator.errors import UserError
from rl_estimator.model.agent import Agent
from rl_estimator.model.transfer.old_run import (
    MOST_SHOWN,
    ONLINE,
    REWARD_STATISTICS,
    STATISTICS,
    TARGET,
    OldWeights,
)


def require_fit(weights: OldWeights) -> None:
    """The policy must fit whole. Other parts that the old run lacks, such as a critic, start anew."""
    old = {name: list(np.shape(value)) for name, value in weights.values.items()}
    new = {x.op.name: x.shape.as_list() for x in weights.agent.learned_variables}
    policy = {part_of(name) for name in _read_by_policy(weights.agent).intersection(new)}

    def must_agree(name: str) -> bool:
        is_shared = name in old and name in new
        is_needed = name.startswith(ONLINE) and (part_of(name) in policy or is_shared)
        return is_needed or _is_observation_statistic(name)

    differences = [
        f"\n  {name}: {old.get(name, 'absent')} in the old run, {new.get(name, 'absent')} in the new"
        for name in sorted({*old, *new})
        if must_agree(name) and old.get(name) != new.get(name)
    ]
    before, now = weights.old.config.network, weights.agent.config.network
    if now.core == "gtrxl" and before.attention_heads != now.attention_heads:
        differences.append("\n  The attention's weights have the same shapes, but other heads.")
    if differences:
        raise UserError(_refusal(differences, weights.old.config, weights.agent.config))


def part_of(name: str) -> str:
    """Such as `online/actor`. A target's weights belong to none, since they follow the online ones."""
    return "" if name.startswith(TARGET) else "/".join(name.split("/")[:2])


def _is_observation_statistic(name: str) -> bool:
    return name.startswith(STATISTICS) and not name.startswith(REWARD_STATISTICS)


def _read_by_policy(agent: Agent) -> Set[str]:
    waiting, seen = [agent.act(agent.placeholders())["action"].op], set()
    while waiting:
        op = waiting.pop()
        if op.name not in seen:
            seen.add(op.name)
            waiting += [tensor.op for tensor in op.inputs]
    return seen


def _refusal(differences: List[str], old: Config, new: Config) -> str:
    more = len(differences) - MOST_SHOWN
    text = "The old weights do not fit the new network." + "".join(differences[:MOST_SHOWN])
    text += f"\n  and {more} more" if more > 0 else ""
    before, now = old.flat(), new.flat()
    settings = [
        f"\n  {key}: {before[key]!r} in the old run, {now[key]!r} in the new"
        for key in now
        if before[key] != now[key]
        and key.startswith(("agent.", "network.", "exploration.", "env.frame_stack"))
        and is_fixed(key)
    ]
    if settings:
        return f"{text}\nThese settings differ. Give them their old values:{''.join(settings)}"
    return f"{text}\nGive the new run the torso and the head that the old one had."
