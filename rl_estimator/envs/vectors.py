"""The vector environments of gym and gymnasium, as ordinary episodes with their true last observations."""

import contextlib
import copy
import functools
import importlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.envs import masks, wrappers
from rl_estimator.envs.adapter import LAST_OBSERVATION_KEYS, Env, Step, raise_as_failure
from rl_estimator.envs.failures import Failures, in_one_line
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.errors import UserError
from rl_estimator.interrupts import waits_for
from rl_estimator.specs import EnvSpec


def close_vector(env: Any, is_sound: bool) -> None:
    """One that was cut short in a call would wait for its answer. Its forks share our care for SIGTERM."""
    processes = [] if is_sound else getattr(wrappers.unwrapped(env), "processes", [])
    for process in processes:
        process.kill()
    if not processes:
        env.close()
        return
    with contextlib.suppress(Exception):
        env.close(terminate=True)
    wrappers.unwrapped(env).closed = True
    for process in processes:
        process.join()


@contextlib.contextmanager
def _members(env: Any) -> Iterator[List[Any]]:
    """The single environments, to look at. For those in other processes, one more is made here."""
    inner = wrappers.unwrapped(env)
    if hasattr(inner, "envs") or not hasattr(inner, "env_fns"):
        yield list(getattr(inner, "envs", ()))
        return
    try:
        sample = inner.env_fns[0]()
    except Exception as error:
        raise UserError(
            f"One more of the vector's environments is needed to examine them, and failed "
            f"({in_one_line(error)}). Give a single environment, with env.num_envs and env.workers=true."
        ) from None
    try:
        sample.reset(seed=0)
        yield [sample]
    finally:
        sample.close()


def _numbers(value: Any) -> np.ndarray:
    """A copy of all that a nested observation holds."""
    if isinstance(value, (dict, tuple)):
        return np.concatenate([*map(_numbers, value.values() if isinstance(value, dict) else value)])
    return np.array(value).ravel()


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    are_numbers = {first.dtype.kind, second.dtype.kind} <= set("biuf")
    return first.shape == second.shape and (np.allclose if are_numbers else np.array_equal)(first, second)


def _last_observation(infos: Any) -> Any:
    """Of the first environment that has just been reset, if any has."""
    each = infos if isinstance(infos, (list, tuple)) else [infos]
    found = (info[key] for info in each for key in LAST_OBSERVATION_KEYS if key in info)
    lasts = found if each is infos else (last for batch in found for last in batch)
    return next((last for last in lasts if last is not None), None)


class _Witness:
    """Sees what a vector gives its wrappers, to catch one that forgets an episode's last observation."""

    def __init__(self, env: Any) -> None:
        self._name, inner = type(env).__name__, wrappers.unwrapped(env)
        self._seen: Optional[List[np.ndarray]] = None
        method = "step_wait" if hasattr(inner, "step_wait") else "step"
        setattr(inner, method, functools.partial(self._step, getattr(inner, method)))

    def _step(self, step: Any, *arguments: Any, **named: Any) -> Any:
        result = step(*arguments, **named)
        last = _last_observation(result[-1])
        self._seen = None if last is None else [_numbers(result[0]), _numbers(last)]
        return result

    def check(self, observations: Any, infos: Any) -> None:
        if self._seen is None:
            return
        (batch, last), shown = self._seen, _last_observation(infos)
        # A wrapper that scales leaves zeros as they are.
        is_forgotten = shown is None or (last.any() and _is_same(last, _numbers(shown)))
        if is_forgotten and not _is_same(batch, _numbers(observations)):
            raise wrappers.Misread(wrappers.UNWRAPPED_LAST_OBSERVATION.format(self._name))


class Turn(NamedTuple):
    """What one step of a vector environment gave for one of its environments."""

    step: Optional[Step]  # None if the environment spent this turn on its reset.
    first: Optional[Arrays]  # The first observation of a new episode.


class _Slot:
    """Hands one environment's share of a batch to the adapter, which checks it like any other."""

    result: Any
    mask_faults: Sequence[str] = ()

    def __init__(self, vector: Any, index: int) -> None:
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        inner = getattr(vector, "unwrapped", vector)
        if not index:
            self.unwrapped = inner
            self.env = getattr(inner, "envs", [None])[0]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.result

    def step(self, action: Any) -> Any:
        return self.result


class VectorEnv(Env):
    """Its `reset` gives a list of observations. Its `step` takes a list of actions, and gives Turns."""

    def __init__(
        self,
        env: Any,
        adapt: Callable[..., Env],
        spec: Optional[EnvSpec],
        options: Dict[str, Any],
        strict: bool,
    ) -> None:
        self._env = env
        self._strict, self._faults = strict, []
        self._refuse(wrappers.faults(env))
        self._is_sound = True
        self._witness = _Witness(env) if strict and wrappers.unwrapped(env) is not env else None
        self._limit: Optional[int] = None
        self._read_masks: Optional[Callable[[], Any]] = None
        self._masks: Any = None
        self.width = env.num_envs
        self._options = options
        mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
        self._waits_for_reset = getattr(mode, "value", mode) == "Disabled"
        if options and self.width > 1 and not self._waits_for_reset:
            raise UserError(
                "A vector environment that resets itself would pass env.reset_options only to the first "
                "episodes. Apply them in a wrapper inside it, or give a single environment."
            )
        packages = [base.__module__.partition(".")[0] for base in type(env.single_action_space).__mro__]
        self._utils = importlib.import_module(f"{'gym' if 'gym' in packages else 'gymnasium'}.vector.utils")
        self._slots = [_Slot(env, index) for index in range(self.width)]
        if spec is None or (spec.mask and not spec.mask.path):
            self._slots[0].result = self._reset_batch(seed=0)[0]
            self._examine_members(is_new=spec is None)
        first = adapt(self._slots[0], spec=spec)
        self.spec = first.spec
        if first._seeks_mask and not (self.spec.mask and (self.spec.mask.path or not self._read_masks)):
            self._refuse(self._slots[0].mask_faults)
        self._adapters = [first, *(adapt(slot, spec=self.spec) for slot in self._slots[1:])]
        self._resetting: Set[int] = set()

    @property
    def observation_space(self) -> Any:
        return self._env.single_observation_space

    @property
    def time_limit(self) -> Optional[int]:
        return min(filter(None, (self._limit, self._adapters[0].time_limit)), default=None)

    def reset(self, seed: int) -> Any:
        self._resetting = set()
        return [self._begin(index, *start) for index, start in enumerate(self._reset_batch(seed=seed))]

    @waits_for("the environment's step()")
    def step(self, action: Any) -> Any:
        space = self._env.single_action_space
        batch = self._utils.concatenate(space, action, self._utils.create_empty_array(space, self.width))
        observations, rewards, terminated, truncated, infos = self._ask("step", batch)
        if self._witness:
            self._witness.check(observations, infos)
        turns = [
            self._turn(index, observation, info, rewards[index], terminated[index], truncated[index])
            for index, (observation, info) in enumerate(self._shares(observations, infos))
        ]
        if self._waits_for_reset and self._resetting:
            starts = self._reset_batch(mask=np.isin(np.arange(self.width), list(self._resetting)))
            for index in sorted(self._resetting):
                turns[index] = Turn(turns[index].step, self._begin(index, *starts[index]))
        return turns

    def examine_goals(self, observations: Arrays) -> Any:
        return self._adapters[0].examine_goals(observations)

    def compute(self, name: str, steps: Arrays, is_playing: bool) -> Any:
        return self._adapters[0].compute(name, steps, is_playing)

    def render(self) -> Any:
        frames = self._env.call("render") if hasattr(self._env, "call") else self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.close()
        close_vector(self._env, self._is_sound)

    def _examine_members(self, is_new: bool) -> None:
        env, has_mask = self._env, masks.in_info(self._slots[0].result[1]) is not None
        if has_mask and not is_new:
            return
        with _members(env) as members:
            self._refuse([fault for member in members for fault in wrappers.faults(member)])
            limits = [*map(wrappers.time_limit_of, members)] or [
                getattr(wrappers.unwrapped(env), "max_episode_steps", None)
            ]
            self._limit = max(filter(None, limits)) if all(limits) else None
            name = masks.attribute_of(members[0]) if members else None
            self._slots[0].mask_faults = masks.faults(members[0]) if members else []
        self._read_masks = masks.reader(env) or (
            functools.partial(env.unwrapped.call, name) if name else None
        )
        if self._read_masks and not has_mask:
            for index, slot in enumerate(self._slots):
                setattr(slot, masks.METHOD, functools.partial(self._mask_of, index))

    def _mask_of(self, index: int) -> Any:
        if self._masks is None and self._read_masks:
            self._masks = self._read_masks()
        return self._masks[index]

    def _ask(self, method: str, *arguments: Any, **named: Any) -> Any:
        self._is_sound, self._masks = False, None
        try:
            result = getattr(self._env, method)(*arguments, **named)
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, f"{method}()")
        self._is_sound = True
        return result

    def _turn(self, index: int, observation: Any, info: Dict[str, Any], reward: Any, *ends: Any) -> Turn:
        if index in self._resetting:
            return Turn(None, self._begin(index, observation, info))
        self._slots[index].result = (observation, reward, *ends, info)
        step = self._adapters[index].step(None)  # It finds the last observation, if `info` has one.
        if not any(ends):
            return Turn(step, None)
        if any(key in info for key in LAST_OBSERVATION_KEYS):
            return Turn(step, self._begin(index, observation, info))
        self._resetting.add(index)
        return Turn(step, None)

    def _begin(self, index: int, observation: Any, info: Dict[str, Any]) -> Arrays:
        self._resetting.discard(index)
        self._slots[index].result = (observation, info)
        return self._adapters[index].reset(0)

    @waits_for("the environment's reset()")
    def _reset_batch(self, seed: Optional[int] = None, mask: Optional[np.ndarray] = None) -> List[Any]:
        options = {**copy.deepcopy(self._options), **({} if mask is None else {"reset_mask": mask})}
        return self._shares(*self._ask("reset", seed=seed, options=options or None))

    def _shares(self, observations: Any, infos: Any) -> List[Any]:
        each = self._utils.iterate(self._env.observation_space, observations)
        return [(observation, _share(infos, index)) for index, observation in enumerate(each)]


def _share(infos: Any, index: int) -> Any:
    """One environment's `info`. Beside each key, `_key` says which environments gave it."""
    if not isinstance(infos, dict):
        return infos[index] if isinstance(infos, (list, tuple)) or np.ndim(infos) else infos
    return {
        key: _share(value, index)
        for key, value in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


class VectorGroup(EnvGroup):
    """All of a vector's environments step at once, and one cannot be reset while others play.

    So `reset` gives None until that environment has begun an episode by itself. Those that nobody plays
    take `idle_action`, and what they give is dropped.
    """

    in_lockstep = True

    def __init__(self, holder: EnvGroup, idle_action: Callable[[Arrays, np.random.Generator], Any]) -> None:
        """`holder` is a group of one, whose environment is the VectorEnv."""
        self.count = holder.width
        self._holder = holder
        self._idle_action = idle_action
        self._played: Set[int] = set()
        self._new: Set[int] = set()

    @property
    def failures(self) -> Failures:  # type: ignore[override]
        return self._holder.failures

    @failures.setter
    def failures(self, failures: Failures) -> None:
        self._holder.failures = failures

    @property
    def envs(self) -> List[Any]:  # type: ignore[override]
        return self._holder.envs

    def open(self) -> None:
        self._holder.open()

    def reset(self, index: int, seed: int) -> Optional[Arrays]:
        self.leave(index)
        if not self._played:
            firsts: Any = self._holder.reset(0, seed)
            self._seen, self._new = firsts, set(range(self.count) if firsts else ())
            self._random = np.random.default_rng(seed)
        if index not in self._new:
            return None
        self._new.remove(index)
        self._played.add(index)
        return self._seen[index]

    def step(self, indices: Sequence[int], actions: Sequence[Any]) -> List[Optional[Step]]:
        given = dict(zip(indices, actions))
        batch = [
            given[index] if index in given else self._idle_action(seen, self._random)
            for index, seen in enumerate(self._seen)
        ]
        turns: Any = self._holder.step([0], [batch])[0]
        self._played, self._new = set(), set()
        if turns is None:
            return [None] * len(indices)
        for index, (step, first) in enumerate(turns):
            if first is not None:
                self._seen[index] = first
                self._new.add(index)
            elif not (step.terminated or step.truncated):  # A last observation's mask may allow nothing.
                self._seen[index] = step.observation
                if index in given:
                    self._played.add(index)
        return [turns[index].step for index in indices]

    def leave(self, index: int) -> None:
        self._played.discard(index)

    def rest(self) -> None:
        self._holder.rest()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._holder.call(method, *arguments)

    def close(self) -> None:
        self._played, self._new = set(), set()
        self._holder.close()
