"""Steps as they would have been with a goal that their episode reached (Andrychowicz et al., 2017).

docs/guides/goals.md explains the rules.
"""

import dataclasses
import logging
import re
from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.algorithms import algorithm_named
from rl_estimator.config.schema import Config
from rl_estimator.envs.adapter import Env
from rl_estimator.envs.goals import (
    ACHIEVED,
    ACHIEVED_KEY,
    DESIRED,
    DESIRED_KEY,
    REWARD,
    TERMINATED,
    RewardFunction,
    Unfit,
)
from rl_estimator.errors import UserError
from rl_estimator.memory.store import Store
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.env_spec import EnvSpec, Goals

_RELABELLED_SHARE = 0.8  # The paper's four new goals for each real one.
_MOST_STEPS_CHECKED = 5000
_TOLERANCE = 1e-4
_MOST_NUMBERS_SEARCHED = 1024
_FEWEST_GOALS = 3  # Among fewer, a part that is constant in each episode matches by chance.
_MOST_GOAL_NUMBERS = 16  # Of a larger goal, only distances are compared.
_OTHER_GOALS = 100
_LATER_CHECKS = 10  # Of a rare flag. Other goals explain its first few steps just as well.
_OF_THE_GOAL = re.compile(
    r"(is_?)?(success|solved)|(goal_(reached|achieved))|((reached|at)_goal)", re.IGNORECASE
)

logger = logging.getLogger(__name__)


def with_hindsight(env: Env, config: Config) -> EnvSpec:
    """The spaces of a trial instance, with `goals` if a new run is to relabel them. Warm-up may object."""
    parts = getattr(env.observation_space, "spaces", None)
    has_keys = hasattr(parts, "keys") and {ACHIEVED_KEY, DESIRED_KEY} <= set(parts.keys())  # type: ignore[union-attr]
    is_offered = config.replay.hindsight == "auto" and has_keys
    if not (is_offered or config.replay.hindsight == "true"):
        return env.spec
    try:
        if not has_keys:
            raise Unfit(f"the observation is no Dict with {ACHIEVED_KEY} and {DESIRED_KEY}")
        return dataclasses.replace(env.spec, goals=_goals(env, config))
    except Unfit as unfit:
        _give_up(config, unfit)
        return env.spec


def _goals(env: Env, config: Config) -> Goals:
    if config.agent.algo and algorithm_named(config.agent.algo).sampling != "replay":
        raise Unfit(f"{config.agent.algo} has no replay to relabel")
    forms = [(f.shape, f.sizes, f.start) for f in env.spec.inputs if f.name in (ACHIEVED, DESIRED)]
    if len(forms) != 2 or forms[0] != forms[1]:
        raise Unfit(f"{ACHIEVED_KEY} and {DESIRED_KEY} are not two arrays of one space, or one is omitted")
    goals = env.examine_goals()
    if goals.info and config.replay.prefill:
        raise Unfit("compute_reward() reads info, which the files of replay.prefill do not hold")
    return goals


def _give_up(config: Config, unfit: Unfit) -> None:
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
        self._rare_info: Dict[str, Any] = {}  # By key: its usual value, and how many checks are still due.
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
            elif self._rare_info:
                self._check_rare_info(slots)
        except Unfit as unfit:
            if self.is_on:
                raise _stopped_by(unfit) from None
            _give_up(self._config, unfit)
            self.is_on = False

    def draw(self, streams: np.ndarray, rows: np.ndarray, first_steps: np.ndarray) -> NewGoals:
        """A goal for each of an item's rows, [batch, time], which is the same throughout an episode.

        `first_steps`, [batch, 1], are the rows that the items first learn from.
        """
        store = self._store
        draws, places = self._random.random((2, len(rows)))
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
        return NewGoals(draws < _RELABELLED_SHARE, goals.astype(store.columns[DESIRED].dtype))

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
            "rare_info": dict(self._rare_info),
        }

    def restore(self, state: Dict[str, Any]) -> None:
        self.is_on, self._followed = state["is_on"], state["followed"]
        self._longest_episode = state["longest"]
        self._is_info_checked = state.get("is_info_checked", False)
        self._rare_info = state.get("rare_info", {})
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
        _require_real_rewards(computed[is_checked], columns["reward"][slots][is_checked])
        if (self._ask(REWARD, slots, achieved.astype(goals.dtype)) == computed).all():
            raise Unfit(f"{REWARD}() gives the same for a goal that is reached as for the real one")
        others = [field.name for field in self._spec.observations if field.name not in (ACHIEVED, DESIRED)]
        _require_goal_apart({name: columns[name][slots] for name in others}, self._goal_steps())
        self._check_info(is_random=not self._config.train.warm_start_from)

    def _check_info(self, is_random: bool) -> None:
        info = self._info_at(self._checked_slots()[0])
        _require_info_apart(info, self._goal_steps(), is_random)
        self._is_info_checked = True
        for key, rows in info.items():
            usual = np.median(rows, axis=0)
            if (rows != usual).any(axis=1).sum() < _LATER_CHECKS:
                self._rare_info[key] = (usual, _LATER_CHECKS)

    def _check_rare_info(self, new_slots: np.ndarray) -> None:
        for key, (usual, checks) in self._rare_info.items():
            if checks and (self._info_at(new_slots)[key] != usual).any():
                rows = self._info_at(self._checked_slots()[0])[key]
                _require_info_apart({key: rows}, self._goal_steps(), is_random=False)
                self._rare_info[key] = (usual, checks - 1)

    def _info_at(self, slots: np.ndarray) -> Arrays:
        assert self._spec.goals
        return {part.key: _as_rows(self._store.columns[part.column][slots]) for part in self._spec.goals.info}

    def _checked_slots(self) -> Tuple[np.ndarray, np.ndarray]:
        """Where the newest steps end, and where they begin."""
        store = self._store
        streams, rows = (x[-_MOST_STEPS_CHECKED:] for x in store.steps_since(store.oldest))
        return store.slots(streams, rows), store.slots(streams, rows - 1)

    def _goal_steps(self) -> "_GoalSteps":
        columns, (slots, before) = self._store.columns, self._checked_slots()
        episodes = np.cumsum(np.diff(columns["age"][slots], prepend=0) != 1)
        return _GoalSteps(
            columns[ACHIEVED][before], columns[ACHIEVED][slots], columns[DESIRED][slots], episodes
        )


def _stopped_by(unfit: Unfit) -> UserError:
    return UserError(
        f"Hindsight replay stopped, since {unfit}. Mend that, or resume with replay.hindsight=false."
    )


class _GoalSteps:
    """Finds what in some steps follows from their goals, beyond what follows from the places reached."""

    def __init__(
        self, before: np.ndarray, achieved: np.ndarray, desired: np.ndarray, episodes: np.ndarray
    ) -> None:
        self._before, self.achieved, self.desired = map(_as_rows, (before, achieved, desired))
        self._episodes = episodes
        places = [self.achieved] if 4 * self.achieved.shape[1] < len(episodes) else []
        vectors, sizes, _ = np.linalg.svd(
            np.hstack([np.ones((len(episodes), 1)), *places]), full_matrices=False
        )
        self._places = vectors[:, sizes > 1e-9 * sizes[0]]

    def explain(self, values: np.ndarray, most_left: float) -> bool:
        """Whether the goals leave of some column at most that share of what any other goals leave."""
        values = _as_rows(values)
        if self._is_a_distance(values):
            return True
        shares = 1 - (values == np.median(values, axis=0)).mean(axis=0)
        rarest = shares[shares > 0].min(initial=1)
        values = self._beyond_places(values)
        left = self._unexplained(values, self.desired, rarest)
        random, points = np.random.default_rng(0), np.vstack([self.achieved, self.desired])
        is_explained = left < most_left
        for _ in range(_OTHER_GOALS):
            if not is_explained.any():
                return False
            others = points[random.integers(len(points), size=self._episodes[-1] + 1)][self._episodes]
            values, left = values[:, is_explained], left[is_explained]
            is_explained = left < most_left * self._unexplained(values, others, rarest)
        return bool(is_explained.any())

    def _is_a_distance(self, values: np.ndarray) -> bool:
        """It shows so even where the goal never moves."""
        distance = np.linalg.norm(self.desired - self.achieved, axis=1)[:, None]
        is_varied = len(np.unique(distance)) > _FEWEST_GOALS
        return is_varied and bool(
            (np.abs(values - distance) <= _TOLERANCE * distance.max()).all(axis=0).any()
        )

    def _unexplained(self, values: np.ndarray, goals: np.ndarray, rarest: float) -> np.ndarray:
        """For each column, the share of its variance that the best single measure of the goal leaves."""
        way, measures = goals - self.achieved, []
        for order in (1, 2, np.inf):
            now, before = (np.linalg.norm(x, order, axis=1) for x in (way, goals - self._before))
            measures += [now, now**2, np.log1p(now), before - now, np.sign(before - now)]
            measures.append(now <= np.quantile(now, rarest))  # A flag that is raised near the goal.
        if way.shape[1] <= _MOST_GOAL_NUMBERS:
            measures += [
                goals,
                np.abs(way),
                np.sign(way),
                way / (np.linalg.norm(way, axis=1)[:, None] + 1e-12),
            ]
            measures += [np.arctan2(way[:, 1], way[:, 0])] if way.shape[1] > 1 else []
        correlations = values.T @ self._beyond_places(np.column_stack(measures))
        return np.maximum(1 - np.square(correlations).max(axis=1), 1e-9)

    def _beyond_places(self, columns: np.ndarray) -> np.ndarray:
        """What the places leave of each column, at length 1, or zeros if that is only rounding."""
        rest = columns - self._places @ (self._places.T @ columns)
        lengths = np.linalg.norm(rest, axis=0)
        return rest / np.where(lengths > 1e-5 * np.linalg.norm(columns, axis=0), lengths, np.inf)


def _as_rows(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(array.reshape(len(array), -1).astype(np.float64))


def _require_real_rewards(computed: np.ndarray, real: np.ndarray) -> None:
    allowed = _TOLERANCE * (np.abs(real) + np.abs(real).sum() / max(len(real), 1))
    (wrong,) = (np.abs(computed - real) > allowed).nonzero()
    if len(wrong):
        raise Unfit(
            f"{REWARD}() does not give what step() paid, in {len(wrong):,} of {len(real):,} steps: "
            f"{computed[wrong[0]]:g} for {real[wrong[0]]:g}, for one (does a wrapper change the rewards, or "
            "does the method read the environment's present state?)"
        )


def _require_info_apart(info: Arrays, steps: _GoalSteps, is_random: bool) -> None:
    """What the reward reads in `info` keeps the old goal. A policy's steps lean to the goal in any case."""
    for key, values in info.items():
        if _OF_THE_GOAL.fullmatch(key) or steps.explain(values, 0.8 if is_random else 0.1):
            raise Unfit(
                f"{REWARD}() reads info[{key!r}], which follows from the real goal and would not change with "
                "it (compute it from the method's two goals)"
            )


def _require_goal_apart(others: Arrays, steps: _GoalSteps) -> None:
    """No other part may repeat the goal or the way to it, since that part would keep the old goal."""
    achieved, desired = steps.achieved, steps.desired
    if desired.shape[1] > _MOST_NUMBERS_SEARCHED or len(np.unique(desired, axis=0)) < _FEWEST_GOALS:
        return
    is_telling = np.ptp(desired, axis=0) > 0
    is_telling &= (desired != achieved).any(axis=0)
    signs = np.hstack([x[:, is_telling] for x in (desired, desired - achieved, achieved - desired)])
    for name, part in others.items():
        part = part.reshape(len(part), -1)
        if part.shape[1] > _MOST_NUMBERS_SEARCHED:
            continue
        gaps = (np.abs(part - sign[:, None]).max(axis=0) / np.abs(sign).max() for sign in signs.T)
        if any((gap <= _TOLERANCE).any() for gap in gaps) or steps.explain(part, 0.01):
            raise Unfit(f"{name} repeats {DESIRED_KEY} or the way to it, and would keep the old goal")
