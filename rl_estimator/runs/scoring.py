"""Scores a checkpoint through `Estimator.evaluate`, on greedy or logged episodes, and plays a baseline."""

from typing import Any, Callable, Dict, Generator, List, Optional, Sequence

import numpy as np

from rl_estimator.envs.batches import Episode
from rl_estimator.envs.info_metrics import info_intervals, warn_of_missing
from rl_estimator.envs.limits import Sample, limits_of, samples_of, worst
from rl_estimator.envs.players import Player
from rl_estimator.envs.rollouts import Outcome, summarize, with_states
from rl_estimator.envs.rules import Rule, compare
from rl_estimator.hooks.episodes import EpisodeSource, episodes_input
from rl_estimator.model.sessions import make_estimator
from rl_estimator.offline.choosing.settings import MOST_ROWS
from rl_estimator.offline.estimates.estimate import Rival, estimate
from rl_estimator.offline.log_files import are_episode_files, read_as_episodes, read_log
from rl_estimator.run_spec import RunSpec
from rl_estimator.storage.checkpoints import Checkpoint
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensors, tf
from rl_estimator.trainer import model_fn

_STEPS_TOGETHER = 1024  # A log may be a million episodes of one step.
_SHARE_OF_STEPS = 0.2  # Of the run's, for each side of the closing comparison.
_CLOSING_EPISODES = (10, 200)  # The fewest and the most.
_QUANTILES = (0.05, 0.5, 0.95)


def _evaluate(
    run: RunSpec, checkpoint: Checkpoint, source: EpisodeSource, steps_together: int = 1
) -> Dict[str, Any]:
    def scoring_fn(features: Tensors, mode: str) -> Any:
        return model_fn(run, features, mode)

    # The checkpoint is a private copy, so the summaries that the Estimator writes stay out of the run.
    estimator = make_estimator(scoring_fn, run.config, checkpoint.path)
    metrics = estimator.evaluate(
        lambda: episodes_input(run, source, steps_together), checkpoint_path=checkpoint.weights
    )
    tf.summary.FileWriterCache.clear()
    results = {"env_steps": checkpoint.env_steps, "updates": int(metrics.pop("global_step"))}
    metrics["loss"] = metrics.pop("loss_per_step")
    return {**results, **{name: float(value) for name, value in metrics.items()}}


def evaluate_greedy(
    run: RunSpec,
    checkpoint: Checkpoint,
    episodes: int,
    seed: int,
    recorded: Optional[List[Episode]] = None,
    on_frame: Optional[Callable[[Any], None]] = None,
    baseline: Optional[Callable[[List[int]], List[Outcome]]] = None,
) -> Dict[str, Any]:
    """`recorded` receives the episodes. `on_frame` gets the environment at each step of the first.

    `baseline` plays the same seeds. It goes first, so that a fault in it shows soon.
    """
    seeds = [randomness.derive_seed(seed, "evaluation episode", number) for number in range(episodes)]
    theirs = baseline(seeds) if baseline else []
    outcomes: List[Outcome] = []
    with run.rollouts(episodes, render=on_frame is not None) as rollouts:

        def show(env: int, number: int) -> None:
            if on_frame is not None and number == 0:
                on_frame(rollouts.envs.envs[env])

        def play(actor: Player) -> Generator[Episode, None, None]:
            for outcome in rollouts.play(actor, seeds, keep_episodes=True, on_observation=show):
                assert outcome.episode is not None
                outcomes.append(outcome if recorded is not None else outcome._replace(episode=None))
                yield outcome.episode

        results = _evaluate(run, checkpoint, play)
    if recorded is not None:
        recorded += [
            outcome.episode for outcome in sorted(outcomes, key=lambda o: o.number) if outcome.episode
        ]
    del results["action_agreement"]  # Greedy actions agree with themselves.
    results.update(summarize(outcomes))
    warn_of_missing(run.config.env.info_metrics, results)
    results.update(_spread(outcomes))
    if run.config.train.limits:
        results["limits"] = worst([sample.standing(len(sample.values)) for sample in _samples(run, outcomes)])
    if baseline:
        results.update(_compare(run, outcomes, theirs))
        results.update({f"baseline_{name}": value for name, value in _spread(theirs).items()})
    return results


def _spread(outcomes: Sequence[Outcome]) -> Dict[str, Any]:
    quantiles = np.quantile([outcome.total_reward for outcome in outcomes], _QUANTILES)
    return {"return_quantiles": quantiles.tolist(), **info_intervals([outcome.info for outcome in outcomes])}


def _samples(run: RunSpec, outcomes: Sequence[Outcome]) -> List[Sample]:
    return samples_of(limits_of(run.config), [outcome.info for outcome in outcomes], (), {})


def _compare(run: RunSpec, ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> Dict[str, Any]:
    broken = [sample.limit.key for sample in _samples(run, theirs) if sample.is_broken()]
    return {**compare(ours, theirs), **({"baseline_breaks": broken} if run.config.train.limits else {})}


def evaluate_logged(
    run: RunSpec,
    checkpoint: Checkpoint,
    paths: Sequence[Any],
    estimate_seed: Optional[int],
    baseline: Optional[Rival] = None,
) -> Dict[str, Any]:
    """With a seed, it also estimates the policy's return."""
    extras: Dict[str, Any] = {}
    returns = None
    if estimate_seed is None and are_episode_files(paths):
        episodes = read_as_episodes(paths, run.config, run.spec, run.has_own_bounds, run.time_limit)
    else:
        log = read_log(
            paths, run.config, run.spec, run.has_own_bounds, run.time_limit, keeps_others=baseline is not None
        )
        if estimate_seed is not None:
            extras, log = (
                estimate(run, checkpoint, log, estimate_seed, baseline),
                log.spread_sample(MOST_ROWS),
            )
        episodes, returns = log.each_episode(), log.stated_returns
    outcomes: List[Outcome] = []

    def replay(actor: Player) -> Generator[Episode, None, None]:
        for number, episode in enumerate(episodes):
            outcomes.append(Outcome.of(number, episode.rewards, run.config.agent.discount))
            yield with_states(actor, episode, run.recorded_actions())

    results = _evaluate(run, checkpoint, replay, steps_together=_STEPS_TOGETHER)
    if returns is not None:  # They also hold what the last row of a cut episode pays.
        outcomes = [outcome._replace(total_reward=returns[outcome.number]) for outcome in outcomes]
    return {**results, **summarize(outcomes), **_spread(outcomes), **extras}


def play_baseline(run: RunSpec, rule: Optional[Rule], seeds: Sequence[int]) -> List[Outcome]:
    with run.played_by(rule, seeds[0]) as (rollouts, player):
        return list(rollouts.play(player, seeds))


def against_baseline(run: RunSpec, checkpoint: Checkpoint, episode_steps: float) -> Dict[str, Any]:
    """How a run ends: the policy and its baseline on episodes that nothing else plays."""
    train = run.config.train
    episodes = int(np.clip(_SHARE_OF_STEPS * train.env_steps / episode_steps, *_CLOSING_EPISODES))
    seeds = [randomness.derive_seed(run.config.seed, "closing episode", n) for n in range(episodes)]
    theirs = play_baseline(run, run.rule(), seeds)
    with run.rollouts(1) as rollouts, run.acting_session(checkpoint.weights) as session:
        ours = list(rollouts.play(run.actor(session), seeds))
    found = _compare(run, ours, theirs)
    return {"episodes": episodes, "return_mean": summarize(ours)["return_mean"], **found}
