"""The wanted cells of some tables, held by DuckDB as numbers and text, and fetched a column at a time.

No text of the user's is ever part of a query: columns go by position, and files by names of our own.
"""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError, suggest
from rl_estimator.offline import amounts
from rl_estimator.offline.frames import Frame, is_frame
from rl_estimator.offline.questions import ask
from rl_estimator.offline.table_files import (
    CsvFile,
    ParquetFile,
    Query,
    TableFile,
    is_nested,
    is_numeric,
    is_parquet,
)
from rl_estimator.offline.workbooks import WORKBOOK_SUFFIXES, Workbook
from rl_estimator.specs.labels import FLAGS, plain
from rl_estimator.system.importing import import_extra
from rl_estimator.system.ram import require_ram

MAX_COLUMNS = 2000
ROWS_A_FETCH = 1 << 19
MISSING = ("null", "nan", "n/a", "#n/a", "<na>", "\\n", "nat", "na", "-", "--", "?", ".")
_BASE_MEGABYTES = 160  # Of RAM for DuckDB. It keeps the rest in the temporary folder.
_BYTES_A_CELL, _BYTES_A_ROW, _BYTES_A_TEXT = 4, 48, 300
_FEW_TEXTS = 300_000  # So many different ones can be grouped within the base.
_DECIMAL_COMMA = r"[-+]?([\d.]*,(\d{1,2}|\d{4,})|(0?|\d{4,}|\d+\.[\d.]+),\d+|\d*,\d+[eE][-+]?\d+)"
_THOUSANDS_POINTS = r"[-+]?[1-9]\d{0,2}(\.\d{3}){2,}"
_THOUSANDS_COMMAS = r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})"
_EITHER_MARK = r"[-+\x{2212}]?[1-9]\d{0,2}[,.]\d{3}"
_DOLLARS = r"[-(]*[$£][-(\s]*\d{1,3},\d{3}\)?"  # Those who write these signs first have a decimal point.
_ID = r"regexp_replace({}, '^(-?\d+)\.00?$', '\1')"
_NO_ROOM = "There is too little room. Free some space in the temporary folder, or set TMPDIR to another."


@contextlib.contextmanager
def open_tables(tables: Sequence[Any], wanted: Sequence[str], data: DataConfig) -> Iterator["Cells"]:
    """Each of `tables` is a path or a frame."""
    duckdb = import_extra("duckdb", "tables")
    with tempfile.TemporaryDirectory(prefix="rl-estimator-") as scratch:
        settings = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "threads": 1,
            "temp_directory": str(Path(scratch, "spill")),
        }
        with contextlib.closing(duckdb.connect(config=settings)) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            cells = Cells(database, data)
            try:
                for number, table in enumerate(tables):
                    cells.add(table, Path(scratch, f"table{number}"), wanted)
                yield cells
            except (duckdb.Error, OSError) as error:
                raise UserError(f"{cells.reading} cannot be read. {_cause(error, scratch)}") from None


class Window(NamedTuple):
    places: np.ndarray  # Of its rows among those of all the files.
    goes_on: bool  # Its first row has the episode's id that the window before ended with.


class Cells:
    """The table `cells` has the rows of all the files, without the empty ones."""

    def __init__(self, database: Any, data: DataConfig) -> None:
        self.database, self.data = database, data
        self.files: List[TableFile] = []
        self.reading: Any = None  # Names the table in a message.
        self.starts = [0]  # Each file's first row, and then the count of rows.
        self._whole_starts: List[int] = []  # As `starts`, once that describes a window.
        self._indices: Dict[str, int] = {}  # Of the loaded columns, by name.
        self._spelled: List[bool] = []
        self._megabytes, self._extra_bytes = _BASE_MEGABYTES, -1

    def add(self, table: Any, scratch: Path, wanted: Sequence[str]) -> None:
        self.reading = Frame.path if is_frame(table) else table
        if is_frame(table):
            self.files.append(Frame(table, self.database))
        elif is_parquet(table):
            self.files.append(ParquetFile(table, scratch, self.database))
        elif table.suffix.lower() in WORKBOOK_SUFFIXES:
            self.files.append(Workbook(table, scratch, wanted, self.data))
        else:
            self.files.append(CsvFile(table, scratch, wanted))

    def has(self, name: str) -> bool:
        return any(plain(name) in map(plain, file.names) for file in self.files)

    def can_load(self, name: str) -> bool:
        types = (
            [kind for own, kind in zip(file.names, file.types) if plain(own) == plain(name)]
            for file in self.files
        )
        return all(len(own) == 1 and not is_nested(own[0]) for own in types)

    def load(self, settings: Dict[str, str], as_text: Sequence[str], at_once: bool = True) -> None:
        """`settings` says which setting asks for each column. Those `as_text` keep their spelling.

        Without `at_once`, the caller fetches only through `windows`, so the rows need not fit into RAM.
        """
        if len(settings) > MAX_COLUMNS:
            raise UserError(f"data.* names {len(settings):,} columns, and the limit is {MAX_COLUMNS:,}.")
        positions = [[_position(file, *item) for item in settings.items()] for file in self.files]
        rows = sum(file.estimated_rows for file in self.files)
        needed = rows * (2 * _BYTES_A_CELL * len(settings) + _BYTES_A_ROW)
        if at_once:
            require_ram(needed, f"A log of about {rows:,} rows", "Use fewer rows or columns.")
        self.database.execute("DROP TABLE IF EXISTS cells")
        self.starts, self._indices = [0], {name: index for index, name in enumerate(settings)}
        self._spelled = [plain(name) in map(plain, as_text) for name in settings]
        widest = max(len(file.names) for file in self.files)
        self._megabytes = _BASE_MEGABYTES + 8 * len(settings) + widest
        for file, own in zip(self.files, positions):
            self._append(file, own)
        if at_once and not self.starts[-1]:
            raise UserError(f"{self.reading} has no rows below its header.")

    def windows(
        self, rows: int, episode: Optional[str] = None, whole_episodes: bool = False
    ) -> Iterator["Window"]:
        """The rows take turns as the table `cells`, about so many at a time.

        With a column of episodes, the rows of each come together, in the files' order.
        """
        count, start, self._whole_starts = self.starts[-1], 0, self.starts
        key = _ID.format(self._text(episode)) if episode else "0"
        kept = "SELECT rowid AS place, *"
        if episode:
            self.database.execute(
                f"CREATE TABLE whole AS {kept}, {key} AS id FROM cells ORDER BY id, place; DROP TABLE cells"
            )
            kept = "SELECT *"
        else:
            self.database.execute("ALTER TABLE cells RENAME TO whole")

        def is_same_episode(row: int) -> bool:
            pair = f"FROM whole WHERE rowid >= {row - 1} AND rowid <= {row}"
            return row > 0 and self._one(f"SELECT count(DISTINCT {key}) {pair}")[0] == 1

        while start < count:
            end = min(start + rows, count)
            while whole_episodes and end < count and is_same_episode(end):
                ahead = f"FROM whole WHERE rowid >= {end} AND rowid < {end + rows}"
                same = f"SELECT count(*) {ahead} AND {key} = (SELECT {key} FROM whole WHERE rowid = {end})"
                end += self._one(same)[0]
            chosen = f"rowid >= {start} AND rowid < {end}"
            self.database.execute(f"CREATE OR REPLACE TABLE cells AS {kept} FROM whole WHERE {chosen}")
            self.starts = [0, end - start]
            yield Window(self._fetch("SELECT place AS x FROM {rows}", np.int64), is_same_episode(start))
            start = end

    def numbers(self, name: str) -> np.ndarray:
        """NaN where a cell holds none."""
        return self._fetch(f"SELECT coalesce(n{self._indices[name]}, 'NaN') AS x FROM {{rows}}", np.float64)

    def has_amount(self, name: str) -> np.ndarray:
        """For each cell: whether it holds a flag or a number, however badly written."""
        i, flags = self._indices[name], "|".join(FLAGS)
        is_written = rf"regexp_matches(t{i}, '\d|^({flags})$', 'i')"
        return self._fetch(f"SELECT coalesce(NOT isnan(n{i}), {is_written}, false) AS x FROM {{rows}}", bool)

    def is_missing(self, name: str) -> np.ndarray:
        """For each cell of a column of numbers: whether it is empty, or says that there is none."""
        marks = ", ".join(f"'{mark}'" for mark in ("", "none", "-nan", *MISSING))
        return self._fetch(
            f"SELECT coalesce(lower({self._text(name)}), '') IN ({marks}) AS x FROM {{rows}}", bool
        )

    def is_empty(self, name: str) -> np.ndarray:
        return self._fetch(f"SELECT coalesce({self._text(name)}, '') = '' AS x FROM {{rows}}", bool)

    def currencies(self, name: str) -> List[Tuple[str, int]]:
        """The first two among a column's amounts, each with its first row."""
        i = self._indices[name]
        found = (
            f"SELECT {amounts.currency(f't{i}')} AS sign, rowid AS position FROM cells WHERE n{i} IS NOT NULL"
        )
        sql = f"SELECT sign, min(position) AS first FROM ({found}) WHERE sign <> '' GROUP BY sign"
        return self.database.execute(f"{sql} ORDER BY first LIMIT 2").fetchall()

    def is_spelled(self, name: str) -> bool:
        return any(plain(own) == plain(name) and self._spelled[i] for own, i in self._indices.items())

    def has_lost_spellings(self, name: str) -> bool:
        """Whether some cells were kept only as numbers, so that 007 may have become 7."""
        i = self._indices[name]
        return not self._spelled[i] and bool(
            self._one(f"SELECT count(n{i}) FROM cells WHERE t{i} IS NULL")[0]
        )

    def is_plainly_numeric(self, name: str) -> bool:
        """Whether each cell is its number's shortest spelling, unlike 007 or 1e3."""
        return not self._one(f"SELECT count(t{self._indices[name]}) FROM cells")[0]

    def codes(self, name: str, as_ids: bool = False) -> Tuple[np.ndarray, int]:
        """Each cell's place among the column's sorted texts, or -1 if it is empty; and how many there are.

        Letter case tells ids apart, and nothing else. The table `texts(code, text)` lasts to the next call.
        """
        text = self._text(name)
        key = _ID if as_ids else "lower({})"
        order = "lower(key), key" if as_ids else "key"
        self._allow((self._distinct(name) - _FEW_TEXTS) * _BYTES_A_TEXT, f"The column {name}")
        self.database.execute(
            f"""CREATE OR REPLACE TABLE texts AS
            SELECT row_number() OVER (ORDER BY {order}) - 1 AS code, *
            FROM (SELECT {key.format("text")} AS key, max(text) AS text, nullif(min(text), max(text)) AS other
            FROM (SELECT {text} AS text FROM cells) WHERE text <> '' GROUP BY key)"""
        )
        rows = f"(SELECT position, {key.format(text)} AS key FROM {{rows}})"
        sql = f"SELECT coalesce(code, -1) AS x FROM {rows} LEFT JOIN texts USING (key) ORDER BY position"
        return self._fetch(sql, np.int32), self._one("SELECT count(*) FROM texts")[0]

    def loose_codes(self, name: str) -> Tuple[np.ndarray, int]:
        """As `codes`, but where the texts are too many to group, each row has a code of its own."""
        if self._distinct(name) <= _FEW_TEXTS:
            return self.codes(name)
        self.database.execute(
            f"""CREATE OR REPLACE TABLE texts AS SELECT code, lower(text) AS key, text
            FROM (SELECT rowid AS code, {self._text(name)} AS text FROM cells) WHERE text <> ''"""
        )
        return np.arange(self.starts[-1], dtype=np.int32), self.starts[-1]

    def texts(self, most: int) -> List[str]:
        found = self.database.execute("SELECT text FROM texts ORDER BY code LIMIT ?", [most])
        return [text for (text,) in found.fetchall()]

    def spellings(self, name: str) -> Dict[int, List[str]]:
        """After `codes`: all the spellings of each code that letter case has merged, the commonest first."""
        if not self._one("SELECT count(other) FROM texts")[0]:
            return {}
        found = self.database.execute(
            f"""SELECT code, list(spelling ORDER BY count DESC, spelling DESC)
            FROM (SELECT {self._text(name)} AS spelling, count(*) AS count FROM cells GROUP BY spelling)
            JOIN texts ON lower(spelling) = key WHERE other IS NOT NULL GROUP BY code"""
        )
        return dict(found.fetchall())

    def cell(self, name: str, row: int) -> str:
        return self._one(f"SELECT {self._text(name)} FROM cells WHERE rowid = {row}")[0] or ""

    def place(self, row: int) -> str:
        starts, place = (self._whole_starts, "place") if self._whole_starts else (self.starts, "rowid")
        number, row = self._one(f"SELECT row, {place} FROM cells WHERE rowid = {row}")
        index = int(np.searchsorted(starts, row, "right")) - 1
        return f"{self.files[index].path}, row {number or row - starts[index] + 1}"

    def fault(self, name: str, row: int, remedy: str) -> UserError:
        cell = self.cell(name, row)
        found = f"holds {cell!r:.80}" if cell else "is empty"
        return UserError(f"{self.place(row)}, column {name}, {found}. {remedy}")

    def _append(self, file: TableFile, positions: List[int]) -> None:
        self.reading, types = file.path, [file.types[position] for position in positions]
        self._allow(2 * file.buffer_bytes, f"The largest row group of {file.path}")
        mark = None if self.data.decimal == "auto" else self.data.decimal
        unclear: List[Tuple[str, int]] = []
        with file.query(positions) as query:
            self._parse(query, types, mark)
            if mark is None and not all(map(is_numeric, types)):
                mark, unclear = self._decimal_mark(file)
                if mark:
                    self._parse(query, types, mark)
        file.has_decimal_comma = mark == "comma"
        if file is self.files[0]:
            self.database.execute("ALTER TABLE file RENAME TO cells")
        else:
            self.database.execute("INSERT INTO cells FROM file; DROP TABLE file")
        self.starts.append(self._one("SELECT count(*) FROM cells")[0])
        for name, row in unclear[:1]:
            remedy = "That can be read in two ways. Set data.decimal to comma or to point."
            ask(self.data, self.fault(name, self.starts[-2] + row, remedy))

    def _allow(self, extra_bytes: int, what: str) -> None:
        """For what DuckDB must hold at once. The limit never falls, since it could not then be met."""
        if extra_bytes > self._extra_bytes:
            require_ram(extra_bytes, what, "Use fewer rows.")
            self._extra_bytes = extra_bytes
            self.database.execute(f"SET memory_limit = '{self._megabytes + (extra_bytes >> 20)}MB'")

    def _parse(self, query: Query, types: List[str], mark: Optional[str]) -> None:
        """Column i becomes its number `ni`, and its text `ti` where the number does not say it all."""
        bare, numbers, columns, points = ["*"], [], [], ["WHEN false THEN true"]
        for i, (kind, is_spelled) in enumerate(zip(types, self._spelled)):
            cell, n = f"c{i}::VARCHAR", f"n{i}"
            needed = f"{n} IS NULL OR abs({n}) >= 1e15"
            if is_numeric(kind):
                numbers.append(f"c{i}, nullif(c{i}::DOUBLE, 'NaN') AS {n}")
                text = rf"nullif(regexp_replace({cell}, '\.0+$|^-?nan$', ''), '')"
                if is_spelled:
                    needed += f" OR {n} % 1 <> 0"
            else:
                bare.append(f"{amounts.without_currency(cell)} AS a{i}")
                numbers.append(f"c{i}, a{i}, {amounts.number(f'a{i}', mark)} AS {n}")
                needed += f" OR a{i} <> {cell}"
                text = f"nfc_normalize(trim({cell}, {amounts.SPACE}))"
                may_be_thousands = f"abs({n}) >= 1 AND abs({n}) < 1000 AND rtrim(a{i}) LIKE '%.___'"
                if is_spelled:
                    needed += f" OR {cell} <> try_cast({n} AS BIGINT)::VARCHAR"
                else:
                    needed += f" OR ({may_be_thousands})"
                    has_point = f"contains(a{i}, '.') AND {n} IS NOT NULL"
                    points.append(f"WHEN {has_point} AND NOT ({may_be_thousands}) THEN true")
            columns.append(f"{n}, CASE WHEN {needed} THEN {text} END AS t{i}")
        self.database.execute("DROP TABLE IF EXISTS file")
        self.database.execute(
            f"""CREATE TABLE file AS
            SELECT row, CASE {" ".join(points)} END AS has_decimal_point, {", ".join(columns)}
            FROM (SELECT row, {", ".join(numbers)} FROM (SELECT {", ".join(bare)} FROM ({query.sql})))""",
            query.parameters,
        )

    def _decimal_mark(self, file: TableFile) -> Tuple[Optional[str], List[Tuple[str, int]]]:
        """The mark with which to parse it again, and cells such as 1,450 or 1.450 if no other shows it."""
        (points,) = self._one("SELECT count(has_decimal_point) FROM file")
        commas, has_commas, unclear = 0, False, []
        for name, i in self._indices.items():
            if self._spelled[i]:
                continue
            is_either = f"regexp_full_match(bare, '{_EITHER_MARK}')"
            is_dollars = f"regexp_full_match(t{i}, '{_DOLLARS}')"
            for_comma, for_point, with_comma, with_point, has_padding = self._one(
                f"""SELECT count(*) FILTER (regexp_full_match(bare, '{_DECIMAL_COMMA}|{_THOUSANDS_POINTS}')),
                    count(*) FILTER (regexp_full_match(bare, '{_THOUSANDS_COMMAS}') OR {is_dollars}),
                    min(position) FILTER (n{i} IS NULL AND {is_either}),
                    min(position) FILTER (n{i} IS NOT NULL AND {is_either}),
                    bool_or(n{i} IS NOT NULL AND suffix(bare, '0'))
                FROM (SELECT rowid AS position, n{i}, t{i}, {amounts.without_currency(f"t{i}")} AS bare
                    FROM file WHERE contains(t{i}, ',') OR contains(t{i}, '.'))"""
            )
            commas, points = commas + for_comma, points + for_point
            has_commas = has_commas or bool(for_comma or for_point) or with_comma is not None
            if with_point is not None and file.separator in (",", None):
                # Here points are the rule. But no writer of fractions pads 1.450 and leaves 850 bare.
                is_whole = f"t{i} IS NULL OR NOT contains(t{i}, '.')"
                if not (has_padding and self._one(f"SELECT count(n{i}) FILTER ({is_whole}) FROM file")[0]):
                    with_point = None
            unclear += [(name, row) for row in (with_comma, with_point) if row is not None]
        mark = "comma" if commas > points else "point" if has_commas else None
        return mark, [] if commas or points else unclear

    def _distinct(self, name: str) -> int:
        return self._one(f"SELECT approx_count_distinct({self._text(name)}) FROM cells")[0]

    def _text(self, name: str) -> str:
        i = self._indices[name]
        return f"coalesce(t{i}, regexp_replace(n{i}::VARCHAR, '\\.0$', ''))"

    def _fetch(self, sql: str, dtype: Any) -> np.ndarray:
        values = np.empty(self.starts[-1], dtype)
        for start in range(0, len(values), ROWS_A_FETCH):
            chosen = f"rowid >= {start} AND rowid < {start + ROWS_A_FETCH}"
            rows = f"(SELECT rowid AS position, * FROM cells WHERE {chosen})"
            block = self.database.execute(sql.replace("{rows}", rows)).fetchnumpy()["x"]
            values[start : start + len(block)] = block
        return values

    def _one(self, sql: str) -> Tuple[Any, ...]:
        return self.database.execute(sql).fetchall()[0]


def _position(file: TableFile, name: str, setting: str) -> int:
    exact = [index for index, own in enumerate(file.names) if own == name]
    found = exact or [index for index, own in enumerate(file.names) if plain(own) == plain(name)]
    if len(found) > 1:
        raise UserError(f"{file.path} has {len(found)} columns called {name}. Rename all but one.")
    if not found:
        hint = suggest(name, file.names) or f" It has: {', '.join(file.names):.500}."
        if "," in name and all(plain(part) in map(plain, file.names) for part in name.split(",")):
            hint = f" For several columns, write [{name}]."
        raise UserError(f"{file.path} has no column {name}, which {setting} names.{hint}")
    return found[0]


def _cause(error: Exception, scratch: str) -> str:
    text = str(error)
    if "No space" in text or "max_temp_directory_size" in text:
        return _NO_ROOM
    if "Out of Memory" in text:
        return "Too much of it must be held at once. Split it into several files."
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("Original Line")]
    return re.sub(re.escape(scratch) + r"/table\d+", "it", " ".join(lines[:2]))[:300]
