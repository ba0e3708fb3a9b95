"""Sorts a table's rows into episodes."""

import logging
from typing import List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.config.data_section import DataConfig
from rl_estimator.data.cells import Cells
from rl_estimator.data.columns import FILL_IN, Columns, is_within
from rl_estimator.errors import UserError

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = [
    date for m in ("%b", "%B") for date in (f"%d {m} %Y", f"%d-{m}-%Y", f"{m} %d, %Y", f"{m} %d %Y")
]
_DATES = {
    "the year first": ["%Y.%m.%d", "%Y/%m/%d", "%Y-%m-%d", "%Y-%m"],
    "the day first": ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"],
    "the month first": ["%m/%d/%Y", "%m-%d-%Y"],
}
_TIME_REMEDY = (
    "It must be a number or a date, written like the others. For other forms, set data.time_format."
)

logger = logging.getLogger(__name__)


class Episodes(NamedTuple):
    order: np.ndarray  # The table's rows, episode by episode.
    bounds: np.ndarray
    terminated: np.ndarray


def into_episodes(cells: Cells, data: DataConfig, episode: Optional[str]) -> Episodes:
    is_one_step = not (episode or data.terminated or data.truncated)
    keys = [_ids(cells, episode)] if episode else []
    readings = _times(cells, data.time, data.time_format) if data.time else []
    order, is_first = _sorted(cells, keys, readings, data.time, is_one_step)
    del keys, readings
    columns = Columns(cells, order=order)
    terminated, truncated = (
        columns.flags(name) if name else np.full(len(order), is_one_step)
        for name in (data.terminated, data.truncated)
    )
    is_first[1:] |= terminated[:-1] | truncated[:-1]
    bounds = np.append(np.flatnonzero(is_first), len(order))
    return _with_steps(Episodes(order, bounds, terminated[bounds[1:] - 1]))


def _sorted(
    cells: Cells, ids: List[np.ndarray], readings: List[np.ndarray], time: Optional[str], is_one_step: bool
) -> Tuple[np.ndarray, np.ndarray]:
    """The order, and where in it an episode begins. Files share an episode only if its times allow that."""
    count, files = cells.starts[-1], []
    if len(cells.files) > 1 and not is_one_step:
        files = [np.repeat(np.arange(len(cells.files), dtype=np.int32), np.diff(cells.starts))]
    for groups in [ids, files + ids] if readings and files else [files + ids]:
        keys = [*readings[:1], *groups[::-1]]
        order = np.lexsort(keys) if keys else np.arange(count)
        is_first = np.arange(count) == 0
        for key in groups:
            is_first[1:] |= _changes(key[order])
        if is_one_step or not readings:
            return order, is_first
        (repeats,) = np.nonzero(~(is_first[1:] | _changes(readings[0][order])))
        if not len(repeats):
            break
    else:
        earlier, later = order[repeats[0] : repeats[0] + 2]
        remedy = f"So does {cells.place(earlier)}, in the same episode. Remove one, or check data.episode."
        raise cells.fault(time or "", later, remedy)
    for other in readings[1:]:
        ordered = other[order]
        (backwards,) = np.nonzero(~is_first[1:] & (ordered[1:] < ordered[:-1]))
        if len(backwards):
            remedy = (
                "Its day or its month may come first, and the order of the rows depends on which. "
                "Say so with --set='data.time_format=\"%d/%m/%Y\"', or the like."
            )
            raise cells.fault(time or "", order[backwards[0]], remedy)
    return order, is_first


def _changes(values: np.ndarray) -> np.ndarray:
    return values[1:] != values[:-1]


def _ids(cells: Cells, name: str) -> np.ndarray:
    numbers = cells.numbers(name)
    if is_within(numbers, 1e15 - 1).all() and not (numbers % 1).any():
        return numbers
    codes, _ = cells.words(name)
    Columns(cells).require(codes >= 0, name, FILL_IN)
    return codes


def _times(cells: Cells, name: str, time_format: Optional[str]) -> List[np.ndarray]:
    """Numbers that sort as the times do: one array for each way in which all of them can be read."""
    if time_format is None:
        numbers = cells.numbers(name)
        if np.isfinite(numbers).mean() > 0.5:
            Columns(cells).require(np.isfinite(numbers), name, _TIME_REMEDY)
            return [numbers]
        del numbers
    codes, _ = cells.words(name)
    readings = [_parsed(cells, "try_strptime(word, ?)", [time_format])] if time_format else _as_dates(cells)
    is_read = [~np.isnan(np.append(reading, np.nan))[codes] for reading in readings]
    remedy = f"It does not fit data.time_format={time_format}." if time_format else _TIME_REMEDY
    Columns(cells).require(max(is_read, key=np.count_nonzero), name, remedy)
    return [reading[codes] for reading, own in zip(readings, is_read) if own.all()]


def _as_dates(cells: Cells) -> List[np.ndarray]:
    iso = _parsed(cells, r"CASE WHEN regexp_matches(word, '^\d{4}') THEN try_cast(word AS TIMESTAMPTZ) END")
    if not np.isnan(iso).any():
        return [iso]
    readings = [_parsed(cells, "DATE '1970-01-01' + try_cast(word AS TIME)")]
    readings[0][[not word[:3].count(":") for word in cells.word_list(len(iso))]] = np.nan
    for order, dates in _DATES.items():
        formats = [date + clock for date in (*dates, *_NAMED_MONTHS) for clock in _CLOCKS]
        # 01/02/03 is never read with the year first.
        start = r"^\d{4}" if order == "the year first" else r"^(\d\d?\D|\D)"
        parsed = _parsed(
            cells, f"CASE WHEN regexp_matches(word, '{start}') THEN try_strptime(word, ?) END", [formats]
        )
        readings.append(np.where(np.isnan(parsed), iso, parsed))
    return readings


def _parsed(cells: Cells, timestamp: str, parameters: Optional[list] = None) -> np.ndarray:
    """For each of the column's words."""
    sql = f"SELECT coalesce(epoch_us({timestamp})::DOUBLE, 'NaN') AS x FROM words ORDER BY code"
    return np.array(cells.database.execute(sql, parameters).fetchnumpy()["x"])


def _with_steps(episodes: Episodes) -> Episodes:
    sizes = np.diff(episodes.bounds)
    has_steps = (sizes > 1) | episodes.terminated
    if has_steps.all():
        return episodes
    if not has_steps.any():
        raise UserError(
            "Every episode is one row and is not marked as terminated, so it gives an observation and no "
            "step. If each row is a whole episode, set data.terminated, or leave out the column of episodes."
        )
    logger.warning("%s episodes of one row that did not terminate are left out.", f"{(~has_steps).sum():,}")
    order = episodes.order[np.repeat(has_steps, sizes)]
    return Episodes(order, np.append(0, sizes[has_steps].cumsum()), episodes.terminated[has_steps])
