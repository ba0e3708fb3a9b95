"""From gym or gymnasium spaces to an EnvSpec. Spaces are told apart by class name, so either will do."""

from typing import Any, Iterator, Tuple, Union

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Actions, BoxActions, DiscreteActions, EnvSpec, Input, input_name

MAX_ACTIONS = 4096
MAX_ACTION_BOUND = 1e30
# TensorFlow 1.15 lacks kernels for these types.
_WIDENED = {"float16": "float32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def describe(observation_space: Any, action_space: Any, info: Any) -> EnvSpec:
    """`info` is from a reset, and shows whether an action mask comes that way."""
    inputs = list(_inputs(observation_space, ()))
    if ACTION_MASK in info and not any(field.kind == "mask" for field in inputs):
        mask = info[ACTION_MASK]
        size = sum(map(np.size, mask)) if isinstance(mask, tuple) else np.size(mask)
        inputs.append(Input(ACTION_MASK, "mask", (int(size),), "bool"))
    spec = EnvSpec(tuple(inputs), _actions(action_space))
    names = [field.name for field in inputs]
    if not spec.observations:
        raise UserError("The observation space is empty. Give it at least one part that is not a mask.")
    if len(set(names)) < len(names):
        raise UserError(f"Two parts of the observation would share an input name, in {names}. Rename one.")
    if spec.mask is not None:
        if not isinstance(spec.actions, DiscreteActions):
            raise UserError("action_mask needs discrete actions. Rename that key, or leave it out.")
        sizes = sorted({spec.actions.count, sum(spec.actions.sizes)})
        if spec.mask.shape[0] not in sizes:
            raise UserError(
                f"action_mask has {spec.mask.shape[0]} flags. Give it {' or '.join(map(str, sizes))}."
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


def _inputs(space: Any, path: Tuple[Union[str, int], ...]) -> Iterator[Input]:
    kind, name = _kind(space), input_name(path)
    if path == (ACTION_MASK,):
        size = np.prod(space.shape) if kind != "Tuple" else sum(np.prod(part.shape) for part in space.spaces)
        yield Input(ACTION_MASK, "mask", (int(size),), "bool", path)
    elif kind in ("Dict", "Tuple"):
        for key, part in space.spaces.items() if kind == "Dict" else enumerate(space.spaces):
            yield from _inputs(part, (*path, key))
    elif kind in ("Discrete", "MultiDiscrete"):
        sizes, start, shape = _categories(space)
        yield Input(name, "categorical", shape, "int64", path, sizes, start)
    elif kind == "MultiBinary":
        yield Input(name, "binary", tuple(map(int, space.shape)), "int8", path)
    elif kind == "Box":
        shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype).name
        if 0 in shape:
            raise UserError(f"{name} has the shape {list(shape)}, and so no values. Leave it out.")
        dtype = _WIDENED.get(dtype, dtype)
        if _is_image(space):
            yield Input(name, "image", shape, dtype, path, scale=float(space.high.max()))
        else:
            yield Input(name, "box", shape, dtype, path)
    else:
        raise UserError(
            f"{name} is {space!r:.80}, which is not supported. "
            f"Use a wrapper to turn it into {', '.join(_KINDS)}."
        )


def _is_image(space: Any) -> bool:
    """A grid of bytes or flags, or a stack of planes that is bounded like one."""
    sides = sorted(space.shape)[-2:]
    if len(space.shape) not in (2, 3) or space.low.min() < 0 or not 0 < space.high.max() <= 255:
        return False
    if len(space.shape) == 3:
        return sides[0] >= 3 and (space.dtype in (np.uint8, np.bool_) or space.high.max() in (1, 255))
    return sides[0] >= 5 and space.dtype in (np.uint8, np.bool_)


def _actions(space: Any) -> Actions:
    kind = _kind(space)
    if kind in ("Discrete", "MultiDiscrete", "MultiBinary"):
        # In gymnasium 1.x a narrower MultiDiscrete does not contain int64 arrays.
        dtype = np.dtype(space.dtype).name if kind == "MultiDiscrete" else "int64"
        actions = DiscreteActions(*_categories(space), dtype)
        if kind != "Discrete" and actions.count > MAX_ACTIONS:
            raise UserError(
                f"{space} has more than {MAX_ACTIONS} combinations, and each needs an output. "
                "Offer fewer choices, or use a Box."
            )
        return actions
    if kind != "Box":
        raise UserError(
            f"The action space {space!r:.80} is not supported. "
            "Use Discrete, MultiDiscrete, MultiBinary or Box."
        )
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    for dimension, bounds in enumerate(zip(low, high)):
        if not all(abs(bound) < MAX_ACTION_BOUND for bound in bounds):
            raise UserError(
                f"Action dimension {dimension} runs from {bounds[0]:g} to {bounds[1]:g}. Actions are scaled "
                "to their bounds, so give the action space the finite low and high that the task really uses."
            )
    return BoxActions(tuple(low), tuple(high), tuple(map(int, space.shape)), np.dtype(space.dtype).name)
