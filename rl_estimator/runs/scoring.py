"""Scores a checkpoint through `Estimator.evaluate`, on greedy or logged episodes, and plays a baseline."""

import inspect
import os
from pathlib import Path
from typing import Any, Callable, Dict, Generator, List, Optional, Sequence, Union

from rl_estimator.envs.batches import Episode
from rl_estimator.envs.factory import on_trial
from rl_estimator.envs.info_metrics import warn_of_missing
from rl_estimator.envs.players import Player, RandomPlayer
from rl_estimator.envs.rollouts import Outcome, summarize, with_states
from rl_estimator.errors import UserError
from rl_estimator.hooks.episodes import EpisodeSource, episodes_input
from rl_estimator.model.sessions import make_estimator
from rl_estimator.offline.estimates.estimate import MOST_ROWS, estimate
from rl_estimator.offline.log_files import read_as_episodes, read_log
from rl_estimator.policies.policy import Policy
from rl_estimator.run_spec import RunSpec
from rl_estimator.runs.baselines import PolicyRule, RulePlayer, compare
from rl_estimator.storage.checkpoints import Checkpoint
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensors, tf
from rl_estimator.system.importing import import_callable
from rl_estimator.trainer import model_fn

_STEPS_TOGETHER = 1024  # A log may be a million episodes of one step.
Rule = Callable[..., Any]
Baseline = Union[PathLike, Policy, Rule]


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
    return {**results, **compare(outcomes, theirs)} if baseline else results


def evaluate_logged(
    run: RunSpec, checkpoint: Checkpoint, paths: Sequence[Any], estimate_seed: Optional[int]
) -> Dict[str, Any]:
    """With a seed, it also estimates the policy's return."""
    extras: Dict[str, Any] = {}
    if estimate_seed is None:
        episodes = read_as_episodes(paths, run.config, run.spec, run.has_own_bounds, run.time_limit)
    else:
        log = read_log(paths, run.config, run.spec, run.has_own_bounds, run.time_limit)
        extras = estimate(run, checkpoint.weights, log, estimate_seed)
        episodes = log.spread_sample(MOST_ROWS).each_episode()
    outcomes: List[Outcome] = []

    def replay(actor: Player) -> Generator[Episode, None, None]:
        for number, episode in enumerate(episodes):
            outcomes.append(Outcome.of(number, episode.rewards, run.config.agent.discount))
            yield with_states(actor, episode)

    results = _evaluate(run, checkpoint, replay, steps_together=_STEPS_TOGETHER)
    return {**results, **summarize(outcomes), **extras}


def rule_for(baseline: Baseline, load_policy: Callable[[PathLike], Policy]) -> Optional[Rule]:
    """None stands for random actions."""
    rule: Any = baseline
    if isinstance(baseline, (str, os.PathLike)):
        if baseline == "random":
            return None
        if baseline and Path(baseline).expanduser().exists():
            rule = load_policy(baseline)
        elif ":" in str(baseline):
            rule = import_callable(str(baseline), "baseline")
    if isinstance(rule, Policy):
        return PolicyRule(rule)
    if inspect.isclass(rule):
        rule = rule()
    if not callable(rule):
        raise UserError(
            f"The baseline is {baseline!r:.80}. Give random, a rule as module:callable, or the path of a "
            "run or an export that exists."
        )
    return rule


def play_baseline(run: RunSpec, rule: Optional[Rule], seeds: Sequence[int]) -> List[Outcome]:
    if not run.has_own_bounds:  # A baseline may take actions that the log never held.
        with on_trial(run.config.env, run.env_fn) as env:
            run = run._replace(spec=env.spec)
    if rule is None:
        random = randomness.generator(seeds[0], "random baseline")
        with run.rollouts(len(seeds)) as rollouts:
            return list(rollouts.play(RandomPlayer(run.spec.actions, random), seeds))
    player = RulePlayer(rule, run.spec.actions)
    with run.rollouts(1, as_given=True) as rollouts:
        rollouts.to_env = player.to_env
        return list(rollouts.play(player, seeds))
