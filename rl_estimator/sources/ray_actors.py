"""Collects on Ray actors, which step their environments while the learner learns."""

import collections
import contextlib
import logging
import math
import os
import time
from typing import Any, Deque, Dict, List, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.run_spec import RunSpec
from rl_estimator.sources.collector import Collected, Request, local_collector
from rl_estimator.system import randomness, ray_cluster
from rl_estimator.system.process_setup import set_up_process

_CALLS_AHEAD = 2  # For each actor: one at work and one waiting. This bounds the queue.
_FEWEST_STEPS_A_CALL = 32  # A call costs the learner about as much however short it is.
_MOST_FRUITLESS_LIVES = 3
_POLL_SECONDS = 0.2
_SECONDS_BEFORE_WARNING = 60
_MOST_SECONDS_TO_START = 1800  # A cluster that adds machines on demand takes minutes.
_SECONDS_TO_CLOSE = 2
_SECONDS_BETWEEN_HEAD_CHECKS = 2
# The last actor explores this many times more than the settings say, and the first as many times less.
_EPSILON_SPREAD = 4.0
_NOISE_SPREAD = 2.0

logger = logging.getLogger(__name__)


def actor_config(config: Config, index: int, env_steps: int, life: int) -> Config:
    """Its own exploration rate (Horgan et al., 2018), and a seed that no earlier actor of the run had."""
    count, exploration = config.distributed.actors, config.exploration
    place = 2 * index / (count - 1) - 1 if count > 1 else 0
    rates = {
        "final_epsilon": min(1.0, exploration.final_epsilon * _EPSILON_SPREAD**place),
        "noise_scale": exploration.noise_scale * _NOISE_SPREAD**place,
        "final_noise_scale": exploration.final_noise_scale
        and exploration.final_noise_scale * _NOISE_SPREAD**place,
    }
    seed = randomness.derive_seed(config.seed, "actor", index, env_steps, life)
    return config.model_copy(update={"seed": seed, "exploration": exploration.model_copy(update=rates)})


class RolloutWorker:
    """What runs inside one Ray actor: its own environments, and a copy of the network that only acts."""

    def start(self, run: RunSpec, directory: str) -> None:
        """Not the constructor, whose errors Ray would report as a lost actor."""
        set_up_process()
        if os.path.isdir(directory):
            os.chdir(directory)
        self._collector = local_collector(run, run.simulators())
        self._build(run)

    def collect(
        self, weights: Optional[List[np.ndarray]], env_steps: int, count: int, random_until: int
    ) -> Tuple[Collected, Dict[str, float]]:
        """Takes exactly `count` steps, as if the run stood at `env_steps`."""
        if weights is not None:
            self._actor.set_weights(weights)
        end = env_steps + count
        collected = self._collector.collect(
            self._actor, Request(env_steps, end, end, random_until, False, bool)
        )
        return collected, self._collector.metrics(end)

    def reconfigure(self, config: Config) -> None:
        self._collector.reconfigure(config)
        if config.history_steps != self._run.config.history_steps:
            self._build(self._run.with_settings({"network.history": config.history_steps}))

    def close(self) -> None:
        self._collector.close()

    def _build(self, run: RunSpec) -> None:
        self._run = run
        run = run.with_settings({"train.threads": 1})
        self._actor = run.actor(run.acting_session(None, explores=True))


class _Remote:
    """One actor's place. A replacement takes it over, with its streams of replay."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.handle: Any = None
        self.lives = 0
        self.fruitless_lives = 0
        self.is_ready = False
        self.weights: Any = None  # The last that it was sent.
        self.calls: Deque[Tuple[Any, int]] = collections.deque()  # With the steps that each will bring.
        self.gauges: Dict[str, float] = {}


class RayCollector:
    """A Collector. Actors get work only as the learner takes theirs, so steps never outrun updates."""

    inside_episode = False  # Only REINFORCE asks, and it cannot run here.
    inside_step = False  # Actors' steps are never the same twice, so there is nothing to keep.

    def __init__(self, run: RunSpec) -> None:
        self._run = run
        self._config = config = run.config
        actors, envs = config.distributed.actors, config.env.num_envs
        share = max(config.train.collect_steps / actors, _FEWEST_STEPS_A_CALL)
        self._steps_a_call = math.ceil(share / envs) * envs
        self._remotes = [_Remote(index) for index in range(actors)]
        self._weights: Any = None
        self._refreshes = -1
        self._is_warming_up = True
        self._connection = contextlib.ExitStack()
        self._ray = self._connection.enter_context(ray_cluster.connected(config.distributed.address, actors))
        self._head = self._ray.get_runtime_context().gcs_address
        self._head_heard_at = time.monotonic()
        self._worker_class = self._ray.remote(
            num_cpus=1, scheduling_strategy="SPREAD", runtime_env=ray_cluster.runtime_env()
        )(RolloutWorker)

    def collect(self, actor: Any, request: Request) -> Collected:
        """Its seconds are the learner's wait, split as the actors spent their time."""
        if self._is_warming_up:  # Steps beyond it wait for the network.
            request = request._replace(limit=min(request.limit, request.random_until))
        self._refresh_weights(actor, request)
        env_steps, waited, warned = request.env_steps, 0.0, False
        rows, episodes, acting, stepping = [], [], 0.0, 0.0
        self._hand_out_work(env_steps, request)
        while env_steps < request.until and not request.interrupted():
            if time.monotonic() > self._head_heard_at + _SECONDS_BETWEEN_HEAD_CHECKS:
                self._require_head()
            started = time.perf_counter()
            remote = self._next_finished()
            waited += time.perf_counter() - started
            part = remote and self._receive(remote)
            if remote and part:
                first_stream = remote.index * self._config.env.num_envs
                rows += [(first_stream + env, columns) for env, columns in part.rows]
                episodes += part.episodes
                env_steps += part.env_steps
                acting, stepping = acting + part.seconds_acting, stepping + part.seconds_environment
            elif waited > _MOST_SECONDS_TO_START and not self._ready():
                raise UserError(
                    f"No Ray actor has started in {_MOST_SECONDS_TO_START // 60} minutes. Each needs a free "
                    "CPU in the cluster (see `ray status`), and an environment whose constructor returns."
                )
            elif waited > _SECONDS_BEFORE_WARNING and not warned and not self._ready():
                warned = True
                logger.warning("No Ray actor has started yet. Each needs a free CPU in the cluster.")
            self._hand_out_work(env_steps, request)
        acting_share = acting / (acting + stepping or 1)
        return Collected(
            env_steps - request.env_steps, rows, episodes, waited * acting_share, waited * (1 - acting_share)
        )

    def reconfigure(self, config: Config) -> None:
        self._config = config
        for remote in self._remotes:
            if remote.handle is not None:
                remote.handle.reconfigure.remote(config)

    def hand_over(self, actor: Any, states: Optional[np.ndarray]) -> None:
        self._is_warming_up, self._refreshes = False, -1

    def metrics(self, env_steps: int) -> Dict[str, float]:
        reports = [remote.gauges for remote in self._remotes if remote.gauges]
        names = reports[0] if reports else {}
        means = {name: float(np.mean([report[name] for report in reports])) for name in names}
        if "restarts" in means:
            means["restarts"] = sum(report["restarts"] for report in reports)
        return {**means, "actors": len(self._ready())}

    def state(self) -> Dict[str, Any]:
        return {}

    def restore(self, state: Dict[str, Any], rebuild: bool) -> Optional[str]:
        return "Ray actors begin new episodes"

    def close(self) -> None:
        with self._connection:
            if not ray_cluster.head_answers(self._head):  # Ray would wait for it.
                return
            closing = [remote.handle.close.remote() for remote in self._ready()]
            if closing:
                self._ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
            for remote in self._remotes:
                if remote.handle is not None:
                    self._ray.kill(remote.handle)

    def _require_head(self) -> None:
        """Without it no actor can be replaced, and after a minute Ray ends this process."""
        if not ray_cluster.head_answers(self._head):
            raise UserError(
                f"Ray's head at {self._head} is gone. Start the cluster again, if it is your own. "
                "The same command then resumes from the last checkpoint."
            )
        self._head_heard_at = time.monotonic()

    def _ready(self) -> List[_Remote]:
        return [remote for remote in self._remotes if remote.is_ready]

    def _refresh_weights(self, actor: Any, request: Request) -> None:
        train = self._config.train
        rounds = max(0, (request.env_steps - request.random_until) // train.collect_steps + 1)
        refreshes = rounds * train.updates // self._config.distributed.refresh_updates
        if refreshes != self._refreshes:
            self._refreshes, self._weights = refreshes, self._ray.put(actor.get_weights())

    def _hand_out_work(self, env_steps: int, request: Request) -> None:
        """Steps that are on their way count as taken, so that the run ends exactly at its total."""
        promised = env_steps + sum(count for remote in self._remotes for _, count in remote.calls)
        for remote in self._remotes:
            if remote.handle is None:
                self._start(remote, env_steps)
                continue
            while remote.is_ready and len(remote.calls) < _CALLS_AHEAD and promised < request.limit:
                count = min(self._steps_a_call, request.limit - promised)
                weights = None if remote.weights is self._weights else self._weights
                call = remote.handle.collect.remote(weights, promised, count, request.random_until)
                remote.calls.append((call, count))
                remote.weights = self._weights
                promised += count

    def _start(self, remote: _Remote, env_steps: int) -> None:
        config = actor_config(self._config, remote.index, env_steps, remote.lives)
        remote.lives += 1
        remote.fruitless_lives += 1
        remote.handle = self._worker_class.remote()
        try:
            call = remote.handle.start.remote(self._run._replace(config=config), os.getcwd())
        except TypeError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise UserError(
                f"env_fn or torso_fn cannot be sent to a Ray actor ({cause}). Name it as module:callable."
            ) from None
        remote.calls.append((call, 0))

    def _next_finished(self) -> Optional[_Remote]:
        """Only each actor's oldest call is waited for, which keeps its rows in order."""
        by_call = {remote.calls[0][0]: remote for remote in self._remotes if remote.calls}
        finished, _ = self._ray.wait(list(by_call), timeout=_POLL_SECONDS)
        if not finished:
            return None
        # It goes to the back, or a learner that cannot keep up would hear only from the first actor.
        remote = by_call[finished[0]]
        self._remotes.remove(remote)
        self._remotes.append(remote)
        return remote

    def _receive(self, remote: _Remote) -> Optional[Collected]:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(remote.calls.popleft()[0])
        except errors.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise UserError(f"Ray actor {remote.index}: {error.cause}") from None
            raise RuntimeError(f"Ray actor {remote.index} failed:\n{error}") from None
        except errors.RayError as error:
            self._give_up(remote, error)
            return None
        if not remote.is_ready:
            remote.is_ready = True
            return None
        remote.fruitless_lives = 0
        part, remote.gauges = result
        return part

    def _give_up(self, remote: _Remote, error: Exception) -> None:
        """Its episodes in progress count as cut, since its replacement's first rows begin new ones."""
        self._require_head()
        if remote.fruitless_lives >= _MOST_FRUITLESS_LIVES:
            raise UserError(
                f"Ray actor {remote.index} died {remote.fruitless_lives} times before it delivered a step. "
                f"Try the environment in a run without distributed.actors. Ray says: {error}"
            )
        logger.warning("Ray actor %d was lost, and is being replaced.", remote.index)
        self._ray.kill(remote.handle)
        remote.calls.clear()
        remote.handle, remote.weights, remote.is_ready = None, None, False
