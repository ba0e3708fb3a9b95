"""Steps as they would have been with a goal that their episode reached (Andrychowicz et al., 2017).

docs/guides/goals.md explains the rules.
"""

import logging
from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.goals import RewardFunction, Unfit
from rl_estimator.errors import UserError
from rl_estimator.replay.goal_checks import (
    GoalSteps,
    require_goal_apart,
    require_info_apart,
    require_real_rewards,
)
from rl_estimator.replay.store import Store
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.goals import ACHIEVED, DESIRED, REWARD, TERMINATED

_RELABELLED_SHARE = 0.8  # The paper's four new goals for each real one.
_MOST_STEPS_CHECKED = 5000

logger = logging.getLogger(__name__)


def give_up(config: Config, unfit: Unfit) -> None:
    if config.replay.hindsight == "true":
        raise UserError(f"replay.hindsight=true cannot hold, since {unfit}. Mend that, or leave it out.")
    logger.warning(
        "This looks like a goal task, but hindsight replay is off, since %s. Goals that random actions "
        "seldom reach may never be learned. replay.hindsight=false silences this.",
        unfit,
    )


class NewGoals(NamedTuple):
    is_relabelled: np.ndarray  # [batch]
    goals: np.ndarray  # [batch, time, ...]

    def at(self, times: slice) -> "NewGoals":
        return self._replace(goals=self.goals[:, times])

    def write_into(self, real: np.ndarray) -> None:
        """`real` may have an axis of frames after that of time."""
        goals = self.goals[self.is_relabelled]
        real[self.is_relabelled] = goals if goals.ndim == real.ndim else goals[:, :, None]


class Hindsight:
    """A step's gap is how much less it earns than it would have earned right on its goal."""

    reward_function: RewardFunction

    def __init__(self, config: Config, spec: EnvSpec, store: Store, random: np.random.Generator) -> None:
        assert spec.goals
        self.is_on: Optional[bool] = None  # Until the first steps have been checked.
        self._config = config
        self._spec = spec
        self._store = store
        self._random = random
        self._knows_endings = TERMINATED in spec.goals.forms
        self._info = [part.column for part in spec.goals.info]
        self._is_info_checked = False
        self._followed = np.zeros(store.streams, np.int64)
        self._longest_episode = 0
        self._least_gap_going_on = np.inf
        self._success_gap = -1.0  # Real steps with a gap up to this have all terminated.

    def follow(self) -> None:
        """Takes in the steps written since the last call. Call it before each round."""
        store = self._store
        slots = store.slots(*store.steps_since(self._followed))
        if self.is_on is False or not len(slots):
            return
        self._followed = store.written.copy()
        self._longest_episode = max(self._longest_episode, int(store.columns["age"][slots].max()))
        try:
            if not self._knows_endings:
                self._learn_endings(slots)
            if self.is_on is None:
                self._check()
                self.is_on = True
                logger.info("Hindsight replay is on: steps also count for the goals that they led to.")
            elif not self._is_info_checked:  # A run of release 0.2.0.
                self._check_info(is_random=False)
        except Unfit as unfit:
            if self.is_on:
                raise _stopped_by(unfit) from None
            give_up(self._config, unfit)
            self.is_on = False

    def draw(self, streams: np.ndarray, rows: np.ndarray, first_steps: np.ndarray) -> NewGoals:
        """A goal for each of an item's rows, [batch, time], which is the same throughout an episode.

        `first_steps`, [batch, 1], are the rows that the items first learn from.
        """
        store = self._store
        chances, places = self._random.random((2, len(rows)))
        ages = store.columns["age"].take(store.slots(streams, rows))
        last = self._last_rows(streams, rows, ages)
        earliest = {
            "future": np.maximum(rows - ages, first_steps) + 1,
            "episode": np.maximum(rows - ages + 1, store.oldest[streams]),
            "final": last,
        }[self._config.replay.hindsight_goals]
        earliest = np.minimum(earliest, last)
        chosen = earliest + (places[:, None] * (last - earliest + 1)).astype(np.int64)
        goals = store.columns[ACHIEVED].take(store.slots(streams, chosen), axis=0)
        return NewGoals(chances < _RELABELLED_SHARE, goals.astype(store.columns[DESIRED].dtype))

    def outcomes(self, slots: np.ndarray, goals: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The reward of the step that ends in each slot, and whether it terminates, under these goals."""
        try:
            rewards = self._ask(REWARD, slots, goals)
            terminated = self._succeeds(slots, goals, rewards)
            (ends,) = self._store.columns["terminated"][slots].nonzero()
            is_failure, extra = self._failures(slots[ends])
        except Unfit as unfit:
            raise _stopped_by(unfit) from None
        terminated[ends] |= is_failure
        rewards[ends] += extra * is_failure
        return rewards, terminated

    def state(self) -> Dict[str, Any]:
        gaps = np.array([self._least_gap_going_on, self._success_gap])
        return {
            "is_on": self.is_on,
            "followed": self._followed,
            "longest": self._longest_episode,
            "gaps": gaps,
            "is_info_checked": self._is_info_checked,
        }

    def restore(self, state: Dict[str, Any]) -> None:
        self.is_on, self._followed = state["is_on"], state["followed"]
        self._longest_episode = state["longest"]
        self._is_info_checked = state.get("is_info_checked", False)
        self._least_gap_going_on, self._success_gap = state["gaps"]

    def _last_rows(self, streams: np.ndarray, rows: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Of each row's episode, as far as it has been played. Found by halving."""
        store, ahead = self._store, np.zeros_like(rows)
        newest = store.written[streams] - 1
        for power in reversed(range(self._longest_episode.bit_length())):
            further = ahead + 2**power
            ages_there = store.columns["age"].take(store.slots(streams, rows + further))
            ahead = np.where((ages_there == ages + further) & (rows + further <= newest), further, ahead)
        return rows + ahead

    def _ask(self, name: str, slots: np.ndarray, goals: np.ndarray, on_goal: bool = False) -> np.ndarray:
        if not len(slots):
            return np.zeros(0)
        columns = self._store.columns
        achieved = goals.astype(columns[ACHIEVED].dtype) if on_goal else columns[ACHIEVED].take(slots, axis=0)
        info = {column: columns[column][slots] for column in self._info}
        return self.reward_function(name, {ACHIEVED: achieved, DESIRED: goals, **info})

    def _gaps(self, slots: np.ndarray, goals: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        return np.abs(self._ask(REWARD, slots, goals, on_goal=True) - rewards)

    def _succeeds(self, slots: np.ndarray, goals: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Whether these goals end the episode."""
        if self._knows_endings:
            return self._ask(TERMINATED, slots, goals) != 0
        if self._success_gap < 0:
            return np.zeros(len(slots), bool)
        return self._gaps(slots, goals, rewards) <= self._success_gap

    def _failures(self, slots: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """Which real steps terminated for another cause than their goal, and what else each step earned."""
        columns = self._store.columns
        goals = columns[DESIRED][slots]
        rewards = self._ask(REWARD, slots, goals)
        is_failure = columns["terminated"][slots] & ~self._succeeds(slots, goals, rewards)
        return is_failure, columns["reward"][slots] - rewards

    def _learn_endings(self, slots: np.ndarray) -> None:
        goals, terminated = self._store.columns[DESIRED][slots], self._store.columns["terminated"][slots]
        gaps = self._gaps(slots, goals, self._ask(REWARD, slots, goals))
        self._least_gap_going_on = gaps[~terminated].min(initial=self._least_gap_going_on)
        endings = np.append(gaps[terminated], self._success_gap)
        self._success_gap = endings[endings < self._least_gap_going_on].max(initial=-1.0)

    def _check(self) -> None:
        columns, (slots, before) = self._store.columns, self._checked_slots()
        goals, achieved = columns[DESIRED][slots], columns[ACHIEVED][slots]
        computed = self._ask(REWARD, slots, goals)
        # Where the goal has just moved, the step may have been paid for either.
        is_steady = (goals == columns[DESIRED][before]).reshape(len(slots), -1).all(axis=1)
        is_checked = is_steady & ~self._failures(slots)[0]
        require_real_rewards(computed[is_checked], columns["reward"][slots][is_checked])
        if (self._ask(REWARD, slots, achieved.astype(goals.dtype)) == computed).all():
            raise Unfit(f"{REWARD}() gives the same for a goal that is reached as for the real one")
        others = [field.name for field in self._spec.observations if field.name not in (ACHIEVED, DESIRED)]
        require_goal_apart({name: columns[name][slots] for name in others}, self._goal_steps())
        self._check_info(is_random=not self._config.train.warm_start_from)

    def _check_info(self, is_random: bool) -> None:
        assert self._spec.goals
        slots, _ = self._checked_slots()
        info = {part.key: self._store.columns[part.column][slots] for part in self._spec.goals.info}
        require_info_apart(info, self._goal_steps(), is_random)
        self._is_info_checked = True

    def _checked_slots(self) -> Tuple[np.ndarray, np.ndarray]:
        """Where the newest steps end, and where they begin."""
        store = self._store
        streams, rows = (x[-_MOST_STEPS_CHECKED:] for x in store.steps_since(store.oldest))
        return store.slots(streams, rows), store.slots(streams, rows - 1)

    def _goal_steps(self) -> GoalSteps:
        columns, (slots, before) = self._store.columns, self._checked_slots()
        episodes = np.cumsum(np.diff(columns["age"][slots], prepend=0) != 1)
        return GoalSteps(
            columns[ACHIEVED][before], columns[ACHIEVED][slots], columns[DESIRED][slots], episodes
        )


def _stopped_by(unfit: Unfit) -> UserError:
    return UserError(
        f"Hindsight replay stopped, since {unfit}. Mend that, or resume with replay.hindsight=false."
    )
