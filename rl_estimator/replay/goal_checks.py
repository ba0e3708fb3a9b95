"""What warm-up's steps must show before their goals may be changed."""

import re

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.envs.goals import Unfit
from rl_estimator.specs.goals import DESIRED_KEY, REWARD

_TOLERANCE = 1e-4
_MOST_NUMBERS_SEARCHED = 1024
_FEWEST_GOALS = 3  # Among fewer, a part that is constant in each episode matches by chance.
_MOST_GOAL_NUMBERS = 16  # Of a larger goal, only distances are compared.
_OTHER_GOALS = 100
_OF_THE_GOAL = re.compile(
    r"(is_?)?(success|solved)|(goal_(reached|achieved))|((reached|at)_goal)", re.IGNORECASE
)


class GoalSteps:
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


def require_real_rewards(computed: np.ndarray, real: np.ndarray) -> None:
    allowed = _TOLERANCE * (np.abs(real) + np.abs(real).sum() / max(len(real), 1))
    (wrong,) = (np.abs(computed - real) > allowed).nonzero()
    if len(wrong):
        raise Unfit(
            f"{REWARD}() does not give what step() paid, in {len(wrong):,} of {len(real):,} steps: "
            f"{computed[wrong[0]]:g} for {real[wrong[0]]:g}, for one (does a wrapper change the rewards, or "
            "does the method read the environment's present state?)"
        )


def require_info_apart(info: Arrays, steps: GoalSteps, is_random: bool) -> None:
    """What the reward reads in `info` keeps the old goal. A policy's steps lean to the goal in any case."""
    for key, values in info.items():
        if _OF_THE_GOAL.fullmatch(key) or steps.explain(values, 0.8 if is_random else 0.1):
            raise Unfit(
                f"{REWARD}() reads info[{key!r}], which follows from the real goal and would not change with "
                "it (compute it from the method's two goals)"
            )


def require_goal_apart(others: Arrays, steps: GoalSteps) -> None:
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
