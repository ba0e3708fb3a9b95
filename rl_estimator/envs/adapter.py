"""An environment of old gym, gym 0.26 or gymnasium, as a checked batch of one."""

import copy
import dataclasses
import functools
import inspect
import logging
import weakref
from typing import (
    Any,
    Callable,
    Dict,
    List,
    Mapping,
    MutableMapping,
    NoReturn,
    Optional,
    Sequence,
    Tuple,
    Union,
)

import numpy as np

from rl_estimator.envs import goals, masks, wrappers
from rl_estimator.envs.batches import Step, concatenate, select
from rl_estimator.envs.failures import SimulatorFailed
from rl_estimator.envs.spaces import describe
from rl_estimator.envs.tracker import LARGEST, EnvOptions, EpisodeTracker, Info
from rl_estimator.errors import UserError, exit_as_error
from rl_estimator.specs import ACTION_MASK, DiscreteActions, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.env_spec import Goals
from rl_estimator.system.interrupts import Stopped, waits_for

AS_GIVEN = "as given"  # Among the arrays, on request: the observation before any conversion.
_SHORT_VECTOR = 64
_MASKS_COMPARED = 200
# By the id of the user's object. Evaluating on a training environment would spoil replay without a sign.
_OPEN: MutableMapping[int, "Env"] = weakref.WeakValueDictionary()

logger = logging.getLogger(__name__)


class Env:
    """Takes the agent's actions, and gives checked copies of what the user's environment returns."""

    width = 0  # How many environments a vector environment holds.
    _first_mask: Any = None  # As given beside the observation, when the spaces were found.

    def __init__(
        self, env: Any, spec: Optional[EnvSpec] = None, options: Optional[EnvOptions] = None
    ) -> None:
        """Without `spec`, the environment is reset once to find it."""
        self._options = options = options or EnvOptions()
        for needed in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, needed, None) is None:
                raise UserError(
                    f"The environment, a {type(env).__name__}, has no {needed}. Return a gym.Env."
                )
        self._faults: List[str] = []
        self._refuse(wrappers.faults(env))
        inner = wrappers.unwrapped(env)
        self._identity = id(inner)
        if self._identity in _OPEN:
            raise UserError(
                f"The function that makes the environment returned the same {type(inner).__name__} twice. "
                "Several run at once, so create a new one in each call."
            )
        if options.reset_options and not wrappers.reset_takes(env, "options"):
            raise UserError(
                f"The reset() of {type(inner).__name__}, or of a wrapper around it, takes no options. "
                "Give it that argument, or leave out env.reset_options."
            )
        self._env = env
        self._reset_takes_seed = wrappers.reset_takes(env, "seed")
        self.spec = spec = spec or self._describe()
        self._trackers = [EpisodeTracker(spec, options) for _ in range(self.width or 1)]
        self._tracker = self._trackers[0]
        self._parts = dataclasses.replace(
            spec, inputs=tuple(f for f in spec.inputs if f.kind != "mask" or f.path)
        )
        self._has_mask = spec.mask is not None
        self._keeps_more = self._has_mask or bool(spec.goals and spec.goals.info)  # Than the observation.
        self._masks_to_compare = _MASKS_COMPARED if options.strict else 0
        self._to_env: Callable[[Any], Any] = (
            (lambda action: action) if options.as_given else spec.actions.to_env
        )
        if spec.actions == DiscreteActions((spec.actions.count,), (0,)):  # The usual case spares a call.
            self._to_env = int
        self._shows_given = options.shows_given
        self._short_vector = None if options.shows_given else _short_vector(spec)
        _OPEN[self._identity] = self

    @property
    def observation_space(self) -> Any:
        return self._env.observation_space

    @property
    def time_limit(self) -> Optional[int]:
        """The longest that an episode can be, where that is known."""
        return min(filter(None, (self._options.time_limit, self._own_time_limit())), default=None)

    @property
    def has_unclear_mask(self) -> bool:
        """Whether it is flat, with as many flags as there are choices and as there are combinations."""
        mask, actions = self.spec.mask, self.spec.actions
        if not mask or actions.mask_columns(actions.count) is None:
            return False
        if mask.path:
            return not hasattr(mask.pick(self.observation_space), "spaces")
        return actions.flat_mask(self._first_mask) is self._first_mask

    def faults(self) -> List[str]:
        """What was noted and not refused."""
        return self._faults

    def reset(self, seed: int) -> Arrays:
        tracker = self._tracker
        tracker.begin()
        observation, info = self._reset(seed)
        if self._has_mask and tracker.read_mask is None and self._parts.mask is None:
            tracker.read_mask = masks.reader(self._env)
        return self._checked(tracker, observation, info, ended=False)

    @waits_for("the environment's step()")
    def step(self, action: Any) -> Step:
        try:
            result = self._env.step(self._to_env(action))
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "step()")
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            result = self._in_todays_form(result)
        observation, reward, terminated, truncated, info = result
        tracker = self._tracker
        last, info, reward, terminated, truncated, success, metrics = tracker.advance(
            reward, terminated, truncated, info
        )
        arrays = self._checked(tracker, observation if last is None else last, info, terminated or truncated)
        return arrays, reward, terminated, truncated, success, metrics

    def examine_goals(self) -> Goals:
        """Takes a step, and tries the goal task's methods on it. Raises Unfit."""
        methods = goals.methods_of(functools.partial(wrappers.method, self._goal_task()))
        first = select(self.reset(0), [0])
        second = self._after(self.spec.random_actions(np.random.default_rng(0), first)[0])
        return goals.examine(methods, concatenate([first, second]), self._tracker.info)

    @waits_for("the environment's compute_reward()")
    def compute(self, name: str, steps: Arrays, is_playing: bool) -> Union[np.ndarray, goals.Unfit]:
        """See `goals.compute`. A failure is returned, since a worker that raises one has ended."""
        assert self.spec.goals
        try:
            with goals.undisturbed(wrappers.layers(self._goal_task()) if is_playing else ()):
                return goals.compute(wrappers.method(self._goal_task(), name), name, self.spec.goals, steps)
        except goals.Unfit as unfit:
            return unfit

    def render(self) -> Any:
        if not wrappers.can_call(self._env, "render"):
            return None
        old_style = "mode" in inspect.signature(wrappers.unwrapped(self._env).render).parameters
        try:
            return self._env.render(mode="rgb_array") if old_style else self._env.render()
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "render()")

    @property
    def frames_per_second(self) -> float:
        metadata = getattr(self._env, "metadata", None) or {}
        return metadata.get("render_fps") or metadata.get("video.frames_per_second") or 30

    @waits_for("the environment's close()")
    def close(self) -> None:
        if _OPEN.get(self._identity) is self:
            del _OPEN[self._identity]
        try:
            self._close()
        except Stopped:
            raise
        except SystemExit:  # A habit of pygame programs. The environment is closed, as was asked.
            logger.warning("The environment's close() called sys.exit(), which is ignored.")

    @waits_for("the environment's reset()")
    def _reset(self, seed: int) -> Tuple[Any, Dict[str, Any]]:
        arguments: Dict[str, Any] = {"seed": seed} if self._reset_takes_seed else {}
        if self._options.reset_options:
            arguments["options"] = copy.deepcopy(self._options.reset_options)  # It may change them.
        try:
            if not self._reset_takes_seed and wrappers.can_call(self._env, "seed"):
                self._env.seed(seed)
            result = self._env.reset(**arguments)
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "reset()")
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], (dict, type(None))):
            parts = getattr(self._env.observation_space, "spaces", None)
            observation_is_such_a_pair = (
                isinstance(parts, tuple) and len(parts) == 2 and hasattr(parts[1], "keys")
            )
            if self._reset_takes_seed or not observation_is_such_a_pair:
                return result[0], result[1] or {}
        return result, {}

    def _close(self) -> None:
        if wrappers.can_call(self._env, "close"):
            self._env.close()

    def _after(self, action: Any) -> Arrays:
        """What the first environment shows after a step."""
        return self.step(action)[0]

    def _goal_task(self) -> Any:
        return self._env

    def _own_time_limit(self) -> Optional[int]:
        return wrappers.time_limit_of(self._env)

    def _describe(self) -> EnvSpec:
        env, info = self._env, self._reset(0)[1]
        return self._spec_of(env.action_space, info, lambda: (masks.faults(env), masks.reader(env)))

    def _spec_of(
        self, action_space: Any, info: Info, seek_mask: Callable[[], Tuple[List[str], Any]]
    ) -> EnvSpec:
        """`seek_mask` gives what `masks.faults` and `masks.reader` do."""
        options, self._first_mask = self._options, masks.in_info(info)
        spec = describe(self.observation_space, action_space, info, options.omit, options.unscaled)
        if spec.mask or not spec.actions.factors or ACTION_MASK in options.omit:
            return spec
        faults, read_mask = seek_mask()
        self._refuse(faults)
        if read_mask is None:
            return spec
        self._first_mask = read_mask()
        info = {masks.METHOD: self._first_mask}
        return describe(self.observation_space, action_space, info, options.omit, options.unscaled)

    def _refuse(self, faults: Sequence[str]) -> None:
        if faults and self._options.strict:
            raise wrappers.Misread(faults[0])
        self._faults += faults

    def _in_todays_form(self, result: Any) -> Tuple[Any, ...]:
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise self._tracker.fault(
                f"step() returned {result!r:.80}, not (observation, reward, terminated, truncated, info).", 1
            )
        observation, reward, *ends, info = result
        if isinstance(info, (bool, np.bool_)):  # Most likely `truncated`, which must not be lost.
            raise self._tracker.fault(
                f"step() returned {info} last, where info belongs. Add a dict, if only {{}}.", 1
            )
        info = info if isinstance(info, Mapping) else {}
        if len(ends) == 1:
            truncated = ends[0] and info.get("TimeLimit.truncated", False)
            ends = [ends[0] and not truncated, truncated]
        return (observation, reward, *ends, info)

    def _checked(self, tracker: EpisodeTracker, observation: Any, info: Info, ended: bool) -> Arrays:
        """One environment's observation, as a batch of one."""
        if (
            self._short_vector
            and type(observation) is np.ndarray
            and (not info or masks.KEY_SET.isdisjoint(info))
        ):
            # The usual case. On a few numbers, plain Python checks several times faster than NumPy.
            name, shape, dtype = self._short_vector
            fits = observation.dtype is dtype and observation.shape == shape
            if fits and sum(map(abs, observation.tolist())) <= LARGEST:
                return {name: observation[None].copy()}
        try:
            arrays = self._parts.flatten(observation)
        except UserError as error:
            raise tracker.fault(str(error)) from None
        for name, array in arrays.items():
            arrays[name] = array[None]
        if self._keeps_more or not masks.KEY_SET.isdisjoint(info):
            arrays.update(tracker.beside(info, ended))
        if self._has_mask and not ended:
            self._check_mask(tracker, arrays[ACTION_MASK][0], info)
        if self._shows_given:
            arrays[AS_GIVEN] = np.empty(1, object)
            arrays[AS_GIVEN][0] = observation
        return arrays

    def _check_mask(self, tracker: EpisodeTracker, used: np.ndarray, info: Info) -> None:
        if not self.spec.actions.allows_any(used):
            raise tracker.fault("action_mask allows no action, though the episode goes on.")
        if not self._masks_to_compare:
            return
        self._masks_to_compare -= 1
        method = None if self.width else masks.method_to_compare(self._env)
        for source, other in (("info", masks.in_info(info)), (f"{masks.METHOD}()", method and method())):
            flags = np.ravel(self.spec.actions.flat_mask(other)) != 0
            if other is not None and flags.shape == used.shape and (flags != used).any():
                raise wrappers.Misread(
                    f"The environment gives two action masks that differ: {used * 1}, and {flags * 1} from "
                    f"{source}. Give one that holds all the rules."
                )


def raise_as_failure(error: BaseException, method: str) -> NoReturn:
    """For the two exceptions that the Estimator, or the shell, would take for a normal end."""
    if isinstance(error, Stopped):
        raise error
    if isinstance(error, SystemExit):
        raise SimulatorFailed(str(exit_as_error(error, f"The environment's {method}"))) from None
    raise RuntimeError(f"The environment's {method} raised StopIteration.") from error


def _short_vector(spec: EnvSpec) -> Optional[Tuple[str, Tuple[int, ...], Any]]:
    """The name, shape and type of an observation that is just a few numbers."""
    field, *others = spec.inputs
    if others or field.path or field.kind != "box" or len(field.shape) != 1 or field.shape[0] > _SHORT_VECTOR:
        return None
    return field.name, field.shape, np.dtype(field.dtype)
