"""From gym or gymnasium spaces to an EnvSpec. Spaces are told apart by class name, so either will do."""

from typing import Any, Iterator, List, Sequence, Set, Tuple

import numpy as np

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


def describe(
    observation_space: Any,
    action_space: Any,
    info: Any,
    omit: Sequence[str] = (),
    unscaled: Sequence[str] = (),
) -> EnvSpec:
    """`info` is from a reset, and shows whether an action mask comes that way."""
    actions = _actions(action_space, ())
    leaves = dict(_leaves(observation_space, ()))
    for path in _named(omit, list(leaves), "env.omit"):
        del leaves[path]
    as_they_are = _named(unscaled, list(leaves), "env.unscaled")
    names = part_names("observation", list(leaves))
    inputs = [_input(name, path, leaves[path], path in as_they_are) for name, path in zip(names, leaves)]
    if ACTION_MASK in info and not any(field.kind == "mask" for field in inputs):
        size = np.size(actions.flat_mask(info[ACTION_MASK])) if actions.factors else 0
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
            raise UserError(f"action_mask has {spec.mask.shape[0]} flags. Give it {sizes}.")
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


def _leaves(space: Any, path: Path) -> Iterator[Tuple[Path, Any]]:
    if _kind(space) in ("Dict", "Tuple") and path != (ACTION_MASK,):
        for key, member in _members(space):
            yield from _leaves(member, (*path, key))
    else:
        yield path, space


def _named(names: Sequence[str], paths: List[Path], setting: str) -> Set[Path]:
    """A name stands for a part and all inside it."""
    known = {path: [dotted(path[:end]) for end in range(bool(path), len(path) + 1)] for path in paths}
    choices = sorted({name for own in known.values() for name in own})
    for name in names:
        if name not in choices:
            hint = suggest(name, choices)
            raise UserError(f"{setting} names {name!r:.80}, which is no part of the observation.{hint}")
    return {path for path in paths if set(known[path]) & set(names)}


def _input(name: str, path: Path, space: Any, is_unscaled: bool) -> Input:
    kind = _kind(space)
    if path == (ACTION_MASK,):
        size = sum(int(np.prod(flags.shape)) for _, flags in _leaves(space, ("flags",)))
        return Input(ACTION_MASK, "mask", (size,), "bool", path)
    if kind in ("Discrete", "MultiDiscrete"):
        sizes, start, shape = _categories(space)
        return Input(name, "unscaled" if is_unscaled else "categorical", shape, "int64", path, sizes, start)
    if kind == "MultiBinary":
        return Input(name, "binary", tuple(map(int, space.shape)), "int8", path)
    leave_out = f"Leave it out with --set='env.omit=[\"{dotted(path)}\"]'" if path else ""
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
    return sides[0] >= 5 and space.dtype in (np.uint8, np.bool_)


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
            raise UserError(
                f"Action dimension {dimension}{f' of {dotted(path)}' * bool(path)} runs from "
                f"{bounds[0]:g} to {bounds[1]:g}. Actions are scaled to their bounds, so give the action "
                "space the finite low and high that the task really uses."
            )
    return BoxActions(tuple(low), tuple(high), tuple(map(int, space.shape)), np.dtype(space.dtype).name)
