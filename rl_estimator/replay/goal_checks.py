"""What warm-up's steps must show before their goals may be changed."""

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.envs.goals import Unfit
from rl_estimator.specs.goals import DESIRED_KEY, REWARD

_TOLERANCE = 1e-4
_MOST_NUMBERS_SEARCHED = 1024
_FEWEST_GOALS = 3  # Among fewer, a part that is constant in each episode matches by chance.


def require_real_rewards(computed: np.ndarray, real: np.ndarray) -> None:
    allowed = _TOLERANCE * (np.abs(real) + np.abs(real).sum() / max(len(real), 1))
    (wrong,) = (np.abs(computed - real) > allowed).nonzero()
    if len(wrong):
        raise Unfit(
            f"{REWARD}() does not give what step() paid, in {len(wrong):,} of {len(real):,} steps: "
            f"{computed[wrong[0]]:g} for {real[wrong[0]]:g}, for one (does a wrapper change the rewards, or "
            "does the method read the environment's present state?)"
        )


def require_goal_apart(others: Arrays, achieved: np.ndarray, desired: np.ndarray) -> None:
    """No other part may repeat the goal or the way to it, since that part would keep the old goal."""
    achieved, desired = (x.reshape(len(x), -1).astype(np.float64) for x in (achieved, desired))
    if desired.shape[1] > _MOST_NUMBERS_SEARCHED or len(np.unique(desired, axis=0)) < _FEWEST_GOALS:
        return
    is_telling = np.ptp(desired, axis=0) > 0
    is_telling &= (desired != achieved).any(axis=0)
    signs = np.hstack([x[:, is_telling] for x in (desired, desired - achieved, achieved - desired)])
    for name, part in others.items():
        part = part.reshape(len(part), -1)
        if part.shape[1] > _MOST_NUMBERS_SEARCHED:
            continue
        for sign in signs.T:
            if (np.abs(part - sign[:, None]).max(axis=0) <= _TOLERANCE * np.abs(sign).max()).any():
                raise Unfit(f"{name} repeats {DESIRED_KEY} or the way to it, and would keep the old goal")
