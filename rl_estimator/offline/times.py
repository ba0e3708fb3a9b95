"""A column of times, as numbers that sort as they do.

DuckDB's own casts differ between its versions, and drop a PM or a zone that they do not know. So each text is
split into its date, its clock and its zone, and all three must be understood.
"""

import re
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.offline.cells import ROWS_A_FETCH, Cells
from rl_estimator.offline.columns import Columns, is_within

HALF_A_DAY = 12 * 3600 * 10**9  # In the units of a reading that has no dates.
_PARTS = r"^(?:(.*?)[\s,t_]+)??(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\b\.?)?\s*(.*)$"
_YEAR_FIRST = ["%Y-%m-%d", "%Y-%m", "%Y-%b-%d"]
_NAMED_MONTHS = [form for m in ("%b", "%B") for y in ("%y", "%Y") for form in (f"%d-{m}-{y}", f"{m}-%d-{y}")]
# For dates that do not begin with a year of four digits: the formats, and the texts that they may apply to.
_ORDERS = [
    (["%d-%m-%y", "%d-%m-%Y"], "true"),
    (["%m-%d-%y", "%m-%d-%Y"], r"NOT regexp_matches(date, '^\d+\.')"),
    (["%y-%m-%d"], "true"),
]
_ZONE_HOURS = {
    **{"": 0, "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2},
    **{"eest": 3, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_OFFSET = re.compile(r"(?:utc|gmt)?\s*([-+])(\d\d?)(?::?(\d\d))?(?:\s*\D+)?")
_MOST_ZONES = 1000
_UNREAD = np.iinfo(np.int64).min
_REMEDY = "It must be a number or a date, written like the others. For other forms, set data.time_format."


class Times(NamedTuple):
    readings: List[np.ndarray]  # One for each way in which the whole column can be read.
    is_clock: bool = False  # Times of day, with no dates.


def read_times(cells: Cells, name: str) -> Times:
    time_format, is_clock = cells.data.time_format, False
    numbers = np.full(1, np.nan) if time_format else cells.numbers(name)
    is_numeric = np.isfinite(numbers).mean() > 0.5
    if is_numeric:
        Columns(cells).require(np.isfinite(numbers), name, _REMEDY)
        if is_within(numbers, 1e15).all():
            return Times([numbers])
    del numbers
    codes, count = cells.loose_codes(name)
    if is_numeric:  # Too long for a float.
        exact = r"try_cast(regexp_replace(text, '[\s'']', '', 'g') AS HUGEINT)"
        (first,) = cells.database.execute(f"SELECT min({exact}) FROM texts").fetchone()
        readings = [_fetch(cells, count, f"{exact} - ({first or 0})::HUGEINT", "texts")]
    elif time_format:
        readings = [_by_format(cells, count, time_format)]
    else:
        readings, is_clock = _by_parts(cells, count)
    is_read = [np.append(reading != _UNREAD, False)[codes] for reading in readings]
    remedy = f"It does not fit data.time_format={time_format}." if time_format else _REMEDY
    Columns(cells).require(max(is_read, key=np.count_nonzero), name, remedy)
    return Times([reading[codes] for reading, own in zip(readings, is_read) if own.all()], is_clock)


def _by_format(cells: Cells, count: int, time_format: str) -> np.ndarray:
    text, time_format = "text", re.sub(r"(?<=%S[.,])%[gn]", "%f", time_format)
    if re.search(r"%S[.,]%f", time_format):  # DuckDB 1.2 takes .5 for five microseconds.
        seconds = r"(?::\d\d?|\d{6})[.,]"
        padded = rf"regexp_replace(text, '({seconds}\d+)', '\1' || '000000')"
        text = rf"regexp_replace({padded}, '({seconds}\d{{6}})\d*', '\1')"
    return _fetch(cells, count, f"epoch_us(try_strptime({text}, $format))", "texts", {"format": time_format})


def _by_parts(cells: Cells, count: int) -> Tuple[List[np.ndarray], bool]:
    names = "['date', 'hour', 'minute', 'second', 'fraction', 'half', 'zone']"
    cells.database.execute(
        f"""CREATE OR REPLACE TABLE times AS
        SELECT code, CASE WHEN h IS NULL THEN key ELSE part.date END AS date, part.zone AS zone,
            rpad(part.fraction, 9, '0')::BIGINT AS nanoseconds,
            CASE WHEN h IS NULL THEN 0 WHEN m > 59 OR s > 60 THEN NULL
                WHEN part.half = '' AND h <= 24 THEN 3600 * h + 60 * m + s
                WHEN h <= 12 THEN 3600 * (h % 12 + 12 * (part.half = 'p')::INT) + 60 * m + s END AS clock
        FROM (SELECT code, key, part, try_cast(part.hour AS INT) AS h, try_cast(part.minute AS INT) AS m,
                coalesce(try_cast(part.second AS INT), 0) AS s
            FROM (SELECT code, key, regexp_extract(replace(replace(key, chr(8239), ' '), chr(160), ' '),
                '{_PARTS}', {names}) AS part FROM texts))"""
    )
    dated, year_first = cells.database.execute(
        r"SELECT count(*) FILTER (date <> ''), count(*) FILTER (regexp_matches(date, '^\d{4}')) FROM times"
    ).fetchone()
    is_clock, dashed = 2 * dated < count, r"regexp_replace(date, '[-/.,\s]+', '-', 'g')"
    if is_clock:
        days = ["CASE WHEN date = '' THEN TIMESTAMP '1970-01-01' END"]
    else:
        days = [
            rf"""CASE WHEN regexp_matches(date, '^\d{{4}}') THEN try_strptime({dashed}, {_YEAR_FIRST})
                WHEN regexp_matches(date, '[a-z]') THEN try_strptime({dashed}, {_NAMED_MONTHS})
                WHEN {applies} THEN try_strptime({dashed}, {formats}) END"""
            for formats, applies in (_ORDERS[:1] if year_first == dated else _ORDERS)
        ]
    zones, readings = _zones(cells), []
    nanoseconds = _fetch(cells, count, "nanoseconds", "times")
    for day in days:
        local = f"CASE WHEN regexp_matches(date, '\\d|^$') THEN {day} + to_seconds(clock) END"
        zone = "list_position($zones, zone)"
        utc = f"""CASE WHEN $places[{zone}] <> '' THEN epoch(timezone($places[{zone}], {local}))
            ELSE epoch({local}) - $offsets[{zone}] END"""
        seconds = _fetch(cells, count, utc, "times", zones)
        is_read = seconds != _UNREAD
        since = seconds[is_read] - (seconds[is_read].min() if is_read.any() else 0)
        unit = 1 if since.max(initial=0) < 9e9 else 1000  # 64 bits hold 292 years of nanoseconds.
        seconds[is_read] = since * (10**9 // unit) + nanoseconds[is_read] // unit
        readings.append(seconds)
    return readings, is_clock


def _zones(cells: Cells) -> Dict[str, Any]:
    """The column's zones, each with its offset in seconds or the name of its place, if it is understood."""
    found = cells.database.execute(f"SELECT DISTINCT zone FROM times LIMIT {_MOST_ZONES}").fetchall()
    zones = [zone for (zone,) in found]
    offsets, places = [_offset(zone) for zone in zones], {}
    if len(zones) == 1 and not re.search(r"\d", zones[0]):  # Whatever it is, it changes no order.
        offsets = [0]
    elif any("/" in zone for zone in zones):
        known = "SELECT lower(name), name FROM pg_timezone_names() WHERE contains(name, '/')"
        places = dict(cells.database.execute(known).fetchall())
    if "" in zones and (places or any(offsets)):  # Beside local times, one without a zone could be any.
        offsets[zones.index("")] = None
    return {
        "zones": [*zones, ""],  # The last entries give the lists their types.
        "offsets": [*offsets, 0],
        "places": [*(places.get(zone, "") for zone in zones), ""],
    }


def _offset(zone: str) -> Optional[int]:
    stated = _OFFSET.fullmatch(zone)
    if stated:
        return int(f"{stated[1]}{3600 * int(stated[2]) + 60 * int(stated[3] or 0)}")
    return 3600 * _ZONE_HOURS[zone] if zone in _ZONE_HOURS else None


def _fetch(cells: Cells, count: int, value: str, table: str, parameters: Any = None) -> np.ndarray:
    """For each code."""
    values = np.full(count, _UNREAD)
    for start in range(0, count, ROWS_A_FETCH):
        rows = f"FROM {table} WHERE code >= {start} AND code < {start + ROWS_A_FETCH}"
        sql = f"SELECT code, coalesce(try_cast({value} AS BIGINT), {_UNREAD})::BIGINT AS x {rows}"
        block = cells.database.execute(sql, parameters).fetchnumpy()
        values[block["code"]] = block["x"]
    return values
