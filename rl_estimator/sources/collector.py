"""Steps the training environments, and gives back rows for the store."""

import dataclasses
import functools
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple, Union

import numpy as np
from typing_extensions import Protocol

from rl_estimator.config.schema import Config
from rl_estimator.envs.batches import concatenate, replaced, select, with_rows
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.info_metrics import EpisodeInfo
from rl_estimator.envs.limits import limits_of
from rl_estimator.envs.players import Actor
from rl_estimator.envs.rules import Rule
from rl_estimator.envs.simulators import Simulators
from rl_estimator.errors import UserError
from rl_estimator.memory.store import COSTS, row_fields
from rl_estimator.run_spec import RunSpec
from rl_estimator.sources.exploration import EXPLORERS
from rl_estimator.sources.guide import Guide
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.recorded import RecordedActions
from rl_estimator.system import randomness


class Request(NamedTuple):
    env_steps: int  # How many the run has so far.
    until: int  # Stop at this count or just past it, since environments step together...
    limit: int  # ...but never go past this one.
    random_until: int  # Warm-up lasts until this count.
    finish_episodes: bool  # Step only the environments that are inside an episode, until none is.
    interrupted: Callable[[], bool]


class Collected(NamedTuple):
    env_steps: int  # How many were taken.
    rows: List[Tuple[int, Arrays]]  # By stream, oldest first.
    episodes: List[Tuple[float, int, EpisodeInfo]]  # The return, length and metrics of each that ended.
    seconds_acting: float
    seconds_environment: float


class Collector(Protocol):
    """What training needs from a source of experience, local or remote."""

    @property
    def inside_episode(self) -> bool: ...

    @property
    def inside_step(self) -> bool:
        """True if the run's total was reached when only some environments had taken their step."""

    def reconfigure(self, config: Config) -> None:
        """Takes what warm-up has chosen: how long random actions are held, and the history."""

    def hand_over(self, actor: Actor, states: Optional[np.ndarray]) -> None:
        """The run's network acts from now on. If another has played so far, `states` are its own."""

    def collect(self, actor: Actor, request: Request) -> Collected: ...

    def metrics(self, env_steps: int) -> Dict[str, float]: ...

    def state(self) -> Dict[str, Any]: ...

    def restore(self, state: Dict[str, Any], rebuild: bool) -> Optional[str]:
        """Takes up a saved state. Returns why the resume is not exact, if it is not."""

    def close(self) -> None: ...


class _Playing:
    """An episode in progress."""

    def __init__(self) -> None:
        self.age = 0
        self.total_reward = 0.0
        self.actions: List[Any] = []


class LocalCollector:
    """Each episode has a seed of its own, so that it can be rebuilt from that and its actions."""

    def __init__(self, config: Config, spec: EnvSpec, envs: EnvGroup, rule: Optional[Rule] = None) -> None:
        """A `rule` plays warm-up, and gives its action for every row."""
        self._config = config
        self._spec = spec
        self._envs = envs
        self._guide = Guide(envs, rule, spec.actions) if rule else None
        self._stepped = self._guide or envs
        self._recorded = RecordedActions(spec.actions)
        self._limits = limits_of(config)
        self._fields = row_fields(dataclasses.replace(spec, has_baseline=True), len(self._limits))
        self._no_action = np.zeros(spec.actions.agent_shape, spec.actions.agent_dtype).tolist()
        random = randomness.generator(config.seed, "exploration")
        self._explorer = EXPLORERS[config.exploration.kind](config, spec, envs.count, random)
        self._begun = [0] * envs.count
        self._playing: Dict[int, _Playing] = {}
        # Environment, action and next state. A longer run takes these steps just as if it had never stopped.
        self._waiting: List[Tuple[int, Any, np.ndarray]] = []
        # A row for each environment, which means something only while it plays.
        self._observations: Arrays = {}
        self._states = np.zeros((envs.count, 0), np.float32)
        # Rows for the store: batches of observations and states, and the rest of each row.
        self._batches: List[Tuple[Arrays, np.ndarray]] = []
        self._rest: List[Tuple[int, Any, float, int, bool]] = []
        self._costs: List[List[float]] = []

    @property
    def inside_episode(self) -> bool:
        return any(episode.age for episode in self._playing.values())

    @property
    def inside_step(self) -> bool:
        return bool(self._waiting)

    def reconfigure(self, config: Config) -> None:
        self._config = self._config.model_copy(update={"network": config.network})  # The seed is its own.
        self._explorer.hold_as(config.exploration)

    def hand_over(self, actor: Actor, states: Optional[np.ndarray]) -> None:
        if states is not None:
            self._states = states
            self._explorer.hand_over(actor)

    def collect(self, actor: Actor, request: Request) -> Collected:
        count, everyone = self._envs.count, list(range(self._envs.count))
        if self._states.shape[1] != actor.state_size:
            self._states = np.zeros((count, actor.state_size), np.float32)
        if self._envs.is_disturbed:
            self._recover()
        self._begin_missing(actor, request.env_steps)
        env_steps, until, limit, random_until, finish_episodes, interrupted = request
        # This loop runs for every step, so it looks things up beforehand and builds few lists.
        playing, explorer, step = self._playing, self._explorer, self._stepped.step
        batches, rest = self._batches, self._rest
        rebuild_limit, clock = self._config.checkpoint.rebuild_limit_steps, time.perf_counter
        episodes, acting, started = [], 0.0, clock()
        warm_up = explorer.follow_policy if self._config.train.warm_start_from else explorer.warm_up
        if self._guide:
            warm_up = functools.partial(explorer.follow_rule, self._config.baseline_noise)
        recorded = self._recorded if self._config.history_steps and actor.state_size else None
        while env_steps < until and not interrupted():
            if len(playing) < count:
                self._begin_missing(actor, env_steps)
                if not playing:
                    continue
            try:
                if self._waiting:
                    envs, actions, states = self._take_waiting()
                else:
                    envs, observations, states = everyone, self._observations, self._states
                    if finish_episodes or len(playing) < count:
                        envs = [env for env in sorted(playing) if playing[env].age or not finish_episodes]
                        if not envs:
                            break
                        observations, states = select(observations, envs), states[envs]
                    before = clock()
                    if env_steps < random_until:
                        actions, states = warm_up(actor, envs, observations, states)
                    else:
                        actions, states = explorer.act(actor, envs, observations, states, env_steps)
                    if recorded:  # The explorer may have put another action in the network's place.
                        states = recorded.written_into(states, actions)
                    acting += clock() - before
                room = limit - env_steps
                if len(envs) > room:
                    self._waiting = [*zip(envs, actions, states)][room:]
                    envs, actions, states = envs[:room], actions[:room], states[:room]
                stepped, observations, rewards, terminated, truncated, _, infos = step(envs, actions)
                if self._limits:
                    self._costs += [[limit.cost(info) for limit in self._limits] for info in infos]
            except UserError as error:
                raise UserError(f"Training stopped at step {env_steps + 1:,}. {error}") from None
            if len(stepped) == count:
                self._observations, self._states = observations, states
            else:
                self._cut(set(playing if self._envs.in_lockstep else envs).difference(stepped))
                if not stepped:
                    continue
                rows = [envs.index(env) for env in stepped]
                actions, states = actions[rows], states[rows]
                self._show(stepped, observations, states)
            batches.append((observations, states))
            env_steps += len(stepped)
            for env, action, reward, has_terminated in zip(stepped, actions.tolist(), rewards, terminated):
                episode = playing[env]
                episode.age = age = episode.age + 1
                episode.total_reward += reward
                if age <= rebuild_limit:
                    episode.actions.append(action)
                rest.append((env, action, reward, age, has_terminated))
            if True in terminated or True in truncated:
                for row, env in enumerate(stepped):
                    if terminated[row] or truncated[row]:
                        episodes.append((playing[env].total_reward, playing[env].age, infos[row]))
                        self._begin(actor, env, env_steps)
        self._envs.rest()
        streams = self._take_rows(actor)
        return Collected(env_steps - request.env_steps, streams, episodes, acting, clock() - started - acting)

    def metrics(self, env_steps: int) -> Dict[str, float]:
        restarts = {"restarts": self._envs.failures.tally.restarts} if self._config.env.restarts else {}
        return {**self._explorer.metrics(env_steps), **restarts}

    def state(self) -> Dict[str, Any]:
        action_type = self._spec.actions.agent_dtype
        playing = [
            {
                "observation": select(self._observations, (env, ...)),
                "state": self._states[env],
                **vars(episode),
                "env": env,
                "actions": np.array(episode.actions, action_type),
            }
            for env, episode in self._playing.items()
        ]
        waiting = [[env, np.array(action, action_type), state] for env, action, state in self._waiting]
        explorer = self._explorer.state()
        return {"begun": list(self._begun), "playing": playing, "waiting": waiting, "explorer": explorer}

    def restore(self, state: Dict[str, Any], rebuild: bool) -> Optional[str]:
        self._begun = list(state["begun"])
        self._explorer.restore(state["explorer"])
        if not rebuild:
            return "episodes in progress are not rebuilt, and were cut" if state["playing"] else None
        return self._rebuild_all(state)

    def close(self) -> None:
        self._envs.close()

    def _episode_seed(self, env: int) -> int:
        return randomness.derive_seed(self._config.seed, "training episode", env, self._begun[env])

    def _begin_missing(self, actor: Actor, env_steps: int) -> None:
        for env in range(self._envs.count):
            if env not in self._playing:
                self._begin(actor, env, env_steps)

    def _cut(self, envs: Iterable[int]) -> None:
        for env in envs:
            del self._playing[env]
        self._waiting = [entry for entry in self._waiting if entry[0] in self._playing]

    def _begin(self, actor: Actor, env: int, env_steps: int) -> None:
        """An environment that has just failed, or that waits for its vector, is left without an episode."""
        self._begun[env] += 1
        try:
            observation = self._stepped.reset(env, self._episode_seed(env))
        except UserError as error:
            raise UserError(f"Training stopped after step {env_steps:,}. {error}") from None
        if observation is None:
            self._playing.pop(env, None)
            return
        state = np.zeros((1, actor.state_size), np.float32)
        self._playing[env] = _Playing()
        self._show(slice(env, env + 1), observation, state)
        self._explorer.begin_episode(actor, env)
        self._batches.append((observation, state))
        self._rest.append((env, self._no_action, 0.0, 0, False))
        if self._limits:
            self._costs.append([0.0] * len(self._limits))

    def _show(self, envs: Union[slice, Sequence[int]], observations: Arrays, states: np.ndarray) -> None:
        """What these environments act on next."""
        count = self._envs.count
        if count == 1:
            self._observations, self._states = observations, states
            return
        if self._states.shape[1] != states.shape[1]:
            self._states = np.zeros((count, states.shape[1]), np.float32)
        self._observations = with_rows(
            self._observations or select(observations, [0] * count), envs, observations
        )
        if states.size:
            self._states = replaced(self._states, envs, states)

    def _take_waiting(self) -> Tuple[List[int], np.ndarray, np.ndarray]:
        (envs, actions, states), self._waiting = zip(*self._waiting), []
        return list(envs), np.array(actions), np.array(states)

    def _take_rows(self, actor: Actor) -> List[Tuple[int, Arrays]]:
        if not self._batches:
            return []
        (observations, states), (envs, *rest) = zip(*self._batches), zip(*self._rest)
        self._batches, self._rest = [], []
        columns = dict(zip(("action", "reward", "age", "terminated"), rest))
        columns.update(concatenate(observations))
        if self._limits:
            columns[COSTS], self._costs = self._costs, []
        rows = {name: np.asarray(column, self._fields[name].dtype) for name, column in columns.items()}
        if actor.core_state_size:
            rows["state"] = np.concatenate([batch[:, : actor.core_state_size] for batch in states])
        if self._envs.count == 1:
            return [(0, rows)]
        streams = np.array(envs)
        return [(env, select(rows, np.flatnonzero(streams == env))) for env in sorted(set(envs))]

    def _recover(self) -> None:
        """After an evaluation has used the environments, or their world."""
        state = self.state()
        self._cut(list(self._playing))
        self._envs.is_disturbed = False
        self._envs.open()
        for env in range(self._envs.count):
            self._envs.leave(env)
        if self._config.checkpoint.rebuild_episodes:
            self._rebuild_all(state)

    def _rebuild_all(self, state: Dict[str, Any]) -> Optional[str]:
        if self._envs.in_lockstep:
            return "the episodes of a vector environment cannot be rebuilt, and were cut"
        reasons = [self._rebuild(saved) for saved in state["playing"]]
        self._envs.rest()
        waiting = state.get("waiting", [])
        self._waiting = [(env, action[()], after) for env, action, after in waiting if env in self._playing]
        return next((reason for reason in reasons if reason), None)

    def _rebuild(self, saved: Dict[str, Any]) -> Optional[str]:
        env = saved["env"]
        if len(saved["actions"]) < saved["age"]:
            return "an episode in progress was longer than checkpoint.rebuild_limit_steps, and was cut"
        differs = "an episode in progress did not come out the same from its seed and actions, and was cut"
        observation, episode = self._stepped.reset(env, self._episode_seed(env)), _Playing()
        if observation is None:
            return differs
        for actions in saved["actions"][:, None]:
            if self._spec.mask and not self._spec.actions.allows(observation[ACTION_MASK], actions):
                return differs
            steps = self._stepped.step([env], actions)
            if not steps.envs or steps.terminated[0] or steps.truncated[0]:
                return differs
            observation = steps.observations
            episode.total_reward += steps.rewards[0]
        same = all(
            np.array_equal(observation[field.name][0], saved["observation"][field.name])
            for field in self._spec.inputs
        )
        if not same or episode.total_reward != saved["total_reward"]:
            return differs
        episode.age, episode.actions = saved["age"], list(saved["actions"])
        self._playing[env] = episode
        self._show(slice(env, env + 1), observation, saved["state"][None])
        return None


def local_collector(run: RunSpec, simulators: Simulators) -> LocalCollector:
    rule = run.rule() if run.config.follows_baseline else None
    return LocalCollector(run.config, run.spec, run.training_envs(simulators), rule)
