"""From arrays in the environment's units to a Log, and to the spaces that they imply."""

from typing import Any, Optional, Sequence

import numpy as np

from rl_estimator.arrays import to_array
from rl_estimator.config.schema import Config
from rl_estimator.data.hdf5 import Recorded
from rl_estimator.data.log import Log, rows_that_are_steps
from rl_estimator.data.logged_actions import MAX_CHOICES, encode, numeric_space
from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.spaces import MAX_ACTION_BOUND, describe
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec, Input, NestedActions


def implied_spec(
    observations: Sequence[Any], actions: Sequence[Any], config: Config, stated: Any, info: Any
) -> EnvSpec:
    """From the arrays of each file. The `stated` spaces of observations and actions win."""
    observation_space, action_space = stated
    is_usable = action_space is not None and _has_bounds(action_space)
    spec = describe(
        _space_of(observations) if observation_space is None else observation_space,
        action_space if is_usable else import_gym().spaces.Discrete(1),
        {},
        config.env.omit,
        config.env.unscaled,
    )
    kind = config.data.action_kind
    if is_usable and kind == "auto":
        return spec
    kind = "continuous" if kind == "auto" and action_space is not None else kind
    masks = [Input(ACTION_MASK, "mask", (np.size(mask),), "bool") for mask in info.values()]
    spec = EnvSpec((*spec.inputs, *masks), _actions_of(actions, kind))
    if spec.mask and spec.mask.shape[0] not in spec.actions.mask_sizes:
        raise UserError(
            f"Its {ACTION_MASK} does not fit the actions that it holds. Give the spaces with --env."
        )
    return spec


def as_log(recorded: Recorded, spec: EnvSpec, is_bounded: bool) -> Log:
    if spec.mask is not None and not spec.mask.path:
        raise UserError(f"It has no {ACTION_MASK}, which this environment gives.")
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
    actions[~is_step], rewards[~is_step] = 0, 0
    observations = spec.flatten(recorded.observations, batched=True)
    return Log(spec, observations, actions, rewards, recorded.bounds, recorded.terminated)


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


def _actions_of(trees: Sequence[Any], kind: str) -> Actions:
    if not isinstance(trees[0], dict):
        if len({tree.shape[1:] for tree in trees}) > 1:
            raise UserError("The files' actions have different shapes.")
        return numeric_space(np.concatenate(trees), kind, "action")
    keys = sorted(trees[0])
    members = tuple(_actions_of([tree[key] for tree in trees], kind) for key in keys)
    return NestedActions(members, None if all(type(key) is int for key in keys) else tuple(keys))
