"""Scores a checkpoint through `Estimator.evaluate`, on greedy or logged episodes, and plays a baseline."""

import inspect
import os
from pathlib import Path
from typing import Any, Callable, Dict, Generator, List, Optional, Sequence, Union

import numpy as np

from rl_estimator.envs.adapter import AS_GIVEN
from rl_estimator.envs.batches import Episode, select
from rl_estimator.envs.factory import on_trial
from rl_estimator.envs.info_metrics import PREFIX, warn_of_missing
from rl_estimator.envs.players import Decisions, Player, RandomPlayer
from rl_estimator.envs.rollouts import Outcome, confidence_interval, summarize, with_states
from rl_estimator.errors import UserError, exit_as_error
from rl_estimator.hooks.episodes import EpisodeSource, episodes_input
from rl_estimator.model.sessions import make_estimator
from rl_estimator.offline.estimates.estimate import MOST_ROWS, estimate
from rl_estimator.offline.log_files import are_episode_files, read_as_episodes, read_log
from rl_estimator.policies.policy import Policy
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs import ACTION_MASK, Actions
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.checkpoints import Checkpoint
from rl_estimator.storage.run_folder import PathLike
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensors, tf
from rl_estimator.system.importing import import_callable
from rl_estimator.system.interrupts import Stopped, waits_for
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
    returns = None
    if estimate_seed is None and are_episode_files(paths):
        episodes = read_as_episodes(paths, run.config, run.spec, run.has_own_bounds, run.time_limit)
    else:
        log = read_log(paths, run.config, run.spec, run.has_own_bounds, run.time_limit)
        if estimate_seed is not None:
            extras, log = estimate(run, checkpoint.weights, log, estimate_seed), log.spread_sample(MOST_ROWS)
        episodes, returns = log.each_episode(), log.stated_returns
    outcomes: List[Outcome] = []

    def replay(actor: Player) -> Generator[Episode, None, None]:
        for number, episode in enumerate(episodes):
            outcomes.append(Outcome.of(number, episode.rewards, run.config.agent.discount))
            yield with_states(actor, episode)

    results = _evaluate(run, checkpoint, replay, steps_together=_STEPS_TOGETHER)
    if returns is not None:  # They also hold what the last row of a cut episode pays.
        outcomes = [outcome._replace(total_reward=returns[outcome.number]) for outcome in outcomes]
    return {**results, **summarize(outcomes), **extras}


class PolicyRule:
    """A policy as a rule, which carries its own state."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.reset()

    def reset(self) -> None:
        self._state = self._policy.initial_state()

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        action, self._state = self._policy.act(observation, self._state, action_mask)
        return action


class RulePlayer:
    """A Player for one environment, whose observations come with `AS_GIVEN`."""

    state_size, core_state_size = 1, 0  # The state is 0 until an episode's first action.

    def __init__(self, rule: Callable[..., Any], actions: Actions) -> None:
        self._rule = rule
        self._actions = actions
        self._takes_mask = ACTION_MASK in inspect.signature(rule).parameters
        self._latest: Any = None

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions:
        answer = self._ask(select(observations, 0), is_first=not states[0, 0])
        try:
            return self._converted(answer), np.ones((1, 1), np.float32)
        except UserError as error:
            raise UserError(f"The baseline's action, {answer!r:.80}, does not fit. {error}") from None

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return None

    def to_env(self, actions: np.ndarray) -> List[Any]:
        """The rule's own numbers: by way of the ±1 scale, a 3 could come back as 2.9999998."""
        return [self._latest]

    @waits_for("the baseline")
    def _ask(self, observation: Arrays, is_first: bool) -> Any:
        mask = {ACTION_MASK: observation.get(ACTION_MASK)} if self._takes_mask else {}
        try:
            if is_first and hasattr(self._rule, "reset"):
                self._rule.reset()  # type: ignore[attr-defined]
            return self._rule(observation[AS_GIVEN], **mask)
        except Stopped:
            raise
        except SystemExit as stop:
            raise exit_as_error(stop, "The baseline") from None
        except UserError as error:
            raise UserError(f"The baseline cannot act in this environment. {error}") from None

    def _converted(self, answer: Any) -> Any:
        encoded, values = [], []
        for part, value in zip(self._actions.parts, self._actions.split(answer)):
            space = part.space
            if np.isscalar(value) and space.shape == (1,):
                value = [value]
            encoded.append(space.encode([value], part.name))
            is_exact = space.dtype.startswith("float")
            values.append(np.array(value, space.dtype) if is_exact else space.value(*[encoded[-1][0]] * 2))
        self._latest = self._actions.assemble(values)
        return self._actions.join(encoded)


def compare(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> Dict[str, Any]:
    """Episodes are paired by number, so that the luck which they share cancels."""
    by_number = {outcome.number: outcome.total_reward for outcome in theirs}
    gains = [
        outcome.total_reward - by_number[outcome.number] for outcome in sorted(ours, key=lambda o: o.number)
    ]
    summary = summarize(theirs)
    shown = ("return_mean", "return_ci95", "length_mean", "success_rate", PREFIX)
    return {
        **{f"baseline_{name}": value for name, value in summary.items() if name.startswith(shown)},
        "gain_mean": float(np.mean(gains)),
        "gain_ci95": confidence_interval(gains),
    }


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
