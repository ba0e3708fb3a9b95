"""The action space that logged numbers imply, and those numbers in the agent's units."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs import BoxActions, DiscreteActions, Input

FEW_VALUES = 100
MAX_CHOICES = 4096


def choices_among(values: np.ndarray, kind: str, name: str) -> Optional[Tuple[Any, ...]]:
    """The values of one dimension, sorted, if it is discrete."""
    is_whole = not (values % 1).any() and np.abs(values).max() < 2**53
    if kind == "continuous" or (kind == "auto" and not is_whole):
        return None
    seen = np.unique(values)
    if kind == "discrete" and len(seen) > MAX_CHOICES:
        raise UserError(
            f"{name} has {len(seen):,} different values, and the limit is {MAX_CHOICES:,} choices. "
            "Set data.action_kind=continuous."
        )
    if kind == "auto" and len(seen) > FEW_VALUES:
        return None
    return tuple(seen.astype(np.int64 if is_whole else np.float64).tolist())


def discrete_space(choices: Sequence[Tuple[Any, ...]], shape: Tuple[int, ...]) -> DiscreteActions:
    """A value that the log lacks is no choice."""
    sizes, kinds = tuple(map(len, choices)), {type(own[0]) for own in choices}
    if kinds == {int} and all(own[-1] - own[0] + 1 == len(own) for own in choices):
        return DiscreteActions(sizes, tuple(own[0] for own in choices), shape)
    dtype = "string" if str in kinds else "float64" if float in kinds else "int64"
    return DiscreteActions(sizes, (0,) * len(sizes), shape, dtype, tuple(choices))


def box_space(ranges: Sequence[Tuple[float, float]], shape: Tuple[int, ...]) -> BoxActions:
    low, high = (tuple(np.float32(ends).tolist()) for ends in zip(*ranges))
    return BoxActions(low, high, shape)


def numeric_space(actions: np.ndarray, kind: str, name: str) -> Any:
    """For an array of [steps, ...] actions."""
    columns: List[np.ndarray] = list(actions.reshape(len(actions), -1).astype(np.float64).T)
    if not np.isfinite(actions).all():
        raise UserError(f"{name} holds NaN or infinity, in row {np.argwhere(~np.isfinite(actions))[0, 0]}.")
    choices = [choices_among(column, kind, name) for column in columns]
    if all(choices):
        return discrete_space([own for own in choices if own], actions.shape[1:])
    return box_space([(column.min(), column.max()) for column in columns], actions.shape[1:])


def encode(space: Any, name: str, is_bounded: bool, values: Any) -> np.ndarray:
    """As the space's own `encode`. Bounds that an earlier log happened to keep do not bind a later one."""
    if space.sizes or is_bounded:
        return space.encode(values, name)
    values = Input(name, "box", space.shape, "float32").convert(values, batched=True)
    return on_unit_scale(values.reshape(len(values), -1), space.low, space.high)


def on_unit_scale(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Beyond ±1 where a later log leaves the bounds."""
    width = np.where(np.greater(high, low), np.subtract(high, low), 1)
    return (2 * (values.astype(np.float32).astype(np.float64) - low) / width - 1).astype(np.float32)
