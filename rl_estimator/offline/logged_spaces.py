"""The spaces that logged values imply, and those values in the agent's units."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import Config, DataConfig
from rl_estimator.envs.masks import TO_DO_WITHOUT
from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.spaces import MAX_ACTION_BOUND, describe
from rl_estimator.errors import UserError
from rl_estimator.offline.hdf5 import Recorded
from rl_estimator.offline.log import Log, rows_that_are_steps
from rl_estimator.offline.questions import ask
from rl_estimator.specs import (
    ACTION_MASK,
    Actions,
    BoxActions,
    DiscreteActions,
    EnvSpec,
    Input,
    NestedActions,
)
from rl_estimator.specs.arrays import to_array

FEW_VALUES = 100
MAX_CHOICES = 4096
_FEW_FRACTIONS = 20


def choices_among(values: np.ndarray, kind: str, data: DataConfig, name: str) -> Optional[Tuple[Any, ...]]:
    """The values of one dimension, sorted, if it is discrete."""
    if kind == "continuous":
        return None
    seen, counts = np.unique(values, return_counts=True)
    is_whole = not (seen % 1).any() and np.abs(seen).max() < 2**53
    if kind == "discrete" and len(seen) > MAX_CHOICES:
        raise UserError(
            f"{name} has {len(seen):,} different values, and the limit is {MAX_CHOICES:,} choices. "
            "Set data.action_kind=continuous."
        )
    if kind == "auto" and is_whole and len(seen) > FEW_VALUES:
        message = (
            f"{name} has {len(seen):,} different whole numbers. Set data.action_kind=discrete if they are "
            "ids, or data.action_kind=continuous if they are amounts. Beside amounts, name a table's ids in "
            "data.categories."
        )
        ask(data, UserError(message))
        return None
    if kind == "auto" and not (is_whole or _is_a_menu(seen, counts)):
        return None
    return tuple(seen.astype(np.int64 if is_whole else np.float64).tolist())


def _is_a_menu(seen: np.ndarray, counts: np.ndarray) -> bool:
    """Whether fractions are a few that recur, such as list prices, and not measurements that were rounded."""
    if not 1 < len(seen) <= FEW_VALUES or np.median(counts) < 2:
        return False
    gap = np.median(np.diff(seen))
    is_rounded = any(np.isclose(gap, 0.1**digits, rtol=1e-3) for digits in range(1, 5))
    return len(seen) <= _FEW_FRACTIONS or not is_rounded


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


def _numeric_space(actions: np.ndarray, kind: str, data: DataConfig) -> Any:
    """For an array of [steps, ...] actions."""
    columns: List[np.ndarray] = list(actions.reshape(len(actions), -1).astype(np.float64).T)
    if not np.isfinite(actions).all():
        raise UserError(f"action holds NaN or infinity, in row {np.argwhere(~np.isfinite(actions))[0, 0]}.")
    choices = [choices_among(column, kind, data, "action") for column in columns]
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


def implied_spec(
    observations: Sequence[Any], actions: Sequence[Any], config: Config, stated: Any, info: Any
) -> EnvSpec:
    """From the arrays of each file. The `stated` spaces of observations and actions win."""
    observation_space, action_space = stated
    is_usable = action_space is not None and _has_bounds(action_space)
    keeps_actions = is_usable and config.data.action_kind == "auto"
    spec = describe(
        _space_of(observations) if observation_space is None else observation_space,
        action_space if is_usable else import_gym().spaces.Discrete(1),
        info if keeps_actions else {},
        config.env.omit,
        config.env.unscaled,
    )
    kind = config.data.action_kind
    if keeps_actions:
        return spec
    kind = "continuous" if kind == "auto" and action_space is not None else kind
    masks = [Input(ACTION_MASK, "mask", (np.size(mask),), "bool") for mask in info.values() if not spec.mask]
    spec = EnvSpec((*spec.inputs, *masks), _actions_of(actions, kind, config.data))
    if spec.mask and spec.mask.shape[0] not in spec.actions.mask_sizes:
        raise UserError(
            f"Its {ACTION_MASK} does not fit the actions that it holds. Give the spaces with --env."
        )
    return spec


def as_log(recorded: Recorded, spec: EnvSpec, is_bounded: bool) -> Log:
    masks = _masks(recorded) if spec.mask and not spec.mask.path else None
    if any(field.labels for field in spec.inputs):
        raise UserError("This run reads words from a table. Give it a table.")
    encoded = []
    for part in spec.actions.parts:
        values, space = Input("action", "box", (), "", part.path).pick(recorded.actions), part.space
        if np.shape(values)[1:] != space.shape and np.size(values) == len(values) * np.prod(space.shape):
            values = np.reshape(values, (-1, *space.shape))
        encoded.append(encode(space, part.name, is_bounded, values))
    actions, rewards = spec.actions.join(encoded), to_array(recorded.rewards, "float32", "reward")
    is_step = rows_that_are_steps(recorded.bounds, recorded.terminated)
    steps = int(is_step.sum())
    rows = recorded.file_rows or steps
    stated_returns = (
        np.add.reduceat(rewards, recorded.bounds[:-1], dtype=np.float64) if rows > steps else None
    )
    actions[~is_step], rewards[~is_step] = 0, 0
    observations = spec.flatten(recorded.observations, masks, batched=True)
    if masks is not None and not (spec.actions.allows(observations[ACTION_MASK], actions) | ~is_step).all():
        raise UserError(f"Its {ACTION_MASK} forbids an action that was taken. {TO_DO_WITHOUT}")
    return Log(
        spec, observations, actions, rewards, recorded.bounds, recorded.terminated, None, rows, stated_returns
    )


def _masks(recorded: Recorded) -> np.ndarray:
    """One for each row."""
    if not recorded.masks:
        raise UserError(f"It has no {ACTION_MASK}, which this run needs.")
    sizes = np.diff(recorded.bounds)
    for masks, observations in zip(recorded.masks, sizes + recorded.terminated):
        if masks is None or len(masks) != observations or masks.shape[1:] != recorded.masks[0].shape[1:]:
            raise UserError(
                f"Its infos need one {ACTION_MASK} for each observation, from the reset on. {TO_DO_WITHOUT}"
            )
    return np.concatenate([masks[:size] for masks, size in zip(recorded.masks, sizes)])


def _has_bounds(space: Any) -> bool:
    members: Optional[Any] = getattr(space, "spaces", None)
    if members is not None:
        return all(map(_has_bounds, members.values() if hasattr(members, "values") else members))
    return not hasattr(space, "low") or bool(np.abs([space.low, space.high]).max() < MAX_ACTION_BOUND)


def _space_of(trees: Sequence[Any]) -> Any:
    spaces, first = import_gym().spaces, trees[0]
    if isinstance(first, dict):
        parts = {key: _space_of([tree[key] for tree in trees]) for key in sorted(first)}
        return spaces.Tuple(parts.values()) if all(type(key) is int for key in parts) else spaces.Dict(parts)
    if first.dtype.kind not in "biuf":
        return spaces.Text(1)
    if first.ndim == 1 and first.dtype.kind != "f":
        low, high = min(int(x.min()) for x in trees), max(int(x.max()) for x in trees)
        if high - min(low, 0) < MAX_CHOICES:
            return spaces.Discrete(high - min(low, 0) + 1, start=min(low, 0))
    if first.ndim > 2 and first.dtype == np.uint8:
        return spaces.Box(0, 255, first.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, first.shape[1:])


def _actions_of(trees: Sequence[Any], kind: str, data: DataConfig) -> Actions:
    if not isinstance(trees[0], dict):
        if len({tree.shape[1:] for tree in trees}) > 1:
            raise UserError("The files' actions have different shapes.")
        return _numeric_space(np.concatenate(trees), kind, data)
    keys = sorted(trees[0])
    members = tuple(_actions_of([tree[key] for tree in trees], kind, data) for key in keys)
    return NestedActions(members, None if all(type(key) is int for key in keys) else tuple(keys))
