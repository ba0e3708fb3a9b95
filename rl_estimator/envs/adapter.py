"""One checked interface over old gym, gym 0.26 and gymnasium environments."""

import contextlib
import copy
import functools
import inspect
import logging
import weakref
from typing import (
    Any,
    Dict,
    List,
    Mapping,
    MutableMapping,
    NamedTuple,
    NoReturn,
    Optional,
    Sequence,
    Tuple,
    Union,
)

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.envs import goals, masks, wrappers
from rl_estimator.envs.failures import SimulatorFailed
from rl_estimator.envs.info_metrics import EpisodeInfo, InfoTally
from rl_estimator.envs.spaces import describe
from rl_estimator.errors import UserError, exit_as_error
from rl_estimator.interrupts import Stopped, waits_for
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.goals import Goals

AS_GIVEN = "as given"  # Among the arrays, on request: the observation before any conversion.
# Where an environment that resets itself puts the observation that ended the episode.
LAST_OBSERVATION_KEYS = ("final_observation", "final_obs", "terminal_observation")
_NO_INFO: EpisodeInfo = {}
_LARGEST = float(np.finfo(np.float32).max)
_SHORT_VECTOR = 64
_MASKS_COMPARED = 200
_FLAG_TYPES = (int, float, np.bool_, np.number)
_new_tuple: Any = tuple.__new__  # A NamedTuple's own constructor runs Python, and would in every step.
# By the id of the user's object. Evaluating on a training environment would spoil replay without a sign.
_OPEN: MutableMapping[int, "Env"] = weakref.WeakValueDictionary()

logger = logging.getLogger(__name__)


class Step(NamedTuple):
    observation: Arrays
    reward: float
    terminated: bool
    truncated: bool
    success: Optional[bool]
    info: EpisodeInfo  # `env.info_metrics`, over the episode so far.


class Env:
    """Gives checked copies of all that the user's environment returns, and applies the time limit."""

    width = 0  # How many environments a vector environment holds.

    def __init__(
        self,
        env: Any,
        time_limit: Optional[int] = None,
        spec: Optional[EnvSpec] = None,
        reset_options: Optional[Dict[str, Any]] = None,
        omit: Sequence[str] = (),
        unscaled: Sequence[str] = (),
        info_metrics: Optional[Mapping[str, str]] = None,
        as_given: bool = False,
        strict: bool = True,
    ) -> None:
        """Unless `strict`, what would make training wrong is only noted, so that stored runs still play."""
        for needed in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, needed, None) is None:
                raise UserError(
                    f"The environment, a {type(env).__name__}, has no {needed}. Return a gym.Env."
                )
        self._strict, self._faults = strict, []  # type: bool, List[str]
        self._refuse(wrappers.faults(env))
        inner = wrappers.unwrapped(env)
        self._identity = id(inner)
        if self._identity in _OPEN:
            raise UserError(
                f"The function that makes the environment returned the same {type(inner).__name__} twice. "
                "Several run at once, so create a new one in each call."
            )
        self._env = env
        self._time_limit = time_limit
        self._reset_takes_seed = wrappers.reset_takes(env, "seed")
        self._reset_options = reset_options
        if reset_options and not wrappers.reset_takes(env, "options"):
            raise UserError(
                f"The reset() of {type(inner).__name__}, or of a wrapper around it, takes no options. "
                "Give it that argument, or leave out env.reset_options."
            )
        self._age = 0
        self._tally = InfoTally(info_metrics) if info_metrics else None
        self._as_given = as_given
        self._seeks_mask = ACTION_MASK not in omit
        self._read_mask: Any = None
        self.spec = spec or self._describe(omit, unscaled)
        self._seeks_mask = self._seeks_mask and bool(self.spec.actions.factors)
        self._last_mask: Any = None
        self._masks_to_compare = _MASKS_COMPARED if strict else 0
        self._mask = self.spec.mask
        self._kept_info = self.spec.goals.info if self.spec.goals else ()
        self._last_info: Mapping[str, Any] = {}
        self._vector = None if as_given else _short_vector(self.spec)
        _OPEN[self._identity] = self

    @property
    def observation_space(self) -> Any:
        return self._env.observation_space

    @property
    def time_limit(self) -> Optional[int]:
        """The longest that an episode can be, where that is known."""
        return min(filter(None, (self._time_limit, wrappers.time_limit_of(self._env))), default=None)

    def faults(self) -> List[str]:
        return self._faults

    def reset(self, seed: int) -> Arrays:
        self._age = 0
        if self._tally:
            self._tally.begin_episode()
        observation, info = self._reset(seed)
        if self._read_mask is None and self._mask and not self._mask.path:
            self._read_mask = masks.reader(self._env)
        return self._checked(observation, info, ended=False)

    @waits_for("the environment's step()")
    def step(self, action: Any) -> Step:
        """`action` is in the environment's own units."""
        self._age += 1
        try:
            result = self._env.step(action)
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "step()")
        length = len(result) if isinstance(result, (tuple, list)) else 0
        if length == 5:
            observation, given_reward, terminated, truncated, info = result
        elif length == 4:
            observation, given_reward, done, info = result
            info = self._as_info(info)
            truncated = done and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        else:
            raise self._fault(
                f"step() returned {result!r:.80}, not (observation, reward, terminated, truncated, info)."
            )
        try:
            reward = float(given_reward)
        except (TypeError, ValueError, OverflowError):
            reward = _only_number(given_reward)
        if not abs(reward) <= _LARGEST:
            raise self._fault(f"reward is {given_reward!r:.80}. It must be one finite number.")
        terminated = bool(terminated)
        truncated = not terminated and (bool(truncated) or self._age == self._time_limit)
        if type(info) is not dict:
            info = self._as_info(info)
        if terminated or truncated:
            observation, info = self._at_the_end(observation, info)
        success = bool(info["is_success"]) if "is_success" in info else None
        if "success" in info and success is None and isinstance(info["success"], _FLAG_TYPES):
            success = bool(info["success"])
        arrays = self._checked(observation, info, terminated or truncated)
        tallied = self._tally.add(info) if self._tally else _NO_INFO
        return _new_tuple(Step, (arrays, reward, terminated, truncated, success, tallied))

    def examine_goals(self, observations: Arrays) -> Goals:
        """After a step. Raises Unfit."""
        methods = goals.methods_of(functools.partial(wrappers.method, self._env))
        return goals.examine(methods, observations, self._last_info)

    @waits_for("the environment's compute_reward()")
    def compute(self, name: str, steps: Arrays, is_playing: bool) -> Union[np.ndarray, goals.Unfit]:
        """See `goals.compute`. A failure is returned, since a worker that raises one has ended."""
        assert self.spec.goals
        try:
            with goals.undisturbed(wrappers.layers(self._env) if is_playing else ()):
                return goals.compute(wrappers.method(self._env, name), name, self.spec.goals, steps)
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
            if wrappers.can_call(self._env, "close"):
                self._env.close()
        except Stopped:
            raise
        except SystemExit:  # A habit of pygame programs. The environment is closed, as was asked.
            logger.warning("The environment's close() called sys.exit(), which is ignored.")

    @waits_for("the environment's reset()")
    def _reset(self, seed: int) -> Tuple[Any, Dict[str, Any]]:
        arguments: Dict[str, Any] = {"seed": seed} if self._reset_takes_seed else {}
        if self._reset_options:
            arguments["options"] = copy.deepcopy(self._reset_options)  # An environment may change them.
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

    def _describe(self, omit: Sequence[str], unscaled: Sequence[str]) -> EnvSpec:
        env = self._env
        spec_with = functools.partial(
            describe, env.observation_space, env.action_space, omit=omit, unscaled=unscaled
        )
        spec = spec_with(self._reset(0)[1])
        if spec.mask or not spec.actions.factors or not self._seeks_mask:
            return spec
        self._refuse(masks.faults(env))
        self._read_mask = masks.reader(env)
        return spec_with({masks.METHOD: self._read_mask()}) if self._read_mask else spec

    def _refuse(self, faults: Sequence[str]) -> None:
        if faults and self._strict:
            raise wrappers.Misread(faults[0])
        self._faults += faults

    def _at_the_end(self, observation: Any, info: Any) -> Tuple[Any, Any]:
        """The episode's last observation and info, though the environment may have reset itself."""
        key = next((key for key in LAST_OBSERVATION_KEYS if info.get(key) is not None), None)
        if key:
            observation, info = info[key], info.get("final_info", info)
        if self._read_mask and masks.in_info(info) is None:
            mask = self._last_mask  # After a reset the method speaks of the next episode.
            with contextlib.suppress(Exception):  # It may have nothing to say past the last step.
                mask = mask if key else self._read_mask()
            info = {**info, ACTION_MASK: self._last_mask if mask is None else mask}
        return observation, info

    def _mask_beside(self, info: Mapping[str, Any], ended: bool) -> Any:
        """The mask, if it is no part of the observation."""
        mask = masks.in_info(info)
        if self._mask is None:
            if mask is not None and self._seeks_mask and self._strict:
                raise wrappers.Misread(
                    "A step's info has an action mask, and reset() gave none. It must come with both, or "
                    f"from a method {masks.METHOD}(). {masks.TO_DO_WITHOUT}"
                )
            return None
        if self._mask.path:
            return None
        if mask is None and self._read_mask:
            return self._read_mask()
        return np.ones(self._mask.shape, bool) if mask is None and ended else mask

    def _compare_masks(self, used: np.ndarray, info: Mapping[str, Any]) -> None:
        """Of two masks that differ, one would be ignored."""
        self._masks_to_compare -= 1
        method, actions = wrappers.method(self._env, masks.METHOD), self.spec.actions
        if any(wrappers.is_a(layer, "ActionWrapper") for layer in wrappers.layers(self._env)):
            return
        for source, other in (("info", masks.in_info(info)), (f"{masks.METHOD}()", method and method())):
            flags = np.ravel(actions.flat_mask(other)) != 0
            if other is not None and flags.shape == used.shape and (flags != used).any():
                raise wrappers.Misread(
                    f"The environment gives two action masks that differ: {used * 1}, and {flags * 1} from "
                    f"{source}. Give one that holds all the rules."
                )

    def _as_info(self, info: Any) -> Any:
        if isinstance(info, (bool, np.bool_)):  # Most likely `truncated`, which must not be lost.
            raise self._fault(f"step() returned {info} last, where info belongs. Add a dict, if only {{}}.")
        return info if isinstance(info, Mapping) else {}

    def _checked(self, observation: Any, info: Dict[str, Any], ended: bool) -> Arrays:
        if self._vector and type(observation) is np.ndarray and (not info or masks.KEY_SET.isdisjoint(info)):
            # The usual case. On a few numbers, plain Python checks several times faster than NumPy.
            name, shape, dtype = self._vector
            fits = observation.dtype is dtype and observation.shape == shape
            if fits and sum(map(abs, observation.tolist())) <= _LARGEST:
                return {name: observation.copy()}
        mask = self._mask_beside(info, ended)
        try:
            arrays = self.spec.flatten(observation, mask)
        except UserError as error:
            raise self._fault(str(error)) from None
        if self._mask is not None and not ended:
            if not self.spec.actions.allows_any(arrays[ACTION_MASK]):
                raise self._fault("action_mask allows no action, though the episode goes on.")
            self._last_mask = arrays[ACTION_MASK]
            if self._masks_to_compare:
                self._compare_masks(arrays[ACTION_MASK], info)
        self._last_info = info
        if self._kept_info:
            try:
                arrays.update(goals.info_columns(self._kept_info, info if self._age else {}))
            except (TypeError, ValueError) as error:
                raise self._fault(
                    f"a part of info that compute_reward() reads changed its form: {error}."
                ) from None
        return {**arrays, AS_GIVEN: observation} if self._as_given else arrays

    def _fault(self, cause: str) -> UserError:
        moment = f"At step {self._age} of an episode" if self._age else "At reset"
        return UserError(f"{moment}, {cause} Correct the environment or its declared spaces.")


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


def _only_number(value: Any) -> float:
    try:
        (number,) = value
        return float(number)
    except (TypeError, ValueError, OverflowError):
        return np.nan
