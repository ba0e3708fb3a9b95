"""Gives each environment a stream of its own in the global generators, `random` and `np.random`."""

import random
from typing import Any, Callable, Tuple

import numpy as np

_STEPS_WATCHED = 300


def _state() -> Tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _same(first: Tuple[Any, Any], second: Tuple[Any, Any]) -> bool:
    return first[0] == second[0] and all(map(np.array_equal, first[1], second[1]))


class _Stream:
    """One of these holds the generators at any time. The others keep their states until their turn."""

    holder: "_Stream"

    def take(self) -> None:
        if _Stream.holder is not self:
            _Stream.holder._kept, _Stream.holder = _state(), self
            random.setstate(self._kept[0])
            np.random.set_state(self._kept[1])

    def seed(self, seed: int) -> None:
        if _Stream.holder is not self:
            _Stream.holder._kept, _Stream.holder = _state(), self
        seed = (seed + 2**31) % 2**32  # Or they would repeat a generator that the environment seeds.
        random.seed(seed)
        np.random.seed(seed)

    _kept: Tuple[Any, Any]


_PROGRAM = _Stream.holder = _Stream()


class Streams:
    """For a group of environments. A change of turn costs as much as many steps of a small environment,
    so a group whose first steps draw nothing goes on with one stream, which each reset still seeds.
    """

    def __init__(self, count: int) -> None:
        self._streams = [_Stream() for _ in range(count)]
        self._left_to_watch = _STEPS_WATCHED
        self._steps_draw = False

    def seed(self, index: int, seed: int) -> None:
        self._streams[index].seed(seed)

    def step(self, index: int, step: Callable[[Any], Any], action: Any) -> Any:
        stream = self._streams[index]
        if _Stream.holder is not stream:
            stream.take()
        if not self._left_to_watch:
            return step(action)
        before, result = _state(), step(action)
        self._steps_draw = not _same(before, _state())
        self._left_to_watch = 0 if self._steps_draw else self._left_to_watch - 1
        if not (self._left_to_watch or self._steps_draw):
            self._streams = [stream] * len(self._streams)
        return result

    def rest(self) -> None:
        """Other code is about to run, whose draws must not reach an episode."""
        if self._left_to_watch or self._steps_draw:
            _PROGRAM.take()

    def close(self) -> None:
        _PROGRAM.take()
