"""Small tasks that test memory and exploration. Name one as `rl_estimator.envs.tasks:RepeatToken`."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()

StepResult = Tuple[Any, float, bool, bool, Dict[str, Any]]


class RepeatToken(gym.Env):  # type: ignore[name-defined]
    """Pays +1 for naming the binary token seen `delay` steps ago, or else -1. Before the start it is 0."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int = 2, length: int = 100) -> None:
        self._delay = delay
        self._length = length
        self._tokens: List[int] = []

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[int, Dict[str, Any]]:
        super().reset(seed=seed)
        self._tokens = [0] * self._delay
        return self._show(), {}

    def step(self, action: int) -> StepResult:
        reward = 1.0 if action == self._tokens[-1 - self._delay] else -1.0
        ended = len(self._tokens) - self._delay >= self._length
        return self._show(), reward, False, ended, {}

    def _show(self) -> int:
        self._tokens.append(int(self.np_random.integers(2)))
        return self._tokens[-1]


class Chain(gym.Env):  # type: ignore[name-defined]
    """States in a row, as in Plappert et al. (2018): staying at the near end pays 0.001, at the far end 1.

    An episode starts in the second state and lasts `states + 9` steps, so the best return is 11.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, states: int = 20) -> None:
        self.observation_space = gym.spaces.MultiBinary(states)
        self._states = states
        self._position = self._age = 0

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[np.ndarray, Dict[str, Any]]:
        self._position, self._age = 1, 0
        return np.arange(self._states) <= self._position, {}

    def step(self, action: int) -> StepResult:
        before = self._position
        self._position = min(max(before + (1 if action else -1), 0), self._states - 1)
        self._age += 1
        reward = 0.0 if self._position != before else 1.0 if action else 0.001
        info = {"is_success": self._position == self._states - 1}
        return np.arange(self._states) <= self._position, reward, False, self._age >= self._states + 9, info


class ToolAndForce(gym.Env):  # type: ignore[name-defined]
    """For each of 20 workpieces, pick a tool by its size and a force by the tool and its hardness.

    The right tool earns 10 and another 4, less 0.2 for each newton of error. The best return is 200.
    """

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Dict(tool=gym.spaces.Discrete(3), force=gym.spaces.Box(0, 100, (1,)))

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[np.ndarray, Dict[str, Any]]:
        super().reset(seed=seed)
        self._age = 0
        return self._next_piece(), {}

    def step(self, action: Dict[str, Any]) -> StepResult:
        (size, hardness), tool = self._piece, action["tool"]
        needed = (50, 10, 30)[tool] + 40 * hardness
        reward = (10 if tool == min(int(3 * size), 2) else 4) - 0.2 * abs(action["force"][0] - needed)
        self._age += 1
        return self._next_piece(), float(reward), False, self._age == 20, {}

    def _next_piece(self) -> np.ndarray:
        self._piece = self.np_random.random(2).astype(np.float32)
        return self._piece.copy()


class KeepFeatures(gym.ObservationWrapper):  # type: ignore[name-defined]
    """Hides all but these entries of a vector, such as the positions without the velocities."""

    def __init__(self, env: Any, indices: List[int]) -> None:
        super().__init__(env)
        self._indices = np.array(indices)
        space = env.observation_space
        self.observation_space = gym.spaces.Box(space.low[indices], space.high[indices], dtype=space.dtype)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._indices]


class OtherUnits(gym.RewardWrapper):  # type: ignore[name-defined]
    """The same task, with each reward multiplied and then shifted."""

    def __init__(self, env: Any, times: float = 1.0, plus: float = 0.0) -> None:
        super().__init__(env)
        self._times = times
        self._plus = plus

    def reward(self, reward: float) -> float:
        return float(reward) * self._times + self._plus
