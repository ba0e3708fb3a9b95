"""From gym or gymnasium spaces to an EnvSpec. Spaces are told apart by class name, so either will do."""

from typing import Any, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np

from rl_estimator.envs import masks
from rl_estimator.errors import UserError, suggest
from rl_estimator.specs import (
    ACTION_MASK,
    Actions,
    BoxActions,
    DiscreteActions,
    EnvSpec,
    Input,
    NestedActions,
)
from rl_estimator.specs.inputs import Path, dotted, part_names

MAX_ACTION_BOUND = 1e30
# TensorFlow 1.15 lacks kernels for these types.
_WIDENED = {"float16": "float32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_SMALLEST_GRID_SIDE = 5
_SMALLEST_PICTURE_SIDE = 32


def describe(
    observation_space: Any,
    action_space: Any,
    info: Any,
    omit: Sequence[str] = (),
    unscaled: Sequence[str] = (),
) -> EnvSpec:
    """`info` is from a reset, and shows whether an action mask comes beside the observation."""
    actions = _actions(action_space, ())
    uses_mask = ACTION_MASK not in omit
    mask_path = _mask_path(observation_space, actions, info) if uses_mask else None
    leaves = dict(_leaves(observation_space, (), mask_path))
    if (ACTION_MASK,) not in {path[:1] for path in leaves}:
        omit = [name for name in omit if name != ACTION_MASK]
    for path in _named(omit, list(leaves), "env.omit"):
        del leaves[path]
    as_they_are = _named(unscaled, list(leaves), "env.unscaled")
    inputs = [
        _mask(path, leaves[path])
        if path == mask_path
        else _input(name, path, leaves[path], path in as_they_are)
        for name, path in zip(part_names("observation", list(leaves)), leaves)
    ]
    beside = masks.in_info(info) if uses_mask and mask_path not in leaves else None
    if beside is not None and (actions.factors or ACTION_MASK in info):
        size = np.size(actions.flat_mask(beside)) if actions.factors else 0
        inputs.append(Input(ACTION_MASK, "mask", (int(size),), "bool"))
    spec = EnvSpec(tuple(inputs), actions)
    if not spec.observations:
        raise UserError("The observation space is empty. Give it at least one part that is not a mask.")
    if any(part.name == ACTION_MASK for part in actions.parts):
        raise UserError("The action's part 'mask' would be taken for action_mask. Rename it.")
    if spec.mask is not None:
        if not actions.mask_sizes:
            raise UserError("action_mask needs discrete actions. Rename that key, or leave it out.")
        if spec.mask.shape[0] not in actions.mask_sizes:
            sizes = " or ".join(map(str, actions.mask_sizes))
            raise UserError(
                f"action_mask has {spec.mask.shape[0]} flags. Give it {sizes}. {masks.TO_DO_WITHOUT}"
            )
    return spec


def _kind(space: Any) -> str:
    return next((base.__name__ for base in type(space).__mro__ if base.__name__ in _KINDS), "")


def _categories(space: Any) -> Tuple[Tuple[int, ...], Tuple[int, ...], Tuple[int, ...]]:
    if _kind(space) == "MultiBinary":
        count = int(np.prod(space.shape))
        return (2,) * count, (0,) * count, tuple(map(int, space.shape))
    sizes = np.asarray(space.n if _kind(space) == "Discrete" else space.nvec)
    start = np.broadcast_to(getattr(space, "start", 0), sizes.shape)
    return tuple(sizes.ravel().tolist()), tuple(start.ravel().tolist()), sizes.shape


def _members(space: Any) -> List[Tuple[Any, Any]]:
    return list(space.spaces.items() if _kind(space) == "Dict" else enumerate(space.spaces))


def _leaves(space: Any, path: Path, whole: Optional[Path] = None) -> Iterator[Tuple[Path, Any]]:
    """The part at `whole` is one leaf, whatever it holds."""
    if _kind(space) in ("Dict", "Tuple") and path != whole:
        for key, member in _members(space):
            yield from _leaves(member, (*path, key), whole)
    else:
        yield path, space


def _mask_path(space: Any, actions: Actions, info: Any) -> Optional[Path]:
    """The part of the observation that is the action mask. Our own name for it wins over the others."""
    paths = {path[:end] for path, _ in _leaves(space, ()) for end in range(1, len(path) + 1)}
    if (ACTION_MASK,) in paths:
        return (ACTION_MASK,)
    found = sorted((path for path in paths if path[-1] in masks.KEY_SET), key=dotted)
    if not found or not actions.factors or ACTION_MASK in info:
        return None
    if len(found) > 1:
        raise UserError(
            f"The observation has several action masks: {', '.join(map(dotted, found))}. Join them into "
            f"one, under the key {ACTION_MASK}. {masks.TO_DO_WITHOUT}"
        )
    return found[0]


def _mask(path: Path, space: Any) -> Input:
    size = sum(int(np.prod(flags.shape)) for _, flags in _leaves(space, ()))
    return Input(ACTION_MASK, "mask", (size,), "bool", path)


def _named(names: Sequence[str], paths: List[Path], setting: str) -> Set[Path]:
    """A name stands for a part and all inside it."""
    known = {path: [dotted(path[:end]) for end in range(1 if path else 0, len(path) + 1)] for path in paths}
    choices = sorted({name for own in known.values() for name in own})
    for name in names:
        if name not in choices:
            hint = suggest(name, choices)
            raise UserError(f"{setting} names {name!r:.80}, which is no part of the observation.{hint}")
    return {path for path in paths if set(known[path]) & set(names)}


def _input(name: str, path: Path, space: Any, is_unscaled: bool) -> Input:
    kind = _kind(space)
    if kind in ("Discrete", "MultiDiscrete"):
        sizes, start, shape = _categories(space)
        return Input(name, "unscaled" if is_unscaled else "categorical", shape, "int64", path, sizes, start)
    if kind == "MultiBinary":
        return Input(name, "binary", tuple(map(int, space.shape)), "int8", path)
    leave_out = f"Leave it out with --set='env.omit=[\"{dotted(path)}\"]'" if path else ""
    if type(space).__name__ in ("Sequence", "Graph"):
        raise UserError(
            f"{name} is a {type(space).__name__}, whose length varies. Pad its items to a Box with a row for "
            "each, and mask them with a MultiBinary beside it that says which rows are real."
        )
    if kind != "Box":
        remedy = f"{leave_out}, or use" if path else "Use"
        raise UserError(
            f"{name} is {space!r:.80}, which is not supported. "
            f"{remedy} a wrapper to turn it into {', '.join(_KINDS)}."
        )
    shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype).name
    if 0 in shape:
        raise UserError(
            f"{name} has the shape {list(shape)}, and so no values. {leave_out or 'Give it some'}."
        )
    dtype = _WIDENED.get(dtype, dtype)
    if _is_image(space) and not is_unscaled:
        return Input(name, "image", shape, dtype, path, scale=float(space.high.max()))
    return Input(name, "unscaled" if is_unscaled else "box", shape, dtype, path)


def _is_image(space: Any) -> bool:
    """A grid of bytes or flags, or a stack of planes that is bounded like one."""
    sides = sorted(space.shape)[-2:]
    if len(space.shape) not in (2, 3) or space.low.min() < 0 or not 0 < space.high.max() <= 255:
        return False
    if len(space.shape) == 3:
        return sides[0] >= 3 and (space.dtype in (np.uint8, np.bool_) or space.high.max() in (1, 255))
    # Two axes are as likely a table, with a row for each item and bounds for each feature.
    is_uniform = (space.high == space.high.max()).all() and (space.low == space.low.min()).all()
    is_board = sides[0] == sides[1] or (space.high.max() == 1 and sides[1] <= 2 * sides[0])
    has_form = sides[0] >= (_SMALLEST_GRID_SIDE if is_board else _SMALLEST_PICTURE_SIDE)
    return bool(has_form and is_uniform and space.dtype in (np.uint8, np.bool_))


def _actions(space: Any, path: Path) -> Actions:
    kind, what = _kind(space), f"The action's part {dotted(path)}" if path else "The action space"
    if not kind:
        raise UserError(f"{what}, {space!r:.80}, is not supported. Use {', '.join(_KINDS)}.")
    if not (space.spaces if kind in ("Dict", "Tuple") else np.prod(space.shape)):
        raise UserError(f"{what}, {space!r:.80}, holds no values. Give it some, or remove it.")
    if kind in ("Dict", "Tuple"):
        keys, members = zip(*((key, _actions(member, (*path, key))) for key, member in _members(space)))
        return NestedActions(members, keys if kind == "Dict" else None)
    if kind != "Box":
        # In gymnasium 1.x a narrower MultiDiscrete does not contain int64 arrays.
        dtype = np.dtype(space.dtype).name if kind == "MultiDiscrete" else "int64"
        return DiscreteActions(*_categories(space), dtype)
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    for dimension, bounds in enumerate(zip(low, high)):
        if not all(abs(bound) < MAX_ACTION_BOUND for bound in bounds):
            where = f"{dimension} of {dotted(path)}" if path else dimension
            raise UserError(
                f"Action dimension {where} runs from {bounds[0]:g} to {bounds[1]:g}. Actions are scaled to "
                "their bounds, so give the action space the finite low and high that the task really uses."
            )
    return BoxActions(tuple(low), tuple(high), tuple(map(int, space.shape)), np.dtype(space.dtype).name)
