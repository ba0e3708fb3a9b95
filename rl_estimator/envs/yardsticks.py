"""What the verdict holds a run against: random actions, and the best of a few constant ones."""

import contextlib
import itertools
import logging
from typing import Any, Callable, Dict, Iterator, List, Sequence

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.failures import Failures, in_one_line
from rl_estimator.envs.players import ConstantPlayer, Forbidden, Player, RandomPlayer, constant_actions
from rl_estimator.envs.rollouts import Outcome, Rollouts, selection_seeds
from rl_estimator.specs import Actions
from rl_estimator.system import randomness

_FEWEST_RANDOM_EPISODES, _USUAL_RANDOM_EPISODES, _MOST_EPISODES = 5, 10, 100
_FEWEST_CONSTANT_EPISODES = 3
# What each player may spend, beyond the random episodes that every run needs.
_SHARE_OF_STEPS, _MOST_STEPS = 1 / 30, 5000

logger = logging.getLogger(__name__)


class Yardsticks:
    """`own` are the policy's selection episodes. Once `should_stop` holds, the results are incomplete."""

    def __init__(
        self,
        config: Config,
        actions: Actions,
        rollouts: Rollouts,
        own: Sequence[Outcome],
        should_stop: Callable[[], bool],
    ) -> None:
        self._config, self._actions = config, actions
        self._rollouts = rollouts
        self._should_stop = should_stop
        self._episodes = min(len(own), _MOST_EPISODES)
        self._shortest = min(outcome.length for outcome in own)
        self._steps = min(_SHARE_OF_STEPS * config.train.env_steps, _MOST_STEPS)

    def more_random_returns(self, known: int) -> List[float]:
        """`known` counts those that the run has, as from warm-up."""
        seed = self._config.seed
        player = RandomPlayer(self._actions, randomness.generator(seed, "random baseline", known))
        needed = min(max(self._config.eval.episodes, _FEWEST_RANDOM_EPISODES), _USUAL_RANDOM_EPISODES)
        seeds = selection_seeds(seed, range(known, _MOST_EPISODES))
        split = max(needed - known, 0)
        # One at a time, since they share a generator.
        play = self._rollouts.play
        outcomes = [x for seed in seeds[:split] for x in play(player, [seed], interrupted=self._should_stop)]
        if self._shortest <= self._steps:
            outcomes += self._within_steps(player, seeds[split:])
        return [outcome.total_reward for outcome in outcomes]

    def best_constant(self) -> Dict[str, Any]:
        """Each plays the first selection episodes, and the best of them plays on. Empty if none can."""
        fewest = _FEWEST_CONSTANT_EPISODES
        if self._episodes < fewest or fewest * self._shortest > self._steps:
            return {}
        seeds, entrants = selection_seeds(self._config.seed, range(self._episodes)), []
        for action in constant_actions(self._actions):
            episodes = self._within_steps(ConstantPlayer(self._actions, action), seeds)
            with self._may_fail():
                played = list(itertools.islice(episodes, fewest))
                entrants += [(action, played, episodes)] if len(played) == fewest else []
        if not entrants:
            return {}
        action, played, episodes = max(entrants, key=lambda entry: sum(o.total_reward for o in entry[1]))
        with self._may_fail():
            played += list(episodes)
            return {
                "action": self._described(action),
                "returns": [outcome.total_reward for outcome in played],
                "discounted_returns": [outcome.discounted_return for outcome in played],
            }
        return {}

    def _within_steps(self, player: Player, seeds: Sequence[int]) -> Iterator[Outcome]:
        """One at a time, so that the limit cuts a single episode."""
        steps = 0

        def count(env: int, number: int) -> None:
            nonlocal steps
            steps += 1

        def is_over() -> bool:
            return steps > self._steps or self._should_stop()

        for seed in seeds:
            yield from list(self._rollouts.play(player, [seed], interrupted=is_over, on_observation=count))

    @contextlib.contextmanager
    def _may_fail(self) -> Iterator[None]:
        """A held action can drive a simulator where training never does. That costs the run nothing."""
        envs = self._rollouts.envs
        allowance, envs.failures = envs.failures, Failures()
        try:
            yield
        except Forbidden:
            pass
        except Exception as error:
            logger.info("A constant action is left out of the verdict. %s", in_one_line(error))
            with contextlib.suppress(Exception):
                envs.close()
            envs.open()
        finally:
            envs.failures = allowance

    def _described(self, action: Any) -> str:
        texts = {
            name: np.array2string(np.asarray(value), 200, precision=4, separator=", ", threshold=8)
            for name, value in self._actions.by_part(action).items()
        }
        return ", ".join(text if len(texts) == 1 else f"{name}={text}" for name, text in texts.items())


def against_constant(constant: Dict[str, Any], own: Sequence[Outcome]) -> Dict[str, Any]:
    """For a line of metrics: how far the constant action leads the policy, on the episodes that both had."""
    pairs = list(zip(own, constant["returns"], constant["discounted_returns"])) if constant else []
    if len(pairs) < _FEWEST_CONSTANT_EPISODES:
        return {}
    leads = [total - outcome.total_reward for outcome, total, _ in pairs]
    return {
        "constant_action": constant["action"],
        "constant_episodes": len(pairs),
        "constant_lead": float(np.mean(leads)),
        "constant_lead_std": float(np.std(leads)),
        "constant_discounted_lead": float(np.mean([total - o.discounted_return for o, _, total in pairs])),
    }
