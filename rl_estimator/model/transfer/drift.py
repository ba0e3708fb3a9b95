"""Whether an old run's statistics suit the rows of a new task. Where they do, they are left alone."""

from typing import NamedTuple, Optional

import numpy as np

from rl_estimator.model.networks.encoder import deviation_in_use, is_floored

_FAR = 3.0  # In old deviations, as a root mean square.
_NARROW = 1 / 30  # Of the old deviation. A good policy sees less variety than its whole run did.
_FLAT = 1 / 300
_MOSTLY_CLIPPED = 0.8
_NOTICEABLE = 0.5  # A shift, in old deviations.
_REWARD_FACTOR = 4.0
_NARROW_REWARDS = 1 / 20
_LONGEST_MEMORY = 100_000  # Rows. The statistics of a longer run could not follow a new task.
_HELD_MEMORY = 20  # Times the rows in hand, so that taking those in hardly moves the policy.
_FIXED_MEMORY = 1e12


class Moments(NamedTuple):
    """The statistics of one input, flattened."""

    mean: np.ndarray
    variance: np.ndarray
    deviation: np.ndarray  # What the input is divided by.
    rows: float


class Restandardised(NamedTuple):
    moments: Moments
    # The old weights want z * scale + offset, where z is standardised by the new moments.
    scale: np.ndarray
    offset: np.ndarray
    in_new_units: np.ndarray  # Elements that the old policy could not read. They reach its weights as z.


def restandardised(
    old: Moments, values: np.ndarray, clip: float, can_fold: bool, is_whole_log: bool, earns_the_same: bool
) -> Restandardised:
    """`values` are [N, elements]. `can_fold` says that the first layers can take a scale and an offset."""
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    standard = (values - old.mean) / old.deviation
    clipped = (np.abs(standard) > clip).mean(axis=0)
    varies = values.max(axis=0) > values.min(axis=0)
    was_constant = is_floored(old.variance, 1 / old.deviation)
    # A flag that used to be rare lies far out whenever it is set, and the old policy knows it so.
    is_flag = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    is_far = (np.sqrt(np.square(standard).mean(axis=0)) > _FAR) & ~(is_flag & varies & (clipped < 1))
    is_far |= was_constant & (clipped > 0)
    is_narrow = varies & (deviation < _NARROW * old.deviation) & ~was_constant & (not earns_the_same)
    is_unread = is_far & ((clipped > _MOSTLY_CLIPPED) | was_constant)
    is_unread |= is_narrow & (deviation < _FLAT * old.deviation)
    if not can_fold:
        is_far, is_unread = is_far & is_unread, is_unread | is_narrow
    moves = is_far | is_narrow
    takes_deviation = is_narrow | (is_far & varies & (is_unread | (deviation > old.deviation)))

    rows = min(old.rows, _LONGEST_MEMORY)
    if is_whole_log:
        rows = _FIXED_MEMORY  # No later row can show anything new.
    elif moves.any() or (np.abs(standard.mean(axis=0)) > _NOTICEABLE).any():
        rows = max(rows, _HELD_MEMORY * len(values))
    new = Moments(
        np.where(moves, mean, old.mean),
        np.where(takes_deviation, deviation**2, old.variance),
        np.where(takes_deviation, deviation_in_use(mean, deviation), old.deviation),
        rows,
    )
    scale = np.where(is_unread, 1, new.deviation / old.deviation)
    offset = np.where(is_unread, 0, (new.mean - old.mean) / old.deviation)
    # The weights on an element that never varied were never trained.
    is_silenced = moves & was_constant & can_fold
    return Restandardised(new, np.where(is_silenced, 0, scale), offset, is_unread & ~is_silenced)


def earns_the_same(rewards: np.ndarray, old_reward_per_step: Optional[float]) -> bool:
    """Whether what the old policy earned in its evaluation is a usual reward now."""
    if old_reward_per_step is None or not len(rewards):
        return False
    return bool(abs(rewards.mean() - old_reward_per_step) <= rewards.std() + 1e-6 * abs(old_reward_per_step))


def rewards_have_moved(products: np.ndarray, scale: float, rewards: np.ndarray, earn_the_same: bool) -> bool:
    """`products` and `scale` are the old RewardNormalizer's."""
    mean, mean_square = products[:2, 1] / max(products[0, 0], 1)
    size, deviation = np.sqrt(mean_square), np.sqrt(max(mean_square - mean**2, 0))
    new_size, distance = np.sqrt(np.square(rewards).mean()), np.sqrt(np.square(rewards - mean).mean())
    are_larger = new_size > _REWARD_FACTOR * size or distance > 2 * scale
    are_smaller = new_size < size / _REWARD_FACTOR or 0 < rewards.std() < _NARROW_REWARDS * deviation
    return bool(are_larger or (are_smaller and not earn_the_same))
