"""highway-env's parking task spends most of a step building one-row pandas tables. This spares it that."""

from typing import Any, Dict

import numpy as np


def without_pandas(env: Any) -> Any:
    """A wrapper in name only. The first observations are compared with the original's, bit for bit."""
    kind = type(env.unwrapped.observation_type)
    if kind.observe.__module__ == __name__:
        return env
    original, comparisons = kind.observe, iter(range(1000))

    def observe(self: Any) -> Dict[str, np.ndarray]:
        car = self.observer_vehicle
        if not car:
            return original(self)
        place, goal = (
            np.array([*map(thing.to_dict().get, self.features)]) / self.scales for thing in (car, car.goal)
        )
        seen = {"observation": place, "achieved_goal": place.copy(), "desired_goal": goal}
        if next(comparisons, None) is not None:
            np.testing.assert_equal(seen, dict(original(self)))
        return seen

    kind.observe = observe
    return env
