"""How training actions differ from greedy ones."""

import functools
import math
from typing import Any, Callable, Dict, List, Sequence

import numpy as np

from rl_estimator.config import schedules
from rl_estimator.config.schema import Config, ExplorationConfig
from rl_estimator.envs.batches import select
from rl_estimator.envs.players import Actor, Decisions
from rl_estimator.memory.store import BASELINE_ACTION
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.arrays import Arrays

DISTURBED_SHARE = 0.2  # Of a baseline's choices, so many are replaced by random ones.
_SUMMED_TERMS = 10_000


class Held:
    """A random choice for each environment that lasts for several steps, and so leads somewhere.

    It lasts at least k steps with probability 1 / sqrt(k), up to `longest`. The idea is that of Dabney et al.
    (2021), whose tail is the lighter 1 / k.
    """

    def __init__(self, envs: int, longest: int, random: np.random.Generator) -> None:
        self._random = random
        self.steps_left = [0] * envs
        self.choices: List[Any] = [None] * envs
        self.limit_to(longest)

    def limit_to(self, longest: int) -> None:
        self._longest = longest
        summed = min(longest, _SUMMED_TERMS)
        rest = 2 * (math.sqrt(longest) - math.sqrt(summed))
        self.mean_steps = sum(steps**-0.5 for steps in range(1, summed + 1)) + rest

    def take(self, env: int, draw: Callable[[], Any]) -> Any:
        """The choice that is being held, or else a new one from `draw`."""
        if self._longest == 1:
            return draw()
        if not self.steps_left[env]:
            self.choices[env] = draw()
            self.steps_left[env] = min(int((1 - self._random.random()) ** -2), self._longest)
        self.steps_left[env] -= 1
        return self.choices[env]

    def release(self, env: int) -> None:
        self.steps_left[env] = 0

    def state(self) -> Dict[str, Any]:
        return {"steps_left": list(self.steps_left), "choices": list(self.choices)}

    def restore(self, state: Dict[str, Any]) -> None:
        self.steps_left = [min(steps, self._longest - 1) for steps in state["steps_left"]]
        self.choices = list(state["choices"])


def _states_after(actor: Actor, observations: Arrays, states: np.ndarray) -> np.ndarray:
    """A core sees every observation, whoever chooses the action."""
    return actor.greedy(observations, states)[1] if actor.state_size else states


class Explorer:
    """Leaves exploring to the head: its policy's distribution, or its noisy layers."""

    def __init__(self, config: Config, spec: EnvSpec, envs: int, random: np.random.Generator) -> None:
        self._run, self._config = config, config.exploration
        self._actions = spec.actions
        self._random = random
        self._held = Held(envs, self._config.hold_steps, random)
        self._held_in_warmup = Held(envs, self._config.warmup_hold_steps, random)

    def hand_over(self, actor: Actor) -> None:
        """The episodes in progress go on with this actor."""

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
        observations: Arrays,
        states: np.ndarray,
        env_steps: int,
    ) -> Decisions:
        # One seed serves all the environments, and gives each of them noise of its own.
        return actor.sample(observations, states, self._held.take(0, self._new_seed))

    def warm_up(
        self, actor: Actor, envs: Sequence[int], observations: Arrays, states: np.ndarray
    ) -> Decisions:
        actions = [
            self._held_action(self._held_in_warmup, env, observations, row) for row, env in enumerate(envs)
        ]
        return np.array(actions), _states_after(actor, observations, states)

    def follow_policy(
        self, actor: Actor, envs: Sequence[int], observations: Arrays, states: np.ndarray
    ) -> Decisions:
        """The warm-up of a run that starts from another's weights."""
        return actor.greedy(observations, states)

    def follow_rule(
        self, noise: List[float], actor: Actor, envs: Sequence[int], observations: Arrays, states: np.ndarray
    ) -> Decisions:
        """The warm-up of a run that learns from a baseline. Disturbing it shows what other actions earn."""
        actions, choices = observations[BASELINE_ACTION].copy(), len(self._actions.factors)
        by_row = actions.reshape(len(envs), -1)
        for row, env in enumerate(envs if choices else ()):
            if self._random.random() < DISTURBED_SHARE:
                other = self._held_action(self._held_in_warmup, env, observations, row)
                by_row[row, :choices] = np.ravel(other)[:choices]
        if noise:
            shifts = self._random.normal(0, noise, (len(envs), len(noise)))
            by_row[:, choices:] = np.clip(by_row[:, choices:] + shifts, -1, 1)
        return actions, _states_after(actor, observations, states)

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

    def _held_action(self, held: Held, env: int, observations: Arrays, row: int) -> Any:
        mask = observations[ACTION_MASK][row] if ACTION_MASK in observations else None
        if (
            mask is not None
            and held.steps_left[env]
            and not self._actions.allows(mask[None], [held.choices[env]])
        ):
            held.release(env)
        return held.take(env, lambda: self._actions.random(self._random, mask))


class EpsilonGreedy(Explorer):
    def __init__(self, config: Config, spec: EnvSpec, envs: int, random: np.random.Generator) -> None:
        super().__init__(config, spec, envs, random)
        self._epsilon = functools.partial(
            schedules.linear,
            self._config.initial_epsilon,
            self._config.final_epsilon,
            self._config.decay_steps or 0,
        )

    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: Arrays,
        states: np.ndarray,
        env_steps: int,
    ) -> Decisions:
        epsilon, at_random = self._epsilon(env_steps), []
        held = self._held
        # Epsilon stays the share of steps.
        probability = epsilon / (1 + (1 - epsilon) * (held.mean_steps - 1))
        for row, env in enumerate(envs):
            if held.steps_left[env] or self._random.random() < probability:
                at_random.append(row)
        if not at_random:
            return actor.greedy(observations, states)
        chosen: List[Any]
        if len(at_random) == len(envs):
            chosen, next_states = [None] * len(envs), _states_after(actor, observations, states)
        else:
            actions, next_states = actor.greedy(observations, states)
            chosen = actions.tolist()
        for row in at_random:
            chosen[row] = self._held_action(held, envs[row], observations, row)
        return np.array(chosen), next_states

    def metrics(self, env_steps: int) -> Dict[str, float]:
        return {"epsilon": self._epsilon(env_steps)}


class GaussianNoise(Explorer):
    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: Arrays,
        states: np.ndarray,
        env_steps: int,
    ) -> Decisions:
        actions, next_states = actor.greedy(observations, states)
        scale, noisy = self._scale(env_steps), actions.tolist()
        # Plain floats beat NumPy on the few numbers of an action.
        for env, action in zip(envs, noisy):
            for index, noise in enumerate(self._noise(env)):
                value = action[index] + scale * noise
                action[index] = -1.0 if value < -1 else 1.0 if value > 1 else value
        return np.array(noisy, np.float32), next_states

    def metrics(self, env_steps: int) -> Dict[str, float]:
        return {"noise_scale": self._scale(env_steps)}

    def _noise(self, env: int) -> List[float]:
        return self._held.take(env, self._draw_noise)

    def _draw_noise(self) -> List[float]:
        return self._random.standard_normal(self._actions.agent_shape).tolist()

    def _scale(self, env_steps: int) -> float:
        start, end = self._config.noise_scale, self._config.final_noise_scale
        scale = (
            start if end is None else schedules.linear(start, end, self._config.decay_steps or 0, env_steps)
        )
        return scale * schedules.narrowing(self._run, env_steps) if self._config.narrowing else scale


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """x <- (1 - mean_reversion) x + N(0, 1), one process for each environment, from zero in each episode."""

    def __init__(self, config: Config, spec: EnvSpec, envs: int, random: np.random.Generator) -> None:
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

    def __init__(self, config: Config, spec: EnvSpec, envs: int, random: np.random.Generator) -> None:
        super().__init__(config, spec, envs, random)
        self._seeds: Dict[int, int] = {}  # Of each environment's copy.

    def begin_episode(self, actor: Actor, env: int) -> None:
        super().begin_episode(actor, env)
        self._seeds[env] = self._new_seed()
        actor.perturb(env, self._seeds[env])

    def hand_over(self, actor: Actor) -> None:
        for env, seed in self._seeds.items():
            actor.perturb(env, seed)

    def state(self) -> Dict[str, Any]:
        return {**super().state(), "seeds": sorted(self._seeds.items())}

    def restore(self, state: Dict[str, Any]) -> None:
        super().restore(state)
        self._seeds = dict(state.get("seeds", ()))

    def act(
        self,
        actor: Actor,
        envs: Sequence[int],
        observations: Arrays,
        states: np.ndarray,
        env_steps: int,
    ) -> Decisions:
        rows = [slice(row, row + 1) for row in range(len(envs))]
        decisions = [
            actor.perturbed(env, select(observations, row), states[row]) for env, row in zip(envs, rows)
        ]
        actions, next_states = map(np.concatenate, zip(*decisions))
        return actions, next_states


EXPLORERS = {
    "epsilon_greedy": EpsilonGreedy,
    "gaussian": GaussianNoise,
    "ornstein_uhlenbeck": OrnsteinUhlenbeckNoise,
    "parameter_noise": ParameterNoise,
    "noisy_net": Explorer,
    "policy": Explorer,
}
