"""Several environments behind one call. This kind keeps them in our own process."""

import contextlib
import logging
import time
from typing import Any, Callable, List, Optional, Sequence

from rl_estimator import randomness
from rl_estimator.arrays import Arrays
from rl_estimator.envs.adapter import Env, Step
from rl_estimator.envs.failures import Failures, time_limit
from rl_estimator.envs.generators import Streams
from rl_estimator.errors import UserError

_SECONDS_BETWEEN_ATTEMPTS = 1

logger = logging.getLogger(__name__)


class EnvGroup:
    """A `reset` or a step gives None for an environment that failed and has been made anew."""

    in_lockstep = False  # Whether a step ends the episodes of the environments that it leaves out.
    is_disturbed = False  # Set when others have used the environments, or their world.

    def __init__(
        self, make: Callable[[], Env], count: int, seed: int = 0, timeout: Optional[float] = None
    ) -> None:
        self.count = count
        self.failures = Failures()
        self.envs: List[Any] = []
        self._make = make
        self._seeds = [randomness.derive_seed(seed, "constructor", index) for index in range(count)]
        self._timeout = timeout
        self._streams = Streams(count)
        self.open()

    @property
    def width(self) -> int:
        """How many environments the first one holds, if it is a vector environment. Otherwise 0."""
        return self.envs[0].width

    def open(self) -> None:
        """Makes the environments, unless they are there. A closed group can be opened again."""
        try:
            while len(self.envs) < self.count:
                self.envs.append(self._made(len(self.envs)))
        except BaseException:
            self.close()
            raise

    def reset(self, index: int, seed: int) -> Optional[Arrays]:
        self._streams.seed(index, seed)
        reset = self.envs[index].reset
        try:
            return self._timed(reset, "reset")(seed) if self._timeout else reset(seed)
        except Exception as error:
            self._restart(index, error)
            return None

    def step(self, indices: Sequence[int], actions: Sequence[Any]) -> List[Optional[Step]]:
        steps = []
        for index, action in zip(indices, actions):
            step = self.envs[index].step
            try:
                steps.append(
                    self._streams.step(index, self._timed(step, "step") if self._timeout else step, action)
                )
            except Exception as error:
                self._restart(index, error)
                steps.append(None)
        return steps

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
