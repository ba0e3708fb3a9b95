"""Random choices that last for several steps, and so lead somewhere (Dabney et al., 2021)."""

import math
from typing import Any, Callable, Dict, List

import numpy as np

_SUMMED_TERMS = 10_000


class Held:
    """One choice for each environment. It lasts at least k steps with chance 1 / sqrt(k), up to `longest`."""

    def __init__(self, envs: int, longest: int, random: np.random.Generator) -> None:
        self._random = random
        self.steps_left = [0] * envs
        self.choices: List[Any] = [None] * envs
        self.limit_to(longest)

    def limit_to(self, longest: int) -> None:
        self._longest = longest
        summed = min(longest, _SUMMED_TERMS)
        rest = 2 * (math.sqrt(longest) - math.sqrt(summed))
        self.mean_steps = sum(steps**-0.5 for steps in range(1, summed + 1)) + rest

    def take(self, env: int, draw: Callable[[], Any]) -> Any:
        """The choice that is being held, or else a new one from `draw`."""
        if self._longest == 1:
            return draw()
        if not self.steps_left[env]:
            self.choices[env] = draw()
            self.steps_left[env] = min(int((1 - self._random.random()) ** -2), self._longest)
        self.steps_left[env] -= 1
        return self.choices[env]

    def release(self, env: int) -> None:
        self.steps_left[env] = 0

    def state(self) -> Dict[str, Any]:
        return {"steps_left": list(self.steps_left), "choices": list(self.choices)}

    def restore(self, state: Dict[str, Any]) -> None:
        self.steps_left = [min(steps, self._longest - 1) for steps in state["steps_left"]]
        self.choices = list(state["choices"])
