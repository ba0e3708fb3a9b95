"""A table's columns of actions."""

from typing import Any, List, Optional, Tuple

import numpy as np

from rl_estimator.config.data_section import DataConfig
from rl_estimator.data.columns import Columns, unknown_value
from rl_estimator.data.logged_actions import box_space, choices_among, discrete_space, on_unit_scale
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Actions, NestedActions


def read_actions(
    columns: Columns, data: DataConfig, is_step: np.ndarray, space: Optional[Actions], is_bounded: bool
) -> Tuple[Actions, np.ndarray]:
    """The space, found from the columns unless it is given, and the agent's actions."""
    space = space or _space(columns, data, is_step)
    sizes = [len(part.space.sizes or part.space.low) for part in space.parts]
    if sum(sizes) != len(data.action):
        parts = ", ".join(f"{size} for {part.name}" for part, size in zip(space.parts, sizes))
        raise UserError(
            f"data.action names {len(data.action)} columns. It needs, in this order: {parts:.500}."
        )
    encoded, names = [], iter(data.action)
    for part, size in zip(space.parts, sizes):
        array = np.empty((len(is_step), size), np.int32 if part.space.sizes else np.float32)
        for index, name in zip(range(size), names):
            if part.space.sizes:
                array[:, index] = _choices(columns, name, is_step, part.space.values_of(index))
            else:
                bounds = part.space.low[index], part.space.high[index]
                array[:, index] = _numbers(columns, name, is_step, *bounds, is_bounded)
        encoded.append(array)
    return space, space.join(encoded)


def _space(columns: Columns, data: DataConfig, is_step: np.ndarray) -> Actions:
    """Columns of one kind make one array. Text beside numbers makes a Dict, with a part for each column."""
    choices: List[Any] = []
    ranges: List[Any] = []
    for name in data.action:
        if data.action_kind != "continuous" and columns.is_text(name, is_step, flags_too=True):
            choices.append(columns.words(name, is_step).labels)
            ranges.append(None)
        else:
            values = columns.numbers(name, is_step)
            choices.append(choices_among(values, data.action_kind, f"The column {name}"))
            ranges.append((values.min(), values.max()))
    if all(ranges) and not all(choices):
        return box_space(ranges, (len(ranges),))
    if all(ranges) or not any(ranges):
        return discrete_space(choices, (len(choices),) * (len(choices) > 1))
    parts = [
        discrete_space([own], ()) if own else box_space([ends], ()) for own, ends in zip(choices, ranges)
    ]
    space = NestedActions(tuple(parts), tuple(data.action))
    if any(part.name == ACTION_MASK for part in space.parts):
        raise UserError("The column of actions called mask would be taken for action_mask. Rename it.")
    return space


def _choices(columns: Columns, name: str, is_step: np.ndarray, known: Any) -> np.ndarray:
    if isinstance(known[0], str):
        return columns.words(name, is_step, known).codes
    values, known = columns.numbers(name, is_step), np.array(known)
    codes = np.minimum(np.searchsorted(known, values), len(known) - 1)
    columns.require((known[codes] == values) | ~is_step, name, unknown_value(known.tolist()))
    return codes


def _numbers(
    columns: Columns, name: str, is_step: np.ndarray, low: float, high: float, is_bounded: bool
) -> np.ndarray:
    values = on_unit_scale(columns.numbers(name, is_step), low, high)
    if not is_bounded:
        return values
    remedy = f"The environment's action runs from {low:g} to {high:g}."
    columns.require((np.abs(values) <= 1.001) | ~is_step, name, remedy)
    return np.clip(values, -1, 1)
