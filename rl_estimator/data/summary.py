"""What was understood of a log, in words, so that a misreading shows before anything is learned."""

from typing import Any, List, Sequence

import numpy as np

from rl_estimator.config.data_section import DataConfig
from rl_estimator.data.log import Log
from rl_estimator.specs import Input
from rl_estimator.wording import number

_MOST_LISTED = 12


def summary(log: Log, data: DataConfig) -> List[str]:
    lengths, returns, ended = log.lengths(), log.returns(), int(log.terminated.sum())
    span = " to ".join(dict.fromkeys([f"{lengths.min():,}", f"{lengths.max():,}"]))
    return [
        f"The log has {log.episodes:,} episodes and {log.steps:,} steps, {span} in an episode.",
        f"  Observation: {'; '.join(_inputs(log, data))}.",
        f"  Action: {'; '.join(_actions(log, data))}.",
        f"  Endings: {ended:,} terminated, and {log.episodes - ended:,} cut.",
        f"  Logged return: {number(returns.mean())} an episode, from {number(returns.min())} to "
        f"{number(returns.max())}.",
    ]


def _inputs(log: Log, data: DataConfig) -> List[str]:
    words = [str((field.path or data.observation)[0]) for field in log.spec.inputs if field.labels]
    numbers, words_left = [name for name in data.observation if name not in words], iter(words)
    described = []
    for field in log.spec.inputs:
        if field.labels:
            described.append(f"{next(words_left)} is one of {_listed(field.labels)}")
        else:
            size = int(np.prod(field.shape))
            described.append(f"{field.name} is {_listed(numbers[:size]) or _kind(field)}")
            del numbers[:size]
    return described


def _kind(field: Input) -> str:
    return f"one of {field.sizes[0]:,} values" if len(field.sizes) == 1 else f"of shape {list(field.shape)}"


def _actions(log: Log, data: DataConfig) -> List[str]:
    described, columns = [], iter(data.action)
    for part in log.spec.actions.parts:
        space = part.space
        for index in range(len(space.sizes or space.low)):
            name = next(columns, f"{part.name}[{index}]" if space.shape else part.name)
            if space.sizes:
                described.append(f"{name} is discrete, one of {_listed(space.values_of(index))}")
            else:
                described.append(
                    f"{name} is continuous, {number(space.low[index])} to {number(space.high[index])}"
                )
    return described[:_MOST_LISTED] + [f"and {len(described) - _MOST_LISTED} more"] * (
        len(described) > _MOST_LISTED
    )


def _listed(values: Sequence[Any]) -> str:
    if len(values) > _MOST_LISTED:
        return f"{', '.join(map(str, values[:3]))}, ... {values[-1]} ({len(values):,} in all)"
    return ", ".join(map(str, values))
