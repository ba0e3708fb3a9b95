"""What was understood of a log, in words."""

from typing import Any, List, Sequence

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import number
from rl_estimator.offline.log import Log
from rl_estimator.specs import EnvSpec, Input

_MOST_LISTED = 12


def summary(log: Log, data: DataConfig) -> List[str]:
    lengths, returns, ended = log.lengths(), log.whole_returns(), int(log.terminated.sum())
    span = " to ".join(dict.fromkeys([f"{lengths.min():,}", f"{lengths.max():,}"]))
    lines = [
        f"The log has {log.episodes:,} episodes and {log.steps:,} steps, {span} in an episode.",
        f"  Observation: {'; '.join(_inputs(log, data))}.",
        f"  Action: {'; '.join(_actions(log.spec, data))}.",
        *_allowed(log.spec),
        f"  Endings: {ended:,} terminated, and {log.episodes - ended:,} cut.",
        f"  Logged return: {number(returns.mean())} an episode, from {number(returns.min())} to "
        f"{number(returns.max())}.",
    ]
    learned = number(log.returns().mean())
    if learned != number(returns.mean()):
        lines.append(f"  Without the last rows of cut episodes, which are not learned from, it is {learned}.")
    return lines


def _inputs(log: Log, data: DataConfig) -> List[str]:
    spec, described = log.spec, []
    categories = [spec.columns_of(field)[0] for field in spec.inputs if field.labels]
    numeric = [name for name in data.observation if name not in categories]
    for field in spec.observations if spec.allowed else spec.inputs:
        if field.labels:
            labels = [label or "(empty)" for label in field.labels]
            others = np.count_nonzero(log.observations[field.name] == len(labels))
            rare = f", or other in {_rows(others, log)}" if others else ""
            described.append(f"{spec.columns_of(field)[0]} is one of {_listed(labels)}{rare}")
        else:
            size = int(np.prod(field.shape))
            described.append(f"{field.name} is {_listed(numeric[:size]) or _kind(field)}")
            for name, values in zip(numeric, log.observations[field.name].T if field.takes_missing else ()):
                missing = np.count_nonzero(np.isnan(values))
                described += [f"{name} is missing in {_rows(missing, log)}"] if missing else []
            del numeric[:size]
    return described


def _rows(count: int, log: Log) -> str:
    return f"{count:,} row{'s' * (count > 1)} ({number(round(100 * count / len(log.rewards), 2))}%)"


def _allowed(spec: EnvSpec) -> List[str]:
    pairs = [f"{choice} by {name}" for choice, name in zip(spec.actions.choices, spec.allowed)]
    return [f"  Allowed: {_listed(pairs)}."] if pairs else []


def _kind(field: Input) -> str:
    return f"one of {field.sizes[0]:,} values" if len(field.sizes) == 1 else f"of shape {list(field.shape)}"


def _actions(spec: EnvSpec, data: DataConfig) -> List[str]:
    described, columns = [], iter(data.action)
    for part in spec.actions.parts:
        space = part.space
        for index in range(len(space.sizes or space.low)):
            name = next(columns, f"{part.name}[{index}]" if space.shape else part.name)
            if space.sizes:
                described.append(f"{name} is discrete, one of {_listed(space.values_of(index))}")
            else:
                described.append(
                    f"{name} is continuous, {number(space.low[index])} to {number(space.high[index])}"
                )
    rest = len(described) - _MOST_LISTED
    return [*described[:_MOST_LISTED], f"and {rest} more"] if rest > 0 else described


def _listed(values: Sequence[Any]) -> str:
    if len(values) > _MOST_LISTED:
        return f"{', '.join(map(str, values[:3]))}, ... {values[-1]} ({len(values):,} in all)"
    return ", ".join(map(str, values))
