"""The vector environments of gym and gymnasium, as ordinary episodes with their true last observations."""

import copy
import importlib
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Set

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.envs.adapter import LAST_OBSERVATION_KEYS, Env, Step, raise_as_failure
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.errors import UserError
from rl_estimator.interrupts import waits_for
from rl_estimator.specs import EnvSpec


def is_vector(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", env), "single_observation_space")


class Turn(NamedTuple):
    """What one step of a vector environment gave for one of its environments."""

    step: Optional[Step]  # None if the environment spent this turn on its reset.
    first: Optional[Arrays]  # The first observation of a new episode.


class _Slot:
    """Hands one environment's share of a batch to the adapter, which checks it like any other."""

    result: Any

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
        self, env: Any, adapt: Callable[..., Env], spec: Optional[EnvSpec], options: Dict[str, Any]
    ) -> None:
        self._env = env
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
        if spec is None:
            self._slots[0].result = self._reset_batch(seed=0)[0]
        first = adapt(self._slots[0], spec=spec)
        self.spec = first.spec
        self._adapters = [first, *(adapt(slot, spec=self.spec) for slot in self._slots[1:])]
        self._resetting: Set[int] = set()

    @property
    def observation_space(self) -> Any:
        return self._env.single_observation_space

    @property
    def time_limit(self) -> Optional[int]:
        return self._adapters[0].time_limit

    def reset(self, seed: int) -> Any:
        self._resetting = set()
        return [self._begin(index, *start) for index, start in enumerate(self._reset_batch(seed=seed))]

    @waits_for("the environment's step()")
    def step(self, action: Any) -> Any:
        space = self._env.single_action_space
        batch = self._utils.concatenate(space, action, self._utils.create_empty_array(space, self.width))
        try:
            observations, rewards, terminated, truncated, infos = self._env.step(batch)
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "step()")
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

    def judge(self, name: str, steps: Arrays) -> Any:
        return self._adapters[0].judge(name, steps)

    def render(self) -> Any:
        frames = self._env.call("render") if hasattr(self._env, "call") else self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.close()
        self._env.close()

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
        try:
            return self._shares(*self._env.reset(seed=seed, options=options or None))
        except (StopIteration, SystemExit) as error:
            raise_as_failure(error, "reset()")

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

    def judge(self, name: str, steps: Arrays) -> Any:
        return self._holder.judge(name, steps)

    def close(self) -> None:
        self._played, self._new = set(), set()
        self._holder.close()
