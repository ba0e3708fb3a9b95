"""The one interface to environments: a group, which takes and gives batches.

This kind keeps them in our own process. `WorkerGroup` and `VectorGroup` are the others.
"""

import contextlib
import logging
import random
import time
from itertools import compress
from typing import Any, Callable, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.envs.adapter import Env
from rl_estimator.envs.batches import Step, Steps, concatenate
from rl_estimator.envs.failures import Failures, time_limit
from rl_estimator.errors import UserError
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system import randomness

_SECONDS_BETWEEN_ATTEMPTS = 1
STEPS_WATCHED = 300
_new_tuple: Any = tuple.__new__  # A NamedTuple's own constructor runs Python, and would in every step.

logger = logging.getLogger(__name__)


class EnvGroup:
    """An environment that fails is made anew. Its `reset` then gives None, and its step is left out."""

    in_lockstep = False  # Whether a step ends the episodes of the environments that it leaves out.
    is_disturbed = False  # Set when others have used the environments, or their world.

    def __init__(
        self,
        make: Callable[[], Env],
        count: int,
        seed: int = 0,
        timeout: Optional[float] = None,
        alike: bool = False,
    ) -> None:
        """With `alike`, each is constructed from the first one's seed."""
        self.count = count
        self.failures = Failures()
        self.envs: List[Any] = []
        self._make = make
        self._seeds = [randomness.derive_seed(seed, "constructor", 0 if alike else i) for i in range(count)]
        self._timeout = timeout
        self._streams = Streams(count)
        self.open()

    @property
    def width(self) -> int:
        """How many environments the first one holds, if it is a vector environment. Otherwise 0."""
        return self.envs[0].width

    @property
    def is_known_not_to_draw(self) -> bool:
        """Whether `STEPS_WATCHED` steps have left the global generators alone."""
        return self._streams.settled is not None

    def open(self) -> None:
        """Makes the environments, unless they are there. A closed group can be opened again."""
        try:
            while len(self.envs) < self.count:
                self.envs.append(self._made(len(self.envs)))
        except BaseException:
            self.close()
            raise

    def reset(self, index: int, seed: int) -> Optional[Arrays]:
        """The first observation, as a batch of one."""
        self._streams.seed(index, seed)
        reset = self.envs[index].reset
        try:
            return self._timed(reset, "reset")(seed) if self._timeout else reset(seed)
        except Exception as error:
            self._restart(index, error)
            return None

    def step(self, indices: Sequence[int], actions: Any) -> Steps:
        """`actions` has a row for each of `indices`."""
        if len(indices) == 1:  # The usual case, with nothing to join.
            step = self.step_one(indices[0], actions[0])
            if step is None:
                return Steps()
            seen, reward, terminated, truncated, success, info = step
            return _new_tuple(
                Steps, (indices, seen, (reward,), (terminated,), (truncated,), (success,), (info,))
            )
        steps = self._step_each(indices, actions)
        taken = list(filter(None, steps))
        if not taken:
            return Steps()
        observations, *scalars = zip(*taken)
        return _new_tuple(Steps, (list(compress(indices, steps)), concatenate(observations), *scalars))

    def step_one(self, index: int, action: Any) -> Any:
        """What that environment's own `step` gives, or None."""
        step = self.envs[index].step
        try:
            if self._streams.settled is _Stream.holder and not self._timeout:
                return step(action)
            return self._streams.step(index, self._timed(step, "step") if self._timeout else step, action)
        except Exception as error:
            self._restart(index, error)
            return None

    def leave(self, index: int) -> None:
        """That environment's episode will not be played to its end."""

    def rest(self) -> None:
        """No step follows for a while."""
        self._streams.rest()

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of the first environment."""
        self.open()
        return getattr(self.envs[0], method)(*arguments)

    def close(self) -> None:
        """Closes all, even if one of them fails to."""
        with contextlib.ExitStack() as closing:
            closing.callback(self._streams.close)
            for env in self.envs:
                if env is not None:
                    closing.callback(self._close, env)
            self.envs = []

    def _step_each(self, indices: Sequence[int], actions: Any) -> List[Optional[Step]]:
        return list(map(self.step_one, indices, actions))

    def _close(self, env: Env) -> None:
        """One that hung in a step may hang here too, and the first error is the one to show."""
        too_slow = self._too_slow("close") if self._timeout else ""
        try:
            with time_limit(self._timeout, too_slow):
                env.close()
        except UserError as error:
            if str(error) != too_slow:
                raise
            logger.warning("%s It is left as it is.", error)

    def _made(self, index: int) -> Env:
        self._streams.seed(index, self._seeds[index])
        return self._make()

    def _timed(self, method: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
        assert self._timeout
        remedy = "To survive that, set env.workers=true and env.restarts."
        return time_limit(self._timeout, f"{self._too_slow(name)} {remedy}")(method)

    def _too_slow(self, name: str) -> str:
        return f"The environment's {name}() took longer than env.timeout_seconds={self._timeout:g}."

    def _restart(self, index: int, error: Exception) -> None:
        self.failures.survive(error)
        while True:
            try:
                self._replace(index)
                return
            except Exception as another:
                self.failures.survive(another)
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)  # A port or a licence may be slow to come free.

    def _replace(self, index: int) -> None:
        broken, self.envs[index] = self.envs[index], None
        if broken is not None:
            with contextlib.suppress(Exception):
                self._close(broken)
        self.envs[index] = self._made(index)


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
    """Gives each environment a stream of its own in the global generators, `random` and `np.random`.

    A change of turn costs as much as many steps of a small environment, so a group whose first steps draw
    nothing goes on with one stream, which each reset still seeds.
    """

    def __init__(self, count: int) -> None:
        self._streams = [_Stream() for _ in range(count)]
        self._left_to_watch = STEPS_WATCHED
        self._steps_draw = False
        self.settled: Optional[_Stream] = None  # The one stream that all go on with.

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
            self._streams, self.settled = [stream] * len(self._streams), stream
        return result

    def rest(self) -> None:
        """Other code is about to run, whose draws must not reach an episode."""
        if self._left_to_watch or self._steps_draw:
            _PROGRAM.take()

    def close(self) -> None:
        _PROGRAM.take()
