"""A user's rule as a player, and a policy's gain over it."""

import inspect
import traceback
from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from rl_estimator.envs.adapter import AS_GIVEN
from rl_estimator.envs.info_metrics import PREFIX
from rl_estimator.envs.players import Decisions, Player, RandomPlayer
from rl_estimator.envs.rollouts import Outcome, Rollouts, confidence_interval, summarize
from rl_estimator.errors import UserError, exit_as_error
from rl_estimator.specs import ACTION_MASK, Actions
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system import randomness
from rl_estimator.system.interrupts import Stopped, waits_for

Rule = Callable[..., Any]


class RulePlayer:
    """A Player for one environment, whose observations come with `AS_GIVEN`."""

    state_size, core_state_size = 1, 0  # The state counts the episode's actions.

    def __init__(self, rule: Rule, actions: Actions) -> None:
        self._rule = rule
        self._actions = actions
        self._takes_mask = ACTION_MASK in inspect.signature(rule).parameters
        self._latest: Any = None

    def greedy(self, observations: Arrays, states: np.ndarray) -> Decisions:
        return self.decide(observations, 0, int(states[0, 0])), states + 1

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return None

    def to_env(self, actions: np.ndarray) -> List[Any]:
        """The rule's own numbers: by way of the ±1 scale, a 3 could come back as 2.9999998."""
        return [self._latest]

    def decide(self, observations: Arrays, row: int, age: int) -> np.ndarray:
        """The agent's action for that row, as a batch of one. `age` counts its episode's steps so far."""
        try:
            return self.answer(observations, row, is_first=not age)
        except UserError as error:
            raise UserError(f"At step {age + 1:,} of an episode, {error}") from None

    def answer(self, observations: Arrays, row: int, is_first: bool) -> np.ndarray:
        """As `decide`, but the caller says where an error arose."""
        mask = observations[ACTION_MASK][row] if ACTION_MASK in observations else None
        return self._converted(self._ask(observations[AS_GIVEN][row], mask, is_first), mask)

    @waits_for("the baseline")
    def _ask(self, observation: Any, mask: Optional[np.ndarray], is_first: bool) -> Any:
        try:
            if is_first and hasattr(self._rule, "reset"):
                self._rule.reset()  # type: ignore[attr-defined]
            return self._rule(observation, **({ACTION_MASK: mask} if self._takes_mask else {}))
        except Stopped:
            raise
        except SystemExit as stop:
            raise exit_as_error(stop, "the baseline") from None
        except UserError as error:
            raise UserError(f"the baseline cannot act in this environment. {error}") from None
        except Exception as error:
            calls = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
            raise UserError(
                f"the baseline raised {error!r:.200} on the observation {observation!r:.200}. "
                f"Correct the rule.\n{calls}".rstrip()
            ) from None

    def _converted(self, answer: Any, mask: Optional[np.ndarray]) -> np.ndarray:
        encoded, values = [], []
        try:
            for part, value in zip(self._actions.parts, self._actions.split(answer)):
                space = part.space
                if np.isscalar(value) and space.shape == (1,):
                    value = [value]
                encoded.append(space.encode([value], part.name))
                is_exact = space.dtype.startswith("float")
                values.append(
                    np.array(value, space.dtype) if is_exact else space.value(*[encoded[-1][0]] * 2)
                )
            action = self._actions.join(encoded)
            if mask is not None and not self._actions.allows(mask[None], action):
                raise UserError(
                    f"It is not allowed there. To see what is, a rule can take an argument {ACTION_MASK}."
                )
        except UserError as error:
            raise UserError(f"the baseline's action, {answer!r:.80}, does not fit. {error}") from None
        self._latest = self._actions.assemble(values)
        return action


def player_for(rule: Optional[Rule], rollouts: Rollouts, actions: Actions, seed: int) -> Player:
    """For a rule, the rollouts must be of one environment that was made with `as_given`."""
    if rule is None:
        return RandomPlayer(actions, randomness.generator(seed, "random baseline"))
    player = RulePlayer(rule, actions)
    rollouts.to_env = player.to_env
    return player


def compare(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> Dict[str, Any]:
    """Episodes that both have played are paired by number, so that the luck which they share cancels."""
    if not theirs:
        return {}
    by_number = {outcome.number: outcome.total_reward for outcome in theirs}
    paired = sorted((outcome for outcome in ours if outcome.number in by_number), key=lambda o: o.number)
    gains = [outcome.total_reward - by_number[outcome.number] for outcome in paired]
    summary = summarize(theirs)
    shown = ("return_mean", "return_ci95", "length_mean", "success_rate", PREFIX)
    return {
        **{f"baseline_{name}": value for name, value in summary.items() if name.startswith(shown)},
        "gain_mean": float(np.mean(gains)),
        "gain_ci95": confidence_interval(gains),
    }
