"""How training actions differ from greedy ones."""

import functools
from typing import Any, Dict, List, Sequence

import numpy as np

from rl_estimator import schedules
from rl_estimator.acting.actor import Actor, Decisions
from rl_estimator.acting.held import Held
from rl_estimator.arrays import Arrays
from rl_estimator.config.schema import ExplorationConfig
from rl_estimator.specs import ACTION_MASK, EnvSpec


def _states_after(actor: Actor, observations: List[Arrays], states: List[np.ndarray]) -> Sequence[np.ndarray]:
    """A core sees every observation, whoever chooses the action."""
    return actor.greedy(observations, states)[1] if actor.state_size else states


class Explorer:
    """Leaves exploring to the head: its policy's distribution, or its noisy layers."""

    def __init__(
        self, config: ExplorationConfig, spec: EnvSpec, envs: int, random: np.random.Generator
    ) -> None:
        self._config = config
        self._actions = spec.actions
        self._random = random
        self._held = Held(envs, config.hold_steps, random)
        self._held_in_warmup = Held(envs, config.warmup_hold_steps, random)

    def hold_as(self, config: ExplorationConfig) -> None:
        self._held.limit_to(config.hold_steps)
        self._held_in_warmup.limit_to(config.warmup_hold_steps)

    def begin_episode(self, actor: Actor, env: int) -> None:
        self._held.release(env)
        self._held_in_warmup.release(env)

    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: List[Arrays],
        states: List[np.ndarray],
        env_steps: int,
    ) -> Decisions:
        # One seed serves all the environments, and gives each of them noise of its own.
        return actor.sample(observations, states, self._held.take(0, self._new_seed))

    def warm_up(
        self, actor: Actor, envs: Sequence[int], observations: List[Arrays], states: List[np.ndarray]
    ) -> Decisions:
        actions = [self._held_action(self._held_in_warmup, *pair) for pair in zip(envs, observations)]
        return actions, _states_after(actor, observations, states)

    def follow_policy(
        self, actor: Actor, envs: Sequence[int], observations: List[Arrays], states: List[np.ndarray]
    ) -> Decisions:
        """The warm-up of a run that starts from another's weights."""
        actions, next_states = actor.greedy(observations, states)
        return list(np.array(actions)), next_states

    def metrics(self, env_steps: int) -> Dict[str, float]:
        return {}

    def state(self) -> Dict[str, Any]:
        held = [self._held.state(), self._held_in_warmup.state()]
        return {"random": self._random.bit_generator.state, "held": held}

    def restore(self, state: Dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        for held, saved in zip((self._held, self._held_in_warmup), state.get("held", ())):
            held.restore(saved)

    def _new_seed(self) -> int:
        return int(self._random.random() * 2**53)

    def _held_action(self, held: Held, env: int, observation: Arrays) -> Any:
        mask = observation.get(ACTION_MASK)
        if (
            mask is not None
            and held.steps_left[env]
            and not self._actions.allows(mask[None], [held.choices[env]])
        ):
            held.release(env)
        return held.take(env, lambda: self._actions.random(self._random, mask))


class EpsilonGreedy(Explorer):
    def __init__(
        self, config: ExplorationConfig, spec: EnvSpec, envs: int, random: np.random.Generator
    ) -> None:
        super().__init__(config, spec, envs, random)
        self._epsilon = functools.partial(
            schedules.linear, config.initial_epsilon, config.final_epsilon, config.decay_steps or 0
        )

    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: List[Arrays],
        states: List[np.ndarray],
        env_steps: int,
    ) -> Decisions:
        epsilon, at_random = self._epsilon(env_steps), []
        held = self._held
        chance = epsilon / (1 + (1 - epsilon) * (held.mean_steps - 1))  # Epsilon stays the share of steps.
        for index, env in enumerate(envs):
            if held.steps_left[env] or self._random.random() < chance:
                at_random.append(index)
        actions: List[Any]
        if len(at_random) == len(envs):
            actions, next_states = [None] * len(envs), _states_after(actor, observations, states)
        else:
            greedy, next_states = actor.greedy(observations, states)
            actions = greedy.tolist()
        for index in at_random:
            actions[index] = self._held_action(held, envs[index], observations[index])
        return actions, next_states

    def metrics(self, env_steps: int) -> Dict[str, float]:
        return {"epsilon": self._epsilon(env_steps)}


class GaussianNoise(Explorer):
    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: List[Arrays],
        states: List[np.ndarray],
        env_steps: int,
    ) -> Decisions:
        actions, next_states = actor.greedy(observations, states)
        scale, noisy = self._scale(env_steps), []
        # Plain floats beat NumPy on the few numbers of an action.
        for env, action in zip(envs, actions.tolist()):
            for index, noise in enumerate(self._noise(env)):
                value = action[index] + scale * noise
                action[index] = -1.0 if value < -1 else 1.0 if value > 1 else value
            noisy.append(np.array(action, np.float32))
        return noisy, next_states

    def metrics(self, env_steps: int) -> Dict[str, float]:
        return {"noise_scale": self._scale(env_steps)}

    def _noise(self, env: int) -> List[float]:
        return self._held.take(env, self._draw_noise)

    def _draw_noise(self) -> List[float]:
        return self._random.standard_normal(self._actions.agent_shape).tolist()

    def _scale(self, env_steps: int) -> float:
        start, end = self._config.noise_scale, self._config.final_noise_scale
        return (
            start if end is None else schedules.linear(start, end, self._config.decay_steps or 0, env_steps)
        )


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """x <- (1 - mean_reversion) x + N(0, 1), one process for each environment, from zero in each episode."""

    def __init__(
        self, config: ExplorationConfig, spec: EnvSpec, envs: int, random: np.random.Generator
    ) -> None:
        super().__init__(config, spec, envs, random)
        self._drift = np.zeros((envs, *spec.actions.agent_shape))

    def begin_episode(self, actor: Actor, env: int) -> None:
        super().begin_episode(actor, env)
        self._drift[env] = 0

    def state(self) -> Dict[str, Any]:
        return {**super().state(), "drift": self._drift.copy()}

    def restore(self, state: Dict[str, Any]) -> None:
        super().restore(state)
        self._drift = np.array(state["drift"])

    def _noise(self, env: int) -> List[float]:
        self._drift[env] = (1 - self._config.mean_reversion) * self._drift[env] + self._draw_noise()
        return self._drift[env].tolist()


class ParameterNoise(Explorer):
    """Each episode is played greedily by a noisy copy of the weights (Plappert et al., 2018)."""

    def begin_episode(self, actor: Actor, env: int) -> None:
        super().begin_episode(actor, env)
        actor.perturb(env, self._new_seed())

    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: List[Arrays],
        states: List[np.ndarray],
        env_steps: int,
    ) -> Decisions:
        decisions = [actor.perturbed(*arguments) for arguments in zip(envs, observations, states)]
        return [actions[0] for actions, _ in decisions], [next_states[0] for _, next_states in decisions]


EXPLORERS = {
    "epsilon_greedy": EpsilonGreedy,
    "gaussian": GaussianNoise,
    "ornstein_uhlenbeck": OrnsteinUhlenbeckNoise,
    "parameter_noise": ParameterNoise,
    "noisy_net": Explorer,
    "policy": Explorer,
}
