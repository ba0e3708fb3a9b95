"""Whole episodes as the input of EVAL."""

import collections
from typing import Any, Callable, Deque, Generator, Iterator

import numpy as np

from rl_estimator.envs.batches import Episode
from rl_estimator.envs.players import Player
from rl_estimator.memory.streams import Stream
from rl_estimator.model.inputs import evaluation_batches, evaluation_fields
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field
from rl_estimator.system.compat import Tensors, tf

EpisodeSource = Callable[[Player], Generator[Episode, None, None]]

_COLLECTION = ("rl_estimator", "episodes_input")  # A key that is not text stays out of saved graphs.


def episodes_input(run: RunSpec, source: EpisodeSource, steps_together: int = 1) -> Tensors:
    """It ends with the episodes. The `model_fn` must pass its spec through `with_episodes`.

    Episodes share batches until they have `steps_together`.
    """
    hook = _EpisodesHook(run, source, steps_together)
    tf.add_to_collection(_COLLECTION, hook)
    return hook.features


def with_episodes(spec: Any) -> Any:
    """Adds `return_mean`, and the hooks that play, if the input is episodes."""
    for hook in tf.get_collection(_COLLECTION):
        spec = spec._replace(
            eval_metric_ops={**spec.eval_metric_ops, "return_mean": tf.metrics.mean(hook.returns)},
            evaluation_hooks=(*spec.evaluation_hooks, hook, hook.stream),
        )
    return spec


class _EpisodesHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Keeps one episode's batches waiting. Environments run here, on the main thread, not in a generator."""

    def __init__(self, run: RunSpec, source: EpisodeSource, steps_together: int) -> None:
        self._steps_together = steps_together
        self._run = run
        self._source = source
        self._waiting: Deque[Arrays] = collections.deque()
        fields = {**evaluation_fields(run.config, run.spec), "episode_return": Field((None,))}
        self.stream = Stream(self._batches, fields)
        self.features = self.stream.input_fn()
        self.returns = self.features.pop("episode_return")

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._episodes = self._source(self._run.actor(session))
        self._refill()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._refill()

    def end(self, session: Any) -> None:
        self._episodes.close()  # `steps` may have ended the evaluation before its episodes.

    def _refill(self) -> None:
        if self._waiting:
            return
        parts, returns, steps = [], [], 0
        for episode in self._episodes:
            parts.append(episode.rows())
            returns.append(episode.rewards.sum())
            steps += len(episode.rewards)
            if steps >= self._steps_together:
                break
        if parts:
            rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for batch in evaluation_batches(self._run.config, self._run.spec, rows):
                self._waiting.append({**batch, "episode_return": np.float32(returns)})
                returns = []

    def _batches(self) -> Iterator[Arrays]:
        while self._waiting:
            yield self._waiting.popleft()
