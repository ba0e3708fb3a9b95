"""Makes the environment that a config names."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import re
import sys
import warnings
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from rl_estimator.config.loading import load_config
from rl_estimator.config.schema import Config, EnvConfig
from rl_estimator.envs import wrappers
from rl_estimator.envs.adapter import Env, raise_as_failure
from rl_estimator.envs.failures import time_limit
from rl_estimator.envs.groups import Streams
from rl_estimator.envs.registries import import_gym, libraries_with, library_of
from rl_estimator.envs.tracker import EnvOptions
from rl_estimator.envs.vectors import VectorEnv, close_vector
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.system.importing import import_callable, install_hint
from rl_estimator.system.interrupts import waits_for

EnvFn = Callable[..., Any]

_EXTRA_BY_PACKAGE = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video", "opencv": "atari"}


@waits_for("the environment's constructor")
def make_env(
    config: EnvConfig,
    env_fn: Optional[EnvFn] = None,
    spec: Optional[EnvSpec] = None,
    render: bool = False,
    as_given: bool = False,
    strict: bool = True,
    for_a_rule: bool = False,
) -> Env:
    """Without `spec`, the environment is reset once to find it."""
    try:
        env, limit = _construct(config, env_fn, render)
    except (StopIteration, SystemExit) as error:
        raise_as_failure(error, "constructor")
    options = EnvOptions(
        limit,
        config.reset_options,
        config.omit,
        config.unscaled,
        config.info_metrics,
        as_given,
        strict,
        for_a_rule,
    )
    too_slow = (
        f"The environment's reset() took longer than env.timeout_seconds={config.timeout_seconds or 0:g}."
    )
    try:
        with time_limit(None if spec else config.timeout_seconds, too_slow):
            return (VectorEnv if wrappers.is_vector(env) else Env)(env, spec, options)
    except BaseException:
        if wrappers.is_vector(env):  # Its processes would keep ours from ending.
            close_vector(env, is_sound=False)
        raise


@contextlib.contextmanager
def on_trial(
    config: EnvConfig, env_fn: Optional[EnvFn] = None, own: Optional[EnvSpec] = None
) -> Iterator[Env]:
    """An instance to find the spaces of. The program's global generators stay as they were.

    `own` are the spaces of a stored run that is to be evaluated on the environment that it learned on.
    Nothing is then refused that the run has already lived with.
    """
    with contextlib.closing(Streams(1)) as streams:
        streams.seed(0, 0)
        with contextlib.closing(make_env(config, env_fn, strict=own is None)) as env:
            if own and env.spec.mask and not own.mask:
                env.spec = _without_mask(env.spec, own)
            yield env


def require_resumable(config: EnvConfig, env_fn: Optional[EnvFn], stored: EnvSpec) -> None:
    """The environment must be what the run has learned from, and have been read rightly."""
    way_on = "Start anew with another --model_dir. This run can still be evaluated and exported."
    try:
        with on_trial(config, env_fn) as env:
            spec = env.spec
    except wrappers.Misread as error:
        raise UserError(f"This run cannot go on. {error} {way_on}") from None
    if spec.mask and not stored.mask:
        raise UserError(f"This run has learned without the environment's action mask. {way_on}")
    differences = stored.differences(spec)
    if differences:
        raise UserError(
            f"The environment's spaces have changed since this run began. Then against now: "
            f"{'; '.join(differences)}. Change them back to resume, or give a new --model_dir."
        )


def _without_mask(spec: EnvSpec, stored: EnvSpec) -> EnvSpec:
    """A mask in the observation is then an ordinary part, as it is in `stored`."""
    parts = {field.path: field for field in stored.inputs if field.path}
    inputs = [parts.get(field.path) if field.kind == "mask" else field for field in spec.inputs]
    return dataclasses.replace(spec, inputs=tuple(filter(None, inputs)))


def fitted_to(config: Config, env: Env) -> Config:
    """For a new run. A vector environment sets `env.num_envs`."""
    if env.has_unclear_mask:
        raise UserError(
            f"The action mask's {env.spec.actions.count} flags may be one for each choice of each dimension, "
            "or one for each combination. For choices, give a tuple with a row of flags for each dimension. "
            "For combinations, make the action one Discrete."
        )
    if not env.width:
        return config
    if config.env.num_envs not in (1, env.width):
        raise UserError(
            f"This is a vector environment of {env.width}, and env.num_envs is {config.env.num_envs}. "
            "Leave that out, or give a single environment."
        )
    return load_config(config, {"env.num_envs": env.width})


def _construct(config: EnvConfig, env_fn: Optional[EnvFn], render: bool) -> Tuple[Any, Optional[int]]:
    import_gym()
    config = copy.deepcopy(config)  # An environment may change the lists that it is given.
    limit = config.max_episode_steps
    if env_fn is not None:
        if not callable(env_fn):
            raise UserError(
                "env_fn is an environment. Pass a function that makes one, since several are needed."
            )
        env = _call(env_fn, config.kwargs, render)
    elif config.id is None:
        raise UserError(
            "No environment is set. Give --env=ID or --env=module:callable, or env_fn= in Python."
        )
    elif _names_a_callable(config.id):
        env = _call(import_callable(config.id, "env.id"), config.kwargs, render)
    else:
        env, limit = _make_registered(config.id, config, render)
    for wrapper in config.wrappers:
        by_path: Dict[str, Any] = {wrapper: {}} if isinstance(wrapper, str) else wrapper
        for path, arguments in by_path.items():
            wrap = import_callable(path, "env.wrappers")
            _require_fit(wrap, "The arguments in env.wrappers", [env], arguments)
            env = wrap(env, **arguments)
    return env, limit


def _names_a_callable(name: str) -> bool:
    """`module:Name` may also be an id without a version, which that module registers."""
    module, colon, last = name.rpartition(":")
    if not colon or re.search(r"-v\d+$", last):
        return False
    import_callable(f"{module}:__class__", "env.id")
    return hasattr(sys.modules.get(module), last) or not libraries_with(last, module)


def _call(make: EnvFn, arguments: Dict[str, Any], render: bool) -> Any:
    if render and "render_mode" in getattr(_signature(make), "parameters", ()):
        arguments = {**arguments, "render_mode": "rgb_array"}
    _require_fit(make, "env.kwargs", [], arguments)
    return make(**arguments)


def _signature(make: Any) -> Optional[inspect.Signature]:
    if inspect.isclass(make):  # Before Python 3.9, Generic hides the signature of gym's classes.
        make = (lambda: None) if make.__init__ is object.__init__ else functools.partial(make.__init__, None)
    try:
        return inspect.signature(make)
    except ValueError:  # Compiled code has none.
        return None


def _require_fit(make: EnvFn, source: str, positional: List[Any], arguments: Dict[str, Any]) -> None:
    signature = _signature(make)
    if signature is None:
        return
    try:
        signature.bind(*positional, **arguments)
    except TypeError as error:
        name, known = getattr(make, "__name__", make), list(signature.parameters)[len(positional) :]
        raise UserError(
            f"{source} do not fit {name}: {error}. It takes: {', '.join(known) or 'nothing'}."
        ) from None


def _make_registered(name: str, config: EnvConfig, render: bool) -> Tuple[Any, Optional[int]]:
    module, _, name = name.rpartition(":")
    if module:
        import_callable(f"{module}:__class__", "env.id")  # Importing it registers the id.
    library = library_of(name, module)
    arguments = {**config.kwargs, **({"render_mode": "rgb_array"} if render else {})}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(out of date|deprecat).*")
            env = library.make(name, disable_env_checker=True, **arguments)
    except (library.error.DependencyNotInstalled, ImportError) as error:
        clues = f"{error} {library.spec(name).entry_point}".lower()
        if "mujoco_py" in clues or "mujoco-py" in clues:
            raise UserError(
                f"{name} needs mujoco-py, which is no longer kept up. "
                f"Use {name.rpartition('-')[0]}-v4, which runs on the mujoco extra."
            ) from None
        extra = next((extra for package, extra in _EXTRA_BY_PACKAGE.items() if package in clues), None)
        if extra is None:
            raise
        raise UserError(f"{name} needs the {extra} extra. {install_hint(extra)}") from None
    except library.error.Error as error:
        raise UserError(f"{name} cannot be made: {error}") from None
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        if render and "'render_mode'" in str(error):  # The old style takes its mode in render().
            return _make_registered(name, config, render=False)
        raise UserError(f"env.kwargs do not fit {name}: {error}.") from None
    limit = config.max_episode_steps
    if config.wrappers and limit is None and wrappers.reset_takes(env.unwrapped, "seed"):
        return env, None  # The registered limit counts the steps inside the wrappers.
    # The adapter does these two jobs itself: faster, and for environments of the old style too.
    while type(env).__name__ in ("TimeLimit", "OrderEnforcing"):
        limit = limit or vars(env).get("_max_episode_steps")
        env = env.env
    return env, limit
