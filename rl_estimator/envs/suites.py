"""Environments from optional packages, for the presets."""

from typing import Any, Dict, Optional, Tuple

import numpy as np

from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.tasks import StepResult
from rl_estimator.errors import UserError, suggest
from rl_estimator.system.importing import import_extra

gym = import_gym()

_ATARI_STEPS = 27_000  # Half an hour of play, where the emulator stops too.
_MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


def atari(game: str, render_mode: Optional[str] = None) -> Any:
    """Up to 30 no-ops, each action held for 4 frames, the brighter of the last two, 84x84 grey."""
    import_extra("ale_py", "atari")
    import_extra("cv2", "atari")
    games = [name[4:-3] for name in gym.envs.registry if name.startswith("ALE/") and "-ram" not in name]
    if game not in games:
        raise UserError(f"Atari has no game {game}.{suggest(str(game), games)}")
    try:
        # With these two settings v5 is NoFrameskip-v4, which is not registered for every game.
        env = gym.make(
            f"ALE/{game}-v5",
            frameskip=1,
            repeat_action_probability=0.0,
            render_mode=render_mode,
            disable_env_checker=True,
        )
    except gym.error.Error as error:
        raise UserError(
            f"Cannot load the game {game}. Is its ROM imported, with ale-import-roms? {error}"
        ) from None
    return gym.wrappers.TimeLimit(gym.wrappers.AtariPreprocessing(env, grayscale_newaxis=True), _ATARI_STEPS)


def popgym(task: str) -> Any:
    import_extra("gymnasium", "popgym")
    tasks = {task_class.__name__: task_class for task_class in import_extra("popgym.envs", "popgym").ALL}
    if task not in tasks:
        raise UserError(f"POPGym has no task {task}.{suggest(task, tasks)}")
    return tasks[task]()


class MinAtar(gym.Env):  # type: ignore[name-defined]
    """A MinAtar game with its minimal action set and the usual sticky actions."""

    def __init__(self, game: str) -> None:
        if game not in _MINATAR_GAMES:
            raise UserError(f"MinAtar has no game {game}.{suggest(str(game), _MINATAR_GAMES)}")
        self._game = import_extra("minatar", "minatar").Environment(game)
        self._actions = self._game.minimal_action_set()
        self.observation_space = gym.spaces.Box(0, 1, self._game.state_shape(), bool)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(self, *, seed: Optional[int] = None, options: Any = None) -> Tuple[np.ndarray, Dict[str, Any]]:
        self._game.seed(seed)
        self._game.last_action = 0  # A sticky action would otherwise carry over from the episode before.
        self._game.reset()
        return self._game.state(), {}

    def step(self, action: int) -> StepResult:
        reward, terminated = self._game.act(self._actions[action])
        return self._game.state(), reward, terminated, False, {}


class WithoutExhaust(gym.Wrapper):  # type: ignore[name-defined]
    """Drops LunarLander's exhaust particles, which are only drawn and never touch the lander.

    gym 0.26 clears them only when it renders, so they pile up until a step takes ten times as long.
    """

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if self.render_mode is None:
            self.unwrapped._clean_particles(True)
        return result
