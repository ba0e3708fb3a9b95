"""Finds out whether two instances of an environment can be played side by side."""

import contextlib
import enum
from typing import Any, Callable, Iterator, NamedTuple, Optional

import numpy as np

from rl_estimator.acting.at_random import random_env_action
from rl_estimator.envs.failures import in_one_line, time_limit
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.specs import EnvSpec

_STEPS = 10
_SEED, _OTHER_SEED = 1, 1000


class Instances(enum.Enum):
    INDEPENDENT = enum.auto()
    SHARE_A_WORLD = enum.auto()
    UNREPEATABLE = enum.auto()  # So one's effect on the other cannot be told from chance.
    ONLY_ONE = enum.auto()
    FAULTY = enum.auto()  # The instance that was given failed alone.


class Finding(NamedTuple):
    instances: Instances
    error: str = ""  # What an instance failed with.

    @property
    def allows_several(self) -> bool:
        return self.instances in (Instances.INDEPENDENT, Instances.UNREPEATABLE)


def random_play(group: EnvGroup, spec: EnvSpec, seed: int) -> Iterator[Any]:
    """All that the group's first environment shows, a reset or a step at a time, in a form that compares."""
    random = np.random.default_rng(seed)
    while True:
        observation = group.reset(0, seed)
        assert observation is not None  # These groups make no restarts.
        yield [observation[field.name].tobytes() for field in spec.inputs]
        ended = False
        while not ended:
            (step,) = group.step([0], [random_env_action(spec.actions, observation, random)])
            assert step is not None
            observation, ended = step.observation, step.terminated or step.truncated
            yield [observation[field.name].tobytes() for field in spec.inputs], step.reward, ended
        seed += 1


def probe(
    make: Callable[[], EnvGroup],
    spec: EnvSpec,
    opened: contextlib.ExitStack,
    seconds_to_make: float,
    first: Optional[EnvGroup] = None,
    steps: int = _STEPS,
) -> Finding:
    """Plays one instance alone, and then a second on the same seed and actions, in turns with the first.

    What it makes is left in `opened`. `seconds_to_make` is how long an instance has taken before.
    """

    def another() -> EnvGroup:
        seconds = 10 + 10 * seconds_to_make  # It may be waiting for a lock.
        with time_limit(seconds, f"It was not ready after {seconds:.0f} s."):
            group = opened.enter_context(contextlib.closing(make()))
            group.reset(0, _OTHER_SEED)
        return group

    blame = Instances.FAULTY if first else Instances.ONLY_ONE
    try:
        first = first or another()
        alone = [seen for _, seen in zip(range(steps), random_play(first, spec, _SEED))]
        blame = Instances.ONLY_ONE
        second = another()
        in_turns = zip(alone, random_play(second, spec, _SEED), random_play(first, spec, _OTHER_SEED))
        if all(expected == seen for expected, seen, _ in in_turns):
            return Finding(Instances.INDEPENDENT)
        repeats = all(expected == seen for expected, seen in zip(alone, random_play(second, spec, _SEED)))
    except Exception as error:
        return Finding(blame, in_one_line(error))
    return Finding(Instances.SHARE_A_WORLD if repeats else Instances.UNREPEATABLE)
