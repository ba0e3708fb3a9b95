"""Greedy episodes, and their statistics."""

from typing import Any, Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.batches import Episode, concatenate, select
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.info_metrics import EpisodeInfo, info_means
from rl_estimator.envs.players import Player
from rl_estimator.envs.traces import Trace, Tracer
from rl_estimator.specs import Actions, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.recorded import RecordedActions
from rl_estimator.system import randomness

_NEAR_BOUND = 0.95  # agent.saturation_penalty holds a stuck actor near tanh(2), which is 0.964.


class Outcome(NamedTuple):
    number: int
    total_reward: float
    length: int
    discounted_return: float
    cut: bool = False  # Stopped at the cap, not by the environment.
    success: Optional[bool] = None
    first_value: Optional[float] = None
    episode: Optional[Episode] = None
    steps_at_bounds: Optional[np.ndarray] = None  # Of continuous actions: [lower or upper, dimension].
    info: EpisodeInfo = {}
    trace: Optional[Trace] = None  # Of the first selection episode.
    action_moments: Optional[np.ndarray] = None  # Of continuous actions: [sum or sum of squares, dimension].

    @classmethod
    def of(cls, number: int, rewards: np.ndarray, discount: float, **rest: Any) -> "Outcome":
        discounted = float((rewards * discount ** np.arange(len(rewards))).sum())
        return cls(number, float(rewards.sum()), len(rewards), discounted, **rest)


class Rollouts:
    """An episode for each seed. Environment i takes seeds i, i + n, ..., so short ones get no favour."""

    def __init__(self, envs: EnvGroup, spec: EnvSpec, cap: int, discount: float, count: int) -> None:
        self.envs = envs
        self._count = min(count, envs.count)
        self._spec = spec
        self._cap = cap
        self.discount = discount
        self.to_env: Callable[[np.ndarray], Any] = np.asarray  # For environments that take actions as given.

    def play(
        self,
        actor: Player,
        seeds: Sequence[int],
        keep_episodes: bool = False,
        interrupted: Callable[[], bool] = bool,
        on_observation: Optional[Callable[[int, int], None]] = None,
        traces_first: bool = False,
    ) -> Iterator[Outcome]:
        """Yields episodes as they end. `on_observation` gets the environment's and the episode's number."""
        due = {env: env for env in range(min(self._count, len(seeds)))}
        playing: Dict[int, _Rollout] = {}
        observations: Arrays = {}  # This and `states` have a row for each of `playing`, in its order.
        states = np.zeros((0, actor.state_size), np.float32)
        while (due or playing) and not interrupted():
            if due and not (self.envs.in_lockstep and playing):  # A vector's episodes begin together.
                for env, first in self._started(due, seeds):
                    observations = concatenate([observations, first]) if playing else first
                    states = np.concatenate([states, np.zeros((1, actor.state_size), np.float32)])
                    playing[env] = _Rollout(actor, due.pop(env), first, keep_episodes)
                    if traces_first and playing[env].number == 0:
                        playing[env].tracer = Tracer(self._spec, first)
                    if on_observation:
                        on_observation(env, playing[env].number)
                continue
            envs = list(playing)
            actions, states = actor.greedy(observations, states)
            steps = self.envs.step(envs, self.to_env(actions))
            if len(steps.envs) < len(envs):  # A simulator failed. A part of an episode is never scored.
                due.update({env: playing.pop(env).number for env in envs if env not in steps.envs})
                rows = [envs.index(env) for env in steps.envs]
                actions, states = actions[rows], states[rows]
            observations = steps.observations
            rows_of_steps = zip(range(len(envs)), steps.envs, actions, *steps[2:])
            for row, env, action, reward, terminated, truncated, success, info in rows_of_steps:
                rollout = playing[env]
                rollout.actions.append(action)
                rollout.rewards.append(reward)
                if success is not None:
                    rollout.success = success
                if rollout.tracer:
                    rollout.tracer.see(observations, row)
                if keep_episodes:
                    rollout.keep(select(observations, [row]), states[row])
                if on_observation:
                    on_observation(env, rollout.number)
                if terminated or truncated or len(rollout.rewards) >= self._cap:
                    is_cut = not (terminated or truncated)
                    outcome = rollout.outcome(terminated, is_cut, self.discount, self._spec.actions)
                    yield outcome._replace(info=info)
                    del playing[env]
                    if rollout.number + self._count < len(seeds):
                        due[env] = rollout.number + self._count
            if len(playing) < len(steps.envs):
                rows = [steps.envs.index(env) for env in playing]
                observations, states = select(observations, rows), states[rows]

    def _started(self, due: Dict[int, int], seeds: Sequence[int]) -> Iterator[Tuple[int, Arrays]]:
        for env in range(self.envs.count):
            self.envs.leave(env)
        for env, number in sorted(due.items()):
            observation = self.envs.reset(env, seeds[number])
            if observation is not None:
                yield env, observation

    def play_for_selection(
        self,
        actor: Player,
        config: Config,
        keep_episodes: bool = False,
        interrupted: Callable[[], bool] = bool,
    ) -> Iterator[Outcome]:
        """The fixed episodes by which a run's checkpoints are compared."""
        played = steps = 0
        # A few short episodes would choose a lucky checkpoint over a good one.
        while steps < max(1, config.eval.min_steps or 0) and not interrupted():
            seeds = selection_seeds(config.seed, range(played, played + config.eval.episodes))
            for outcome in self.play(actor, seeds, keep_episodes, interrupted, traces_first=not played):
                steps += outcome.length
                yield outcome._replace(number=played + outcome.number)
            played += len(seeds)


def selection_seeds(run_seed: int, numbers: Iterable[int]) -> List[int]:
    return [randomness.derive_seed(run_seed, "selection episode", number) for number in numbers]


class _Rollout:
    def __init__(self, actor: Player, number: int, first: Arrays, keep: bool) -> None:
        self.number = number
        self.rewards: List[float] = []
        self.tracer: Optional[Tracer] = None
        self.success: Optional[bool] = None
        values = actor.value(first, np.zeros((1, actor.state_size), np.float32))
        self._first_value = None if values is None else float(values[0])
        self._core_size = actor.core_state_size
        self._keep = keep
        self.actions: List[Any] = []
        self._observations = [first]
        self._states = [np.zeros(self._core_size, np.float32)]

    def keep(self, observation: Arrays, state: np.ndarray) -> None:
        self._observations.append(observation)
        self._states.append(state[: self._core_size].copy())

    def outcome(self, terminated: bool, cut: bool, discount: float, space: Actions) -> Outcome:
        rewards = np.array(self.rewards)
        episode, actions = None, np.array(self.actions)
        at_bounds = [
            (side * space.continuous(actions) >= _NEAR_BOUND).sum(axis=0)
            for side in (-1, 1)
            if space.dimensions
        ]
        if self._keep:
            observations = concatenate(self._observations)
            episode = Episode(observations, actions, rewards, terminated, np.array(self._states))
        return Outcome.of(
            self.number,
            rewards,
            discount,
            cut=cut,
            success=self.success,
            first_value=self._first_value,
            episode=episode,
            trace=self.tracer.trace(self.actions, self.rewards) if self.tracer else None,
            steps_at_bounds=np.array(at_bounds) if at_bounds else None,
            action_moments=np.array([(space.continuous(actions).astype(float) ** n).sum(0) for n in (1, 2)]),
        )


def with_states(actor: Player, episode: Episode, recorded: Optional[RecordedActions]) -> Episode:
    """A logged episode, with the states that this actor's core passes through on it."""
    if not actor.core_state_size:
        return episode
    states = [np.zeros((1, actor.state_size), np.float32)]
    for step in range(len(episode.rewards)):
        after = actor.greedy(select(episode.observations, slice(step, step + 1)), states[-1])[1]
        states.append(recorded.written_into(after, episode.actions[step : step + 1]) if recorded else after)
    return episode._replace(states=np.array([state[0, : actor.core_state_size] for state in states]))


def confidence_interval(values: Sequence[float]) -> List[float]:
    """95%, for the mean, from Student's t. One value gives an interval of no width."""
    mean, freedom = float(np.mean(values)), len(values) - 1
    if not freedom:
        return [mean, mean]
    from scipy.special import stdtrit  # Here, to spare start-up.

    half = float(stdtrit(freedom, 0.975)) * float(np.std(values, ddof=1)) / len(values) ** 0.5
    return [mean - half, mean + half]


def summarize(outcomes: Sequence[Outcome]) -> Dict[str, Any]:
    outcomes = sorted(outcomes, key=lambda outcome: outcome.number)
    returns = [outcome.total_reward for outcome in outcomes]
    summary = {
        "episodes": len(outcomes),
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "return_ci95": confidence_interval(returns),
        "length_mean": float(np.mean([outcome.length for outcome in outcomes])),
        "episodes_cut": sum(outcome.cut for outcome in outcomes),
        "discounted_return": float(np.mean([outcome.discounted_return for outcome in outcomes])),
    }
    if outcomes[0].first_value is not None:
        summary["predicted_value"] = float(np.mean([outcome.first_value for outcome in outcomes]))
    if outcomes[0].steps_at_bounds is not None:
        at_one_bound = np.sum([outcome.steps_at_bounds for outcome in outcomes], axis=0).max(axis=0)
        summary["action_saturation"] = float(at_one_bound.mean()) / sum(o.length for o in outcomes)
    if any(outcome.success is not None for outcome in outcomes):
        summary["success_rate"] = float(np.mean([bool(outcome.success) for outcome in outcomes]))
    return {**summary, **info_means([outcome.info for outcome in outcomes])}
