"""Where an environment keeps its action mask: in the observation, in `info`, or in a method."""

import inspect
from typing import Any, Callable, Iterator, List, Mapping, Optional

import numpy as np

from rl_estimator.envs import wrappers

# In the order in which they are looked for.
KEYS = tuple(
    adjective + noun
    for adjective in ("", "valid_", "legal_")
    for noun in ("action_mask", "action_masks", "actions_mask")
)
KEY_SET = frozenset(KEYS)
METHOD = "action_masks"  # As sb3-contrib calls it.
TO_DO_WITHOUT = "To train without a mask, set env.omit=[action_mask]."
_ATTRIBUTES = (METHOD, *KEYS, *(f"get_{key}" for key in KEYS))


def in_info(info: Mapping[str, Any]) -> Any:
    if not KEY_SET.isdisjoint(info):
        for key in KEYS:
            if key in info:
                return info[key]
    return None


def attribute_of(env: Any) -> Optional[str]:
    """The name of the method, property or array that gives the mask. Ask after a reset."""
    for name in _present(env):
        value = getattr(wrappers.owner_of(env, name), name)
        if not _needs_arguments(value) if callable(value) else isinstance(value, (np.ndarray, list, tuple)):
            return name
    return None


def reader(env: Any) -> Optional[Callable[[], Any]]:
    """Gives the mask as it is now."""
    name = attribute_of(env)
    if name is None:
        return None
    owner = wrappers.owner_of(env, name)

    def read() -> Any:
        value = getattr(owner, name or "")
        return value() if callable(value) else value

    return read


def method_to_compare(env: Any) -> Optional[Callable[[], Any]]:
    """Behind a wrapper that changes the actions, the method may rightly differ from another mask."""
    if any(wrappers.is_a(layer, "ActionWrapper") for layer in wrappers.layers(env)):
        return None
    method = wrappers.method(env, METHOD)
    return None if method is None or _needs_arguments(method) else method


def faults(env: Any) -> List[str]:
    """For an environment with no mask in its observation or `info`: why one that it has cannot be used."""
    stack, name = list(wrappers.layers(env)), attribute_of(env)
    remedy = f"a method {METHOD}() without arguments. {TO_DO_WITHOUT}"
    if name:
        outside = stack[: next((i for i, own in enumerate(stack) if own is wrappers.owner_of(env, name)), 0)]
        return [
            f"{type(layer).__name__} reorders the actions, so the {name} inside it no longer fits. "
            f"Give that wrapper {remedy}"
            for layer in outside
            if _reorders_actions(layer)
        ]
    for name in _present(env):
        if wrappers.method(env, name):
            return [f"The environment's {name}() takes arguments, so it cannot be asked. Give it {remedy}"]
    for outer, inner in zip(stack, stack[1:]):
        if wrappers.is_a(outer, "Wrapper") and _shows_a_mask(inner) and not _shows_a_mask(outer):
            return [
                f"{type(outer).__name__} hides the action mask in the observation inside it. Remove the "
                f"wrapper, since a Dict is taken as it is, or give it {remedy}"
            ]
    return []


def _present(env: Any) -> Iterator[str]:
    return (name for name in _ATTRIBUTES if wrappers.owner_of(env, name) is not None)


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # Compiled code has no signature.
        pass
    return False


def _shows_a_mask(layer: Any) -> bool:
    parts = getattr(getattr(layer, "observation_space", None), "spaces", None)
    return isinstance(parts, Mapping) and not KEY_SET.isdisjoint(parts)


def _reorders_actions(layer: Any) -> bool:
    if not (wrappers.is_a(layer, "ActionWrapper") and wrappers.is_a(layer.action_space, "Discrete")):
        return False
    start = getattr(layer.action_space, "start", 0)
    try:
        inner = [np.ravel(layer.action(start + choice)).tolist() for choice in range(layer.action_space.n)]
    except NotImplementedError:  # It does its work in `step`.
        return False
    return inner != sorted(inner) and len(set(map(tuple, inner))) == len(inner)
