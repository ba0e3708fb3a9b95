"""A group of environments with a worker process for each."""

import atexit
import contextlib
import faulthandler
import logging
import os
import pickle
import signal
import socket
import subprocess
import threading
import time
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Callable, List, Optional, Sequence, Tuple

from rl_estimator.envs.adapter import Env
from rl_estimator.envs.batches import Step
from rl_estimator.envs.failures import SimulatorFailed
from rl_estimator.envs.groups import EnvGroup, Streams
from rl_estimator.envs.wrappers import Misread
from rl_estimator.errors import UserError
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system import processes
from rl_estimator.system.interrupts import waits_for
from rl_estimator.system.ram import require_ram

_EXIT_SECONDS = 2
_POLL_SECONDS = 0.25
_WORKER_BYTES = 40e6  # An interpreter with NumPy and gym, before the environment.

logger = logging.getLogger(__name__)


class WorkerGroup(EnvGroup):
    """Workers are new interpreters, not forks, and exit when their pipe closes, however the trainer ends."""

    def __init__(
        self, make: Callable[[], Env], count: int, seed: int = 0, timeout: Optional[float] = None
    ) -> None:
        import cloudpickle

        require_ram(count * _WORKER_BYTES, f"{count} workers", "Lower env.num_envs, or turn env.workers off.")
        try:
            # Once Ray is imported, the default is a protocol that a new Python 3.7 cannot read.
            self._recipe = cloudpickle.dumps(make, protocol=4)
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(
                f"env_fn cannot be sent to a worker ({error}). Name it as module:callable."
            ) from None
        self._workers: List[Tuple["subprocess.Popen[bytes]", Connection]] = []
        self._width = 0
        super().__init__(make, count, seed, timeout)

    @property
    def width(self) -> int:
        return self._width

    def open(self) -> None:
        if self._workers:
            return
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch_for_deaths, daemon=True)
        self._watcher.start()
        try:
            for index in range(self.count):
                self._workers.append(_spawn(self._seeds[index]))
            for index in range(self.count):
                self._send_recipe(index)
            for index in range(self.count):
                self._width = self._receive(index)
        except BaseException:
            self.close()
            raise

    def reset(self, index: int, seed: int) -> Optional[Arrays]:
        self._send(index, "reset", seed)
        return self._answer(index, "reset", time.monotonic())

    def step_one(self, index: int, action: Any) -> Any:
        self._send(index, "step", action)
        return self._answer(index, "step", time.monotonic())

    def _step_each(self, indices: Sequence[int], actions: Any) -> List[Optional[Step]]:
        for index, action in zip(indices, actions):
            self._send(index, "step", action)
        asked = time.monotonic()
        return [self._answer(index, "step", asked) for index in indices]

    def rest(self) -> None:
        pass

    def call(self, method: str, *arguments: Any) -> Any:
        self.open()
        self._send(0, method, *arguments)
        return self._receive(0)

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        try:
            self._end(range(len(self._workers)))
        finally:
            self._workers = []

    @waits_for("the workers to close")
    def _end(self, indices: Sequence[int]) -> None:
        workers = {index: self._workers[index][0] for index in indices}
        running = {index: worker for index, worker in workers.items() if worker.returncode is None}
        family = processes.descendants([worker.pid for worker in running.values()])
        try:
            for index in indices:
                self._workers[index][1].close()
            deadline = time.monotonic() + _EXIT_SECONDS + 0.05 * len(indices)
            for worker in running.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(max(deadline - time.monotonic(), 0))
            stuck = [index for index, worker in running.items() if worker.returncode is None]
            if stuck:
                logger.warning("The worker of environment %d does not end, and is killed.", stuck[0])
                running[stuck[0]].send_signal(processes.SHOW_STACK)
                time.sleep(_POLL_SECONDS)
        finally:
            for worker in running.values():
                processes.kill_group(worker.pid)  # With any simulator that it started.
                worker.wait()
            processes.end(family)  # Those in a group of their own.

    def _replace(self, index: int) -> None:
        self._end([index])
        self._workers[index] = _spawn(self._seeds[index])
        self._send_recipe(index)
        self._receive(index)

    def _watch_for_deaths(self) -> None:
        """A dead worker's pipe stays open while a child that it forked lives. This costs a step nothing."""
        dead = set()
        while not self._closing.wait(_POLL_SECONDS):
            for worker, pipe in self._workers:
                if worker not in dead and worker.poll() is not None:
                    dead.add(worker)
                    processes.kill_group(worker.pid)
                    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(pipe.fileno())) as ours:
                        ours.shutdown(socket.SHUT_RDWR)

    def _send_recipe(self, index: int) -> None:
        with contextlib.suppress(ConnectionError):  # `_receive` reports why the worker left.
            self._workers[index][1].send_bytes(self._recipe)

    def _send(self, index: int, method: str, *arguments: Any) -> None:
        try:
            self._workers[index][1].send((method, arguments))
        except ConnectionError:
            pass  # `_receive` reports why the worker left.

    @waits_for("an environment's worker")
    def _answer(self, index: int, name: str, asked: float) -> Any:
        try:
            if self._timeout and not self._workers[index][1].poll(
                max(asked + self._timeout - time.monotonic(), 0)
            ):
                raise SimulatorFailed(self._too_slow(name))
            return self._receive(index)
        except Exception as error:
            self._restart(index, error)
            return None

    @waits_for("an environment's worker")
    def _receive(self, index: int) -> Any:
        process, pipe = self._workers[index]
        try:
            outcome, value = pipe.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            processes.kill_group(process.pid)
            raise SimulatorFailed(
                f"The worker of environment {index} died with {processes.how_it_ended(process.wait())}. "
                "Set env.workers=false to see the fault in one process."
            ) from None
        if outcome == "refused":
            raise value
        if outcome == "failed":
            raise RuntimeError(f"Environment {index} failed in its worker:\n{value}")
        return value


def _spawn(seed: int) -> Tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = Pipe()
    call = f"_serve({theirs.fileno()}, {os.getpid()}, {seed})"
    process = processes.start_python(__name__, call, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
    theirs.close()
    return process, ours


def _outlive_briefly(trainer: int) -> None:
    """A worker that is stuck inside its environment never sees its pipe close."""
    while os.getppid() == trainer:
        time.sleep(0.5)
    time.sleep(_EXIT_SECONDS)
    _end_descendants()
    processes.kill_group(os.getpid())


def _end_descendants() -> None:
    processes.end(processes.descendants([os.getpid()]))


def _serve(descriptor: int, trainer: int, seed: int) -> None:
    # On preemption the trainer needs its workers until it has saved. SIG_IGN would pass on to a simulator.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    faulthandler.enable(all_threads=False)  # A crash shows where it happened.
    faulthandler.register(processes.SHOW_STACK, all_threads=False)
    atexit.register(_end_descendants)
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_outlive_briefly, args=[trainer], daemon=True).start()
    pipe = Connection(descriptor)
    env, streams = None, Streams(1)
    try:
        make = pipe.recv()
        streams.seed(0, seed)
        env = make()
        pipe.send(("done", env.width))
        while True:
            try:
                method, arguments = pipe.recv()
            except (EOFError, ConnectionError):
                return
            if method == "reset":
                streams.seed(0, *arguments)
            pipe.send(("done", getattr(env, method)(*arguments)))
    except Exception as error:
        kind = type(error) if type(error) in (SimulatorFailed, Misread) else UserError
        report = (
            ("refused", kind(str(error))) if isinstance(error, kind) else ("failed", traceback.format_exc())
        )
        with contextlib.suppress(ConnectionError):  # The trainer is gone.
            pipe.send(report)
    finally:
        if env is not None:
            env.close()
        processes.release_exit()


def make_group(
    make: Callable[[], Env], count: int, workers: bool, seed: int = 0, timeout: Optional[float] = None
) -> EnvGroup:
    return (WorkerGroup if workers else EnvGroup)(make, count, seed, timeout)
