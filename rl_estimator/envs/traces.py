"""One episode as a few named series in the environment's units, small enough for every checkpoint to hold."""

import itertools
from typing import Any, Dict, Iterator, List, Tuple

import numpy as np

from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays

MOST_STEPS, MOST_OBSERVATIONS, MOST_ACTIONS = 1000, 12, 6

# `names` of the series, their `values` as [steps, series], and the whole episode's `return`.
Trace = Dict[str, Any]


class Tracer:
    """Row t holds what was seen at step t, the action taken on it, and the reward for that."""

    def __init__(self, spec: EnvSpec, first: Arrays) -> None:
        self._actions = spec.without_labels().actions
        self._fields = [field for field in spec.observations if field.kind != "image"]
        self._seen: List[np.ndarray] = []
        self.see(first, 0)

    def see(self, observations: Arrays, row: int) -> None:
        if len(self._seen) < MOST_STEPS:
            parts = [observations[field.name][row].ravel()[:MOST_OBSERVATIONS] for field in self._fields]
            self._seen.append(np.concatenate([np.zeros(0), *parts])[:MOST_OBSERVATIONS])

    def trace(self, actions: List[Any], rewards: List[float]) -> Trace:
        """`actions` are the agent's."""
        steps, space = min(len(rewards), MOST_STEPS), self._actions
        parts = space.split(space.batch_to_env(np.array(actions[:steps])))
        taken = np.hstack([np.reshape(part, (steps, -1)) for part in parts])[:, :MOST_ACTIONS]
        seen = (name for field in self._fields for name in _names(field.name, field.shape))
        chosen = (name for part in space.parts for name in _names(part.name, part.space.shape))
        return {
            "names": [
                *itertools.islice(seen, MOST_OBSERVATIONS),
                *itertools.islice(chosen, MOST_ACTIONS),
                "reward",
            ],
            "values": np.column_stack([np.array(self._seen[:steps]), taken, rewards[:steps]]),
            "return": float(np.sum(rewards)),
        }


def _names(name: str, shape: Tuple[int, ...]) -> Iterator[str]:
    for index in np.ndindex(*shape):
        yield name if np.prod(shape) == 1 else f"{name}{list(index)}"
