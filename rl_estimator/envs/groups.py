"""Several environments behind one call: in this process, or in a worker process each."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Callable, List, Sequence, Tuple

from rl_estimator.envs.adapter import Env, Step
from rl_estimator.errors import UserError, require_memory
from rl_estimator.specs import Arrays

_EXIT_SECONDS = 2
_WORKER_BYTES = 40e6  # An interpreter with NumPy and gym, before the environment.


class EnvGroup:
    def __init__(self, make: Callable[[], Env], count: int) -> None:
        self.count = count
        self.envs = [make() for _ in range(count)]

    def reset(self, index: int, seed: int) -> Arrays:
        return self.envs[index].reset(seed)

    def step(self, indices: Sequence[int], actions: Sequence[Any]) -> List[Step]:
        if len(indices) == 1:
            return [self.envs[indices[0]].step(actions[0])]
        return [self.envs[index].step(action) for index, action in zip(indices, actions)]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class WorkerGroup(EnvGroup):
    """Workers are new interpreters, not forks, and exit when their pipe closes, however the trainer ends."""

    def __init__(self, make: Callable[[], Env], count: int) -> None:
        import cloudpickle

        self.count = count
        require_memory(
            count * _WORKER_BYTES, f"{count} workers", "Lower env.num_envs, or turn env.workers off."
        )
        try:
            recipe = cloudpickle.dumps(make)
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(
                f"env_fn cannot be sent to a worker ({error}). Name it as module:callable."
            ) from None
        self._workers = [_spawn() for _ in range(count)]
        for _, pipe in self._workers:
            pipe.send_bytes(recipe)

    def reset(self, index: int, seed: int) -> Arrays:
        self._send(index, "reset", seed)
        return self._receive(index)

    def step(self, indices: Sequence[int], actions: Sequence[Any]) -> List[Step]:
        for index, action in zip(indices, actions):
            self._send(index, "step", action)
        return [self._receive(index) for index in indices]

    def close(self) -> None:
        for _, pipe in self._workers:
            pipe.close()
        deadline = time.monotonic() + _EXIT_SECONDS + 0.05 * self.count
        for process, _ in self._workers:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # With any simulator that it started.
                process.wait()

    def _send(self, index: int, method: str, argument: Any) -> None:
        try:
            self._workers[index][1].send((method, argument))
        except ConnectionError:
            pass  # `_receive` reports why the worker left.

    def _receive(self, index: int) -> Any:
        process, pipe = self._workers[index]
        try:
            outcome, value = pipe.recv()
        except (EOFError, ConnectionError):
            raise UserError(
                f"The worker of environment {index} died with exit code {process.wait()}. "
                "Set env.workers=false to see the fault in one process."
            ) from None
        if outcome == "refused":
            raise UserError(value)
        if outcome == "failed":
            raise RuntimeError(f"Environment {index} failed in its worker:\n{value}")
        return value


def _spawn() -> Tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = Pipe()
    process = subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import _serve; _serve({theirs.fileno()}, {os.getpid()})"],
        pass_fds=[theirs.fileno()],
        stdin=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path)},
        start_new_session=True,
    )
    theirs.close()
    return process, ours


def _outlive_briefly(trainer: int) -> None:
    """A worker that is stuck inside its environment never sees its pipe close."""
    while os.getppid() == trainer:
        time.sleep(0.5)
    time.sleep(_EXIT_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _serve(descriptor: int, trainer: int) -> None:
    # On preemption the trainer needs its workers until it has saved. SIG_IGN would pass on to a simulator.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_outlive_briefly, args=[trainer], daemon=True).start()
    pipe = Connection(descriptor)
    env = None
    try:
        env = pipe.recv()()
        while True:
            try:
                method, argument = pipe.recv()
            except (EOFError, ConnectionError):
                return
            pipe.send(("done", getattr(env, method)(argument)))
    except Exception as error:
        report = (
            ("refused", str(error)) if isinstance(error, UserError) else ("failed", traceback.format_exc())
        )
        try:
            pipe.send(report)
        except ConnectionError:
            pass  # The trainer is gone.
    finally:
        if env is not None:
            env.close()


def make_group(make: Callable[[], Env], count: int, workers: bool) -> EnvGroup:
    return (WorkerGroup if workers else EnvGroup)(make, count)
