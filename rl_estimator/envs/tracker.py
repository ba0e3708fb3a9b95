"""Follows one environment's episodes: their age, endings, masks and metrics."""

import contextlib
from typing import (
    Any,
    Callable,
    Dict,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

import numpy as np

from rl_estimator.envs import goals, masks, wrappers
from rl_estimator.envs.batches import select
from rl_estimator.envs.info_metrics import EpisodeInfo, InfoTally
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.arrays import Arrays

# Where an environment that resets itself puts the observation that ended the episode.
LAST_OBSERVATION_KEYS = ("final_observation", "final_obs", "terminal_observation")
Info = Mapping[str, Any]
_NO_INFO: EpisodeInfo = {}
LARGEST = float(np.finfo(np.float32).max)
_FLAG_TYPES = (int, float, np.bool_, np.number)


class EnvOptions(NamedTuple):
    time_limit: Optional[int] = None
    reset_options: Dict[str, Any] = {}
    omit: Sequence[str] = ()
    unscaled: Sequence[str] = ()
    info_metrics: Mapping[str, str] = {}
    as_given: bool = False  # Observations also come as AS_GIVEN, and actions are in the environment's units.
    strict: bool = True  # Otherwise what would make training wrong is only noted, so that stored runs play.
    for_a_rule: bool = False  # Observations also come as AS_GIVEN, and actions stay the agent's.

    @property
    def shows_given(self) -> bool:
        return self.as_given or self.for_a_rule


class EpisodeTracker:
    """Checks all that a step gives beside the observation."""

    def __init__(self, spec: EnvSpec, options: EnvOptions) -> None:
        self.age = 0
        self.info: Info = {}
        self.read_mask: Optional[Callable[[], Any]] = None
        self._spec = spec
        self._time_limit = options.time_limit
        self._tally = InfoTally(options.info_metrics) if options.info_metrics else None
        self._mask = spec.mask if spec.mask and not spec.mask.path else None
        self._last_mask: Any = None
        may_have_mask = bool(spec.actions.factors) and ACTION_MASK not in options.omit
        self._refuses_mask = options.strict and may_have_mask and not spec.mask
        self._kept_info = spec.goals.info if spec.goals else ()

    def begin(self) -> None:
        self.age = 0
        if self._tally:
            self._tally.begin_episode()

    def advance(self, given_reward: Any, terminated: Any, truncated: Any, info: Info) -> Tuple[Any, ...]:
        """Gives the last observation if the environment has reset itself, the step's own info, and then
        the reward, `terminated`, `truncated`, the success and the metrics.
        """
        self.age += 1
        try:
            reward = float(given_reward)
        except (TypeError, ValueError, OverflowError):
            reward = _only_number(given_reward)
        if not abs(reward) <= LARGEST:
            raise self.fault(f"reward is {given_reward!r:.80}. It must be one finite number.")
        last, success, terminated = None, None, bool(terminated)
        truncated = not terminated and (bool(truncated) or self.age == self._time_limit)
        if terminated or truncated:
            last, info = self._at_the_end(info)
        if info and "is_success" in info:
            success = bool(info["is_success"])
        elif info and isinstance(info.get("success"), _FLAG_TYPES):
            success = bool(info["success"])
        self.info = info
        metrics = self._tally.add(info) if self._tally else _NO_INFO
        return last, info, reward, terminated, truncated, success, metrics

    def beside(self, info: Info, ended: bool) -> Arrays:
        """A batch of one, of what is stored with the observation and is no part of it."""
        arrays, mask = {}, masks.in_info(info)
        if mask is not None and self._refuses_mask:
            raise wrappers.Misread(
                "A step's info has an action mask, and reset() gave none. It must come with both, or "
                f"from a method {masks.METHOD}(). {masks.TO_DO_WITHOUT}"
            )
        if self._mask:
            if mask is None and self.read_mask:
                mask = self.read_mask()
            elif mask is None and ended:
                mask = np.ones(self._mask.shape, bool)
            elif mask is None:
                raise self.fault("action_mask is missing. It must come with every observation.")
            try:
                self._last_mask = self._mask.convert(self._spec.actions.flat_mask(mask))
            except UserError as error:
                raise self.fault(str(error)) from None
            arrays[ACTION_MASK] = self._last_mask[None]
        if self._kept_info:
            try:
                arrays.update(
                    select(goals.info_columns(self._kept_info, info if self.age else {}), np.newaxis)
                )
            except (TypeError, ValueError) as error:
                raise self.fault(
                    f"a part of info that compute_reward() reads changed its form: {error}."
                ) from None
        return arrays

    def fault(self, cause: str, steps_ahead: int = 0) -> UserError:
        age = self.age + steps_ahead
        moment = f"At step {age} of an episode" if age else "At reset"
        return UserError(f"{moment}, {cause} Correct the environment or its declared spaces.")

    def _at_the_end(self, info: Info) -> Tuple[Any, Info]:
        last = None
        for key in LAST_OBSERVATION_KEYS:
            if info.get(key) is not None:
                last, info = info[key], info.get("final_info", info)
                break
        if self.read_mask and masks.in_info(info) is None:
            mask = None
            if last is None:  # After a reset the method speaks of the next episode.
                with contextlib.suppress(Exception):  # It may have nothing to say past the last step.
                    mask = self.read_mask()
            info = {**info, ACTION_MASK: self._last_mask if mask is None else mask}
        return last, info


def _only_number(value: Any) -> float:
    try:
        (number,) = value
        return float(number)
    except (TypeError, ValueError, OverflowError):
        return np.nan
