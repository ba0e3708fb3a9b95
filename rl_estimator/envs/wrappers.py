"""What an environment's wrappers show of it, and which of them would make a run wrong.

Classes are told apart by name, so that those of gym, gymnasium and Stable-Baselines3 need no import.
"""

import inspect
import re
from typing import Any, Iterator, List, Optional

from rl_estimator.errors import UserError

UNWRAPPED_LAST_OBSERVATION = (
    "{} changes the observations of an environment that resets itself, but not an episode's last one, "
    "which travels in info. Put the wrapper around each single environment, inside what resets it."
)
_NORMALIZER = re.compile(r"(Normalize(Observation|Reward)|VecNormalize)(V\d)?")


class Misread(UserError):
    """Training on this environment would be wrong, with no sign of it."""


def layers(env: Any) -> Iterator[Any]:
    """The environment's wrappers, outermost first, then itself."""
    while hasattr(env, "reset"):
        yield env
        held = getattr(env, "__dict__", {})
        env = held.get("env", held.get("venv"))


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def is_a(layer: Any, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(layer).__mro__)


def is_vector(env: Any) -> bool:
    return hasattr(unwrapped(env), "single_observation_space")


def owner_of(env: Any, name: str) -> Any:
    """The outermost layer that itself has the attribute, or None."""
    # Some wrappers pass unknown names inwards, some warn as they do, and some do not.
    candidates = (*layers(env), unwrapped(env))
    return next((own for own in candidates if inspect.getattr_static(own, name, None) is not None), None)


def method(env: Any, name: str) -> Any:
    owner = owner_of(env, name)
    found = getattr(unwrapped(env) if owner is None else owner, name, None)
    return found if callable(found) else None


def can_call(env: Any, name: str) -> bool:
    """False also where data hides the method, as `self.seed = 42` and a market's `self.close` do."""
    outer = getattr(env, name, None)
    return callable(outer) and callable(getattr(unwrapped(env), name, outer))


def reset_takes(env: Any, argument: str) -> bool:
    """A wrapper's **kwargs say nothing of that."""
    for layer in layers(env):
        try:
            parameters = inspect.signature(layer.reset).parameters
        except ValueError:  # Compiled code has no signature.
            break
        if argument in parameters:
            return True
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return argument != "seed" or not can_call(layer, "seed")


def time_limit_of(env: Any) -> Optional[int]:
    # Not `spec.max_episode_steps`, which stays on an environment that was taken out of its TimeLimit.
    limits = []
    for layer in layers(env):
        if is_a(layer, "TimeLimit"):
            limits.append(vars(layer).get("_max_episode_steps"))
        elif not is_a(layer, "Wrapper"):  # It may play many episodes of one that it holds.
            break
    return min((int(limit) for limit in limits if limit), default=None)


def faults(env: Any) -> List[str]:
    """Each is a cause for `Misread`, with its remedy."""
    found, stack = [], list(layers(env))
    for depth, layer in enumerate(stack):
        name, inside = type(layer).__name__, stack[depth + 1 :]
        if inside and _keeps_statistics(layer):
            found.append(
                f"{name} keeps running statistics that no checkpoint or export holds, so evaluation, a "
                "resume and the export would each see other values than training. Remove the wrapper: "
                "observations and rewards are normalised in the network, and saved with it."
            )
        if _wraps_only_observations(layer) and any(map(_resets_itself, inside)):
            found.append(UNWRAPPED_LAST_OBSERVATION.format(name))
    if not is_vector(env) and any(map(_is_vec_env, (env, unwrapped(env)))):
        found.append(
            f"{type(env).__name__} is a VecEnv in the style of Stable-Baselines3, which takes and gives "
            "batches. Return one plain environment in its place, and set env.num_envs."
        )
    return found


def _keeps_statistics(layer: Any) -> bool:
    own = vars(layer)
    is_named = any(_NORMALIZER.fullmatch(base.__name__) for base in type(layer).__mro__)
    is_frozen = own.get("_update_running_mean") is False or own.get("training") is False
    return (is_named or any(is_a(value, "RunningMeanStd") for value in own.values())) and not is_frozen


def _wraps_only_observations(layer: Any) -> bool:
    """A `step` of its own may see to the last observation too."""
    return getattr(getattr(type(layer), "step", None), "__qualname__", "") == "ObservationWrapper.step"


def _resets_itself(layer: Any) -> bool:
    return is_a(layer, "AutoResetWrapper", "VectorEnv")


def _is_vec_env(layer: Any) -> bool:
    return is_a(layer, "VecEnv") or (hasattr(type(layer), "step_wait") and hasattr(layer, "num_envs"))
