"""Sorts a table's rows into episodes, and says how each ends."""

import logging
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.offline.cells import MISSING, Cells
from rl_estimator.offline.columns import FILL_IN, Columns, is_within
from rl_estimator.offline.log import rows_that_are_steps
from rl_estimator.offline.questions import ask, doubt_about_last_rewards
from rl_estimator.offline.times import HALF_A_DAY, Times, read_times
from rl_estimator.specs.labels import plain

# The names of columns that look as if a setting should have named them.
_USUAL_NAMES = {
    "episode": r"(episode|ep|eps|trajectory|traj|rollout)(id|no|nr|num|number|index|idx)?",
    "time": r"t|time|timestamp|datetime|date|day|step|timestep",
    "terminated": r"(is)?(terminated|terminals?|terminations?|dones?)",
    "truncated": r"(is)?(truncated|truncations?|timeouts?)",
}

logger = logging.getLogger(__name__)


class Episodes(NamedTuple):
    order: np.ndarray  # The table's rows, episode by episode.
    bounds: np.ndarray
    terminated: np.ndarray
    rewards: np.ndarray  # For each row of `order`, and 0 where it is no step.
    stated_returns: Optional[np.ndarray]  # As a Log has them.


def overlooked_columns(cells: Cells, named: Sequence[str]) -> Dict[str, str]:
    """By setting that is unset: a column that is not used, and has a name that is usual for it."""
    used = set(map(plain, named))
    unused = [name for name in cells.files[0].names if plain(name) not in used and cells.can_load(name)]
    return {
        key: name
        for key, usual in _USUAL_NAMES.items()
        for name in reversed(unused)
        if not getattr(cells.data, key) and re.fullmatch(usual, re.sub(r"[\W_]", "", plain(name)))
    }


def ask_about_missing_ids(cells: Cells, named: Sequence[str], overlooked: Optional[str]) -> None:
    """For a table in which no column is known to name the episodes."""
    data, used = cells.data, set(map(plain, named))
    unused = [name for name in cells.files[0].names if name.strip() and plain(name) not in used]
    if overlooked:
        message = (
            f"The column {overlooked} of {cells.files[0].path} is not used. If it names the episodes, "
            "give it as data.episode. If it does not, set data.guess=true."
        )
        ask(data, UserError(message))
    elif data.time and unused and not (data.terminated or data.truncated):
        message = (
            "data.time orders the rows of an episode, but no column names the episodes. Set data.episode to "
            f"one of {', '.join(unused):.300}. If each row is a whole episode, leave out data.time."
        )
        ask(data, UserError(message))


def in_order(cells: Cells, episode: Optional[str]) -> Tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows, episode by episode; and for each, whether it is a first, terminated or truncated."""
    data = cells.data
    is_one_step = not (episode or data.terminated or data.truncated)
    ids = [_ids(cells, episode)] if episode else []
    times = read_times(cells, data.time) if data.time else Times([])
    order, is_first = _sorted(cells, ids, times, is_one_step)
    del ids, times
    terminated, truncated = (
        Columns(cells, order).flags(name) if name else np.full(len(order), is_one_step)
        for name in (data.terminated, data.truncated)
    )
    is_first[1:] |= terminated[:-1] | truncated[:-1]
    return order, is_first, terminated, truncated


def into_episodes(cells: Cells, episode: Optional[str], overlooked: Dict[str, str]) -> Episodes:
    data = cells.data
    is_one_step = not (episode or data.terminated or data.truncated)
    order, is_first, terminated, truncated = in_order(cells, episode)
    columns = Columns(cells, order)
    is_last = np.append(is_first[1:], True)
    is_unmarked = is_last & ~terminated & ~truncated
    if data.last_row == "terminated":
        terminated |= is_unmarked
    if "time" in overlooked and not is_one_step:
        _ask_about_order(columns, overlooked["time"], is_first)
    if data.last_row == "auto":
        _ask_about_marks(columns, overlooked, is_last, is_unmarked, is_one_step)
    bounds = np.append(np.flatnonzero(is_first), len(order))
    terminated = terminated[is_last]
    is_step = rows_that_are_steps(bounds, terminated)
    is_paid = is_step if is_step.all() else is_step | columns.ordered(cells.has_amount(data.reward))
    rewards = columns.numbers(data.reward, is_paid, "A reward must be a finite number, with no unit.")
    rewards[~is_paid] = 0
    doubt = data.last_row == "auto" and doubt_about_last_rewards(rewards, is_step, is_unmarked, is_first)
    if doubt:
        is_example, question = doubt
        ask(data, cells.fault(data.reward, columns.first_row(is_example), question))
    stated_returns = None if terminated.all() else np.add.reduceat(rewards, bounds[:-1])
    rewards[~is_step] = 0
    return _with_steps(Episodes(order, bounds, terminated, rewards.astype(np.float32) + 0, stated_returns))


def _ids(cells: Cells, name: str) -> np.ndarray:
    numbers = cells.numbers(name)
    is_whole = is_within(numbers, 1e15 - 1).all() and not (numbers % 1).any()
    if is_whole and cells.is_plainly_numeric(name):
        return numbers
    codes, count = cells.codes(name, as_ids=True)
    if is_whole and len(np.unique(numbers)) == count:
        return numbers
    markers = "SELECT code, lower(text) FROM texts WHERE list_contains(?, lower(text))"
    found = cells.database.execute(markers, [[*MISSING, "none"]]).fetchall()
    is_missing = (codes < 0) | np.isin(codes, [code for code, _ in found])
    if np.isnan(numbers[~is_missing]).any():  # Among names, NA may be one.
        is_missing &= ~np.isin(codes, [code for code, text in found if text == "na"])
    Columns(cells).require(~is_missing, name, FILL_IN)
    return codes


def _sorted(
    cells: Cells, ids: List[np.ndarray], times: Times, is_one_step: bool
) -> Tuple[np.ndarray, np.ndarray]:
    """The order, and where in it an episode begins."""
    time, readings = cells.data.time or "", times.readings
    order, is_first = _grouped(cells, ids, readings[:1])
    if is_one_step:
        return order, is_first
    if len(cells.starts) > 2 and not _goes_on_across_files(order, is_first, readings):
        files = np.repeat(np.arange(len(cells.files), dtype=np.int32), np.diff(cells.starts))
        shared = np.count_nonzero(~is_first[1:] & _changes(files[order]))
        if ids and shared:
            message = "Some episodes' ids are in several files, and each file is taken to have its own."
            if readings:
                logger.warning("%s That is because their times repeat.", message)
            elif cells.data.last_row == "terminated":
                remedy = "To join them, set data.time. If that is right, set data.guess=true."
                ask(cells.data, UserError(f"{message} {remedy}"))
            else:
                logger.warning("%s To join them, set data.time.", message)
        order, is_first = _grouped(cells, [files, *ids], readings[:1])
    if not readings:
        return order, is_first
    steps = np.diff(readings[0][order])
    (repeats,) = np.nonzero(~is_first[1:] & (steps == 0))
    if len(repeats):
        earlier, later = order[repeats[0] : repeats[0] + 2]
        remedy = f"So does {cells.place(earlier)}, in the same episode. Remove one, or check data.episode."
        raise cells.fault(time, later, remedy)
    doubts = [
        (
            np.diff(other[order]) < 0,
            "Its day, its month or its year may come first, and the order of the rows depends on which. "
            "Say so with --set='data.time_format=\"%d/%m/%Y\"', or the like. %y is a year of two digits.",
        )
        for other in readings[1:]
    ]
    if times.is_clock:
        remedy = (
            "Its episode may run past midnight. Add the dates, or confirm that it does not with "
            "--set='data.time_format=\"%H:%M:%S\"', or the like."
        )
        doubts.append((steps > HALF_A_DAY, remedy))
    for is_doubtful, remedy in doubts:
        for index in np.flatnonzero(is_doubtful & ~is_first[1:])[:1]:
            ask(cells.data, cells.fault(time, order[index], remedy))
    return order, is_first


def _grouped(cells: Cells, groups: List[np.ndarray], time: List[np.ndarray]) -> Tuple[np.ndarray, np.ndarray]:
    count, keys = cells.starts[-1], [*time, *groups[::-1]]
    order = np.lexsort(keys) if keys else np.arange(count)
    is_first = np.arange(count) == 0
    for key in groups:
        is_first[1:] |= _changes(key[order])
    return order, is_first


def _goes_on_across_files(order: np.ndarray, is_first: np.ndarray, readings: List[np.ndarray]) -> bool:
    """If no time repeats. Without times, if each id's rows are together, as in one table that was split."""
    if readings:
        return bool((is_first[1:] | _changes(readings[0][order])).all())
    return bool(is_first[1:].any() and (is_first[1:] | (np.diff(order) == 1)).all())


def _changes(values: np.ndarray) -> np.ndarray:
    return values[1:] != values[:-1]


def _ask_about_order(columns: Columns, name: str, is_first: np.ndarray) -> None:
    try:
        readings = [columns.ordered(reading) for reading in read_times(columns.cells, name).readings]
    except UserError:  # It holds no times.
        return
    backwards = [np.append(False, np.diff(reading) < 0) & ~is_first for reading in readings]
    if not all(own.any() for own in backwards):
        return
    episodes = is_first.cumsum()
    by_time = np.lexsort([readings[0], episodes])
    if (is_first[1:] | _changes(readings[0][by_time])).all():  # A day of the week would repeat.
        remedy = (
            "That is before the row above it in its episode. If the column orders the rows, give it as "
            "data.time. If the file's own order is right, set data.guess=true."
        )
        ask(columns.cells.data, columns.cells.fault(name, columns.first_row(backwards[0]), remedy))


def _ask_about_marks(
    columns: Columns,
    overlooked: Dict[str, str],
    is_last: np.ndarray,
    is_unmarked: np.ndarray,
    is_one_step: bool,
) -> None:
    """About a column such as `done`, if naming it would change where or how an episode ends."""
    for key in (key for key in ("terminated", "truncated") if key in overlooked):
        try:
            marks = columns.flags(overlooked[key])
        except UserError:  # It holds no marks.
            continue
        differs = ~marks if is_one_step else marks & (~is_last | (is_unmarked & (key == "terminated")))
        if marks.any() and differs.any():
            remedy = (
                f"The column is not used. If it marks where episodes end, give it as data.{key}. "
                "If it does not, set data.last_row to terminated or to cut."
            )
            ask(columns.cells.data, columns.cells.fault(overlooked[key], columns.first_row(differs), remedy))


def _with_steps(episodes: Episodes) -> Episodes:
    sizes = np.diff(episodes.bounds)
    has_steps = (sizes > 1) | episodes.terminated
    if has_steps.all():
        return episodes
    if not has_steps.any():
        raise UserError(
            "Every episode is one row and is not marked as terminated, so it gives an observation and no "
            "step. If each row is a whole episode, set data.last_row=terminated."
        )
    logger.warning("%s episodes of one row that did not terminate are left out.", f"{(~has_steps).sum():,}")
    is_kept = np.repeat(has_steps, sizes)
    return episodes._replace(
        order=episodes.order[is_kept],
        bounds=np.append(0, sizes[has_steps].cumsum()),
        terminated=episodes.terminated[has_steps],
        rewards=episodes.rewards[is_kept],
    )
