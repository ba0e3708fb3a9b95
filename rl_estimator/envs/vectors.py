"""The vector environments of gym and gymnasium, as checked batches with true last observations."""

import contextlib
import copy
import functools
import importlib
from itertools import compress
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from rl_estimator.envs import masks, wrappers
from rl_estimator.envs.adapter import Env, raise_as_failure
from rl_estimator.envs.batches import Steps, concatenate, replaced, select, with_rows
from rl_estimator.envs.failures import Failures, in_one_line
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.tracker import LAST_OBSERVATION_KEYS, EnvOptions, Info
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system.interrupts import waits_for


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
            "One more of the vector's environments is needed to examine them, and failed "
            f"({in_one_line(error)}). Give a single environment, with env.num_envs and env.workers=true."
        ) from None
    try:
        sample.reset(seed=0)
        yield [sample]
    finally:
        sample.close()


def _values(value: Any) -> np.ndarray:
    """A copy of all that a nested observation holds."""
    if isinstance(value, (dict, tuple)):
        return np.concatenate([*map(_values, value.values() if isinstance(value, dict) else value)])
    return np.array(value).ravel()


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    are_values = {first.dtype.kind, second.dtype.kind} <= set("biuf")
    return first.shape == second.shape and (np.allclose if are_values else np.array_equal)(first, second)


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
        self._seen = None if last is None else [_values(result[0]), _values(last)]
        return result

    def check(self, observations: Any, infos: Any) -> None:
        if self._seen is None:
            return
        (batch, last), shown = self._seen, _last_observation(infos)
        # A wrapper that scales leaves zeros as they are.
        is_forgotten = shown is None or (last.any() and _is_same(last, _values(shown)))
        if is_forgotten and not _is_same(batch, _values(observations)):
            raise wrappers.Misread(wrappers.UNWRAPPED_LAST_OBSERVATION.format(self._name))


class Turn(NamedTuple):
    """One step of a whole vector."""

    steps: Steps  # Without the environments that spent the turn on their reset.
    observations: Arrays  # What each environment shows now.
    begun: List[int]  # Those that show the first observation of a new episode.


class VectorEnv(Env):
    """Its `reset` gives a row for each of its environments, and its `step` takes an action for each."""

    def __init__(self, env: Any, spec: Optional[EnvSpec], options: EnvOptions) -> None:
        self.width = env.num_envs
        mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
        self._waits_for_reset = getattr(mode, "value", mode) == "Disabled"
        if options.reset_options and self.width > 1 and not self._waits_for_reset:
            raise UserError(
                "A vector environment that resets itself would pass env.reset_options only to the first "
                "episodes. Apply them in a wrapper inside it, or give a single environment."
            )
        packages = [base.__module__.partition(".")[0] for base in type(env.single_action_space).__mro__]
        self._utils = importlib.import_module(f"{'gym' if 'gym' in packages else 'gymnasium'}.vector.utils")
        self._is_sound = True
        self._resetting: Set[int] = set()
        self._members_time_limit: Optional[int] = None
        self._read_masks: Optional[Callable[[], Any]] = None
        self._masks: Any = None  # As read since the last step.
        super().__init__(env, spec, options)
        self._witness = _Witness(env) if options.strict and wrappers.unwrapped(env) is not env else None

    @property
    def observation_space(self) -> Any:
        return self._env.single_observation_space

    def reset(self, seed: int) -> Arrays:
        observations, infos = self._reset_batch(seed=seed)
        if self._has_mask and self._parts.mask is None and masks.in_info(infos[0]) is None:
            if self._read_masks is None:
                self._examine_members()
            for index, tracker in enumerate(self._trackers if self._read_masks else ()):
                tracker.read_mask = functools.partial(self._mask_of, index)
        for index in range(self.width):
            self._begin(index)
        return self._checked_batch(observations, infos, [False] * self.width)

    @waits_for("the environment's step()")
    def step(self, actions: Any) -> Turn:  # type: ignore[override]
        observations, rewards, terminated, truncated, given = self._ask("step", self._batch_to_env(actions))
        if self._witness:
            self._witness.check(observations, given)
        infos, ended = self._shares(given), [False] * self.width
        stepped, outcomes, lasts, begun = [], [], {}, []
        for index, tracker in enumerate(self._trackers):
            if index in self._resetting:
                begun.append(self._begin(index))
                continue
            last, info, *outcome = tracker.advance(
                rewards[index], terminated[index], truncated[index], infos[index]
            )
            stepped.append(index)
            outcomes.append(outcome)
            if last is not None:
                lasts[index] = self._checked(tracker, last, info, ended=True)
                begun.append(self._begin(index))
                continue
            infos[index], ended[index] = info, outcome[1] or outcome[2]
            if ended[index] and (terminated[index] or truncated[index]):
                self._resetting.add(index)
        shown = seen = self._checked_batch(observations, infos, ended)
        for index, last in lasts.items():
            seen = with_rows(seen, slice(index, index + 1), last)
        if self._waits_for_reset and self._resetting:
            waiting = sorted(self._resetting)
            shown, begun = with_rows(shown, waiting, self._reset_only(waiting)), begun + waiting
        seen = seen if len(stepped) == self.width else select(seen, stepped)
        return Turn(Steps(stepped, seen, *zip(*outcomes)), shown, begun)

    def render(self) -> Any:
        frames = self._env.call("render") if hasattr(self._env, "call") else self._env.render()
        return None if frames is None else frames[0]

    def _close(self) -> None:
        close_vector(self._env, self._is_sound)

    def _after(self, action: Any) -> Arrays:
        return select(self.step([action] * self.width).steps.observations, [0])

    def _goal_task(self) -> Any:
        inner = wrappers.unwrapped(self._env)
        return getattr(inner, "envs", [inner])[0]

    def _own_time_limit(self) -> Optional[int]:
        return self._members_time_limit

    def _describe(self) -> EnvSpec:
        info = self._reset_batch(seed=0)[1][0]
        faults = self._examine_members()
        read_mask = self._read_masks and functools.partial(self._mask_of, 0)
        return self._spec_of(self._env.single_action_space, info, lambda: (faults, read_mask))

    def _examine_members(self) -> List[str]:
        """Gives their `masks.faults`."""
        inner = wrappers.unwrapped(self._env)
        with _members(self._env) as members:
            self._refuse([fault for member in members for fault in wrappers.faults(member)])
            limits = [*map(wrappers.time_limit_of, members)] or [getattr(inner, "max_episode_steps", None)]
            self._members_time_limit = max(filter(None, limits)) if all(limits) else None
            self._read_masks = masks.reader(self._env)
            if self._read_masks or not members:
                return []
            name = masks.attribute_of(members[0])
            self._read_masks = functools.partial(inner.call, name) if name else None
            return masks.faults(members[0])

    def _mask_of(self, index: int) -> Any:
        if self._masks is None and self._read_masks:
            self._masks = self._read_masks()
        return self._masks[index]

    def _begin(self, index: int) -> int:
        self._resetting.discard(index)
        self._trackers[index].begin()
        return index

    def _batch_to_env(self, actions: Any) -> Any:
        if not self._options.as_given:
            return self.spec.actions.batch_to_env(np.asarray(actions))
        space = self._env.single_action_space
        return self._utils.concatenate(space, actions, self._utils.create_empty_array(space, self.width))

    def _checked_batch(self, observations: Any, infos: Sequence[Info], ended: Sequence[bool]) -> Arrays:
        arrays = self._flattened(observations)
        if arrays and not self._keeps_more and all(map(masks.KEY_SET.isdisjoint, infos)):
            return arrays
        each = list(zip(self._trackers, infos, ended))
        if not arrays:  # One by one, a harmless difference is taken and a fault is named with its step.
            rows = zip(self._rows(observations), each)
            return concatenate([self._checked(tracker, row, info, end) for row, (tracker, info, end) in rows])
        arrays.update(concatenate([tracker.beside(info, end) for tracker, info, end in each]))
        for mask, (tracker, info, end) in zip(arrays.get(ACTION_MASK, ()), each):
            if not end:
                self._check_mask(tracker, mask, info)
        return arrays

    def _flattened(self, observations: Any) -> Optional[Arrays]:
        """None unless the whole batch is just as its space says."""
        if self._short_vector and type(observations) is np.ndarray:
            name, shape, dtype = self._short_vector
            fits = observations.dtype is dtype and observations.shape[1:] == shape
            if fits and np.vdot(observations, observations) < 1e30:  # So all is finite.
                return {name: observations.copy()}
        with contextlib.suppress(UserError):
            return None if self._shows_given else self._parts.flatten(observations, batched=True)
        return None

    def _reset_only(self, indices: List[int]) -> Arrays:
        observations, infos = self._reset_batch(mask=np.isin(np.arange(self.width), indices))
        rows = self._rows(observations)
        return concatenate(
            [
                self._checked(self._trackers[self._begin(index)], rows[index], infos[index], False)
                for index in indices
            ]
        )

    @waits_for("the environment's reset()")
    def _reset_batch(
        self, seed: Optional[int] = None, mask: Optional[np.ndarray] = None
    ) -> Tuple[Any, List[Info]]:
        options = {
            **copy.deepcopy(self._options.reset_options),
            **({} if mask is None else {"reset_mask": mask}),
        }
        observations, infos = self._ask("reset", seed=seed, options=options or None)
        return observations, self._shares(infos)

    def _ask(self, method: str, *arguments: Any, **named: Any) -> Any:
        self._is_sound, self._masks = False, None
        try:
            result = getattr(self._env, method)(*arguments, **named)
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, f"{method}()")
        self._is_sound = True
        return result

    def _rows(self, observations: Any) -> List[Any]:
        return list(self._utils.iterate(self._env.observation_space, observations))

    def _shares(self, infos: Any) -> List[Info]:
        return [_share(infos, index) or {} for index in range(self.width)] if infos else [{}] * self.width


def _share(infos: Any, index: int) -> Any:
    """One environment's `info`. Beside each key, `_key` says which environments gave it."""
    if not isinstance(infos, dict):
        return infos[index] if isinstance(infos, (list, tuple)) or np.ndim(infos) else infos
    share = {}
    for key, value in infos.items():
        given = infos.get(f"_{key}")
        if (given is None or given[index]) and not str(key).startswith("_"):
            share[key] = _share(value, index)
    return share


class VectorGroup(EnvGroup):
    """All of a vector's environments step at once, and one cannot be reset while others play.

    So `reset` gives None until that environment has begun an episode by itself. Those that nobody plays
    take random actions, and what they give is dropped.
    """

    in_lockstep = True

    def __init__(self, holder: EnvGroup, spec: EnvSpec, as_given: bool = False) -> None:
        """`holder` is a group of one, whose environment is the VectorEnv."""
        self.count = holder.width
        self._holder = holder
        self._actions = spec.actions
        self._as_given = as_given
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
            self._shown, self._new = firsts, set(range(self.count) if firsts else ())
            self._masks = (firsts or {}).get(ACTION_MASK)
            self._random = np.random.default_rng(seed)
        if index not in self._new:
            return None
        self._new.remove(index)
        self._played.add(index)
        return select(self._shown, slice(index, index + 1))

    def step(self, indices: Sequence[int], actions: Any) -> Steps:
        if list(indices) != list(range(self.count)):
            given = dict(zip(indices, actions))
            actions = [
                given[index] if index in given else self._idle_action(index) for index in range(self.count)
            ]
        turn = self._holder.step_one(0, actions)
        self._played, self._new = set(), set()
        if turn is None:
            return Steps()
        steps, self._shown, begun = turn
        self._new = set(begun)
        ended = {*compress(steps.envs, steps.terminated), *compress(steps.envs, steps.truncated)}
        self._played = set(indices) - ended - self._new
        if self._masks is not None:  # A last observation's mask may allow nothing.
            stale = list(ended - self._new)
            self._masks = replaced(self._shown[ACTION_MASK], stale, self._masks[stale])
        return steps if steps.envs == indices else steps.only(indices)

    def leave(self, index: int) -> None:
        self._played.discard(index)

    def rest(self) -> None:
        self._holder.rest()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._holder.call(method, *arguments)

    def close(self) -> None:
        self._played, self._new = set(), set()
        self._holder.close()

    def _idle_action(self, index: int) -> Any:
        action = self._actions.random(self._random, None if self._masks is None else self._masks[index])
        return self._actions.to_env(action) if self._as_given else action
