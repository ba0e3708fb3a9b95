"""Scores a checkpoint through `Estimator.evaluate`, on greedy episodes or on logged ones."""

import collections
from typing import Any, Callable, Deque, Dict, Iterator, List, Optional, Sequence

import numpy as np

from rl_estimator import randomness
from rl_estimator.acting.actor import Actor
from rl_estimator.acting.rollouts import Outcome, summarize, with_states
from rl_estimator.compat import tf
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.estimator.graph_actor import GraphActor
from rl_estimator.estimator.inputs import evaluation_batches, evaluation_fields
from rl_estimator.estimator.streaming import Stream
from rl_estimator.replay.episodes import Episode
from rl_estimator.specs import Arrays
from rl_estimator.storage.checkpoints import Checkpoint
from rl_estimator.storage.table import Field

EpisodeSource = Callable[[Actor], Iterator[Episode]]


class _EpisodesHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Keeps one episode's batches waiting. Environments run here, on the main thread, not in a generator."""

    def __init__(self, blueprint: Blueprint, source: EpisodeSource) -> None:
        self._blueprint = blueprint
        self._source = source
        self._waiting: Deque[Arrays] = collections.deque()
        fields = {**evaluation_fields(blueprint.config, blueprint.spec), "episode_return": Field((None,))}
        self.stream = Stream(self._batches, fields)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._episodes = self._source(GraphActor(session))
        self._refill()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._refill()

    def _refill(self) -> None:
        episode = None if self._waiting else next(self._episodes, None)
        if episode is not None:
            returns = [episode.rewards.sum()]
            for batch in evaluation_batches(self._blueprint.config, self._blueprint.spec, episode.rows()):
                self._waiting.append({**batch, "episode_return": np.float32(returns)})
                returns = []

    def _batches(self) -> Iterator[Arrays]:
        while self._waiting:
            yield self._waiting.popleft()


def _evaluate(blueprint: Blueprint, checkpoint: Checkpoint, source: EpisodeSource) -> Dict[str, Any]:
    hook = _EpisodesHook(blueprint, source)
    # The checkpoint is a private copy, so the summaries that the Estimator writes stay out of the run.
    estimator = blueprint.estimator(checkpoint.path)
    metrics = estimator.evaluate(hook.stream.input_fn, hooks=[hook], checkpoint_path=checkpoint.weights)
    tf.summary.FileWriterCache.clear()
    hook.stream.raise_error()
    results = {"env_steps": checkpoint.env_steps, "updates": int(metrics.pop("global_step"))}
    metrics["loss"] = metrics.pop("loss_per_step")
    return {**results, **{name: float(value) for name, value in metrics.items()}}


def evaluate_greedy(
    blueprint: Blueprint,
    checkpoint: Checkpoint,
    episodes: int,
    seed: int,
    recorded: Optional[List[Episode]] = None,
    on_frame: Optional[Callable[[Any], None]] = None,
) -> Dict[str, Any]:
    """`recorded` receives the episodes. `on_frame` gets the environment at each step of the first."""
    seeds = [randomness.derive_seed(seed, "evaluation episode", number) for number in range(episodes)]
    outcomes: List[Outcome] = []
    with blueprint.rollouts(episodes, render=on_frame is not None) as rollouts:

        def show(env: int, number: int) -> None:
            if on_frame is not None and number == 0:
                on_frame(rollouts.envs.envs[env])

        def play(actor: Actor) -> Iterator[Episode]:
            for outcome in rollouts.play(actor, seeds, keep_episodes=True, on_observation=show):
                assert outcome.episode is not None
                outcomes.append(outcome if recorded is not None else outcome._replace(episode=None))
                yield outcome.episode

        results = _evaluate(blueprint, checkpoint, play)
    if recorded is not None:
        recorded += [
            outcome.episode for outcome in sorted(outcomes, key=lambda o: o.number) if outcome.episode
        ]
    del results["action_agreement"]  # Greedy actions agree with themselves.
    return {**results, **summarize(outcomes)}


def evaluate_logged(
    blueprint: Blueprint, checkpoint: Checkpoint, episodes: Sequence[Episode]
) -> Dict[str, Any]:
    results = _evaluate(
        blueprint, checkpoint, lambda actor: (with_states(actor, episode) for episode in episodes)
    )
    discount = blueprint.config.agent.discount
    logged = summarize(
        [Outcome.of(number, episode.rewards, discount) for number, episode in enumerate(episodes)]
    )
    return {**results, **logged}
