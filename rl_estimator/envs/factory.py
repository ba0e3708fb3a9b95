"""Makes the environment that a config names."""

import copy
import functools
import importlib
import importlib.util
import inspect
import re
import warnings
from typing import Any, Callable, Dict, List, Optional, Tuple

from rl_estimator.config.schema import EnvConfig
from rl_estimator.envs.adapter import Env, raise_as_failure, takes_seed
from rl_estimator.errors import UserError, suggest
from rl_estimator.importing import import_callable, install_hint
from rl_estimator.interrupts import waits_for
from rl_estimator.specs import EnvSpec

EnvFn = Callable[..., Any]

_EXTRA_BY_WORD = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video", "opencv": "atari"}


def import_gym(name: str = "gym") -> Any:
    """Imports gym or gymnasium without its notices."""
    if importlib.util.find_spec(f"{name}_notices"):
        importlib.import_module(f"{name}_notices.notices").notices.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module(name)


@waits_for("the environment's constructor")
def make_env(
    config: EnvConfig,
    env_fn: Optional[EnvFn] = None,
    spec: Optional[EnvSpec] = None,
    render: bool = False,
    as_given: bool = False,
) -> Env:
    """Without `spec`, the environment is reset once to find it."""
    try:
        env, limit = _construct(config, env_fn, render)
    except (StopIteration, SystemExit) as error:
        raise_as_failure(error, "constructor")
    return Env(
        env, limit, spec, config.reset_options, config.omit, config.unscaled, config.info_metrics, as_given
    )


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
    elif ":" in config.id and not re.search(r"-v\d+$", config.id):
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
    library = _library_of(name)
    arguments = {**config.kwargs, **({"render_mode": "rgb_array"} if render else {})}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(out of date|deprecat).*")
            env = library.make(name, disable_env_checker=True, **arguments)
    except (library.error.DependencyNotInstalled, ImportError) as error:
        words = f"{error} {library.spec(name).entry_point}".lower()
        extra = next((extra for word, extra in _EXTRA_BY_WORD.items() if word in words), None)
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
    if config.wrappers and limit is None and takes_seed(env.unwrapped):
        return env, None  # The registered limit counts the steps inside the wrappers.
    # The adapter does these two jobs itself: faster, and for environments of the old style too.
    while type(env).__name__ in ("TimeLimit", "OrderEnforcing"):
        limit = limit or vars(env).get("_max_episode_steps")
        env = env.env
    return env, limit


def _library_of(name: str) -> Any:
    known = []
    for library_name in ("gym", "gymnasium"):
        if importlib.util.find_spec(library_name):
            library = import_gym(library_name)
            if name in library.envs.registry:
                return library
            known += list(library.envs.registry)
    raise UserError(
        f"{name} is not a registered environment.{suggest(name, known)} "
        "For your own, use --env=module:callable."
    )
