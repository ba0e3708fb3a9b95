"""The wanted columns of some tables, parsed by DuckDB and fetched one at a time.

No text of the user's is ever part of a query. Columns go by position, and each file is read through a link
with a plain name, since DuckDB would take `*` in a path for a pattern.
"""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple, Union

import numpy as np

from rl_estimator.data.table_files import CsvFile, ParquetFile
from rl_estimator.errors import UserError, suggest
from rl_estimator.importing import import_extra
from rl_estimator.ram import require_ram
from rl_estimator.specs.labels import plain

TableFile = Union[CsvFile, ParquetFile]

MAX_COLUMNS = 2000
_ROWS_A_FETCH = 1 << 19
_BASE_MEGABYTES = 160  # Of RAM for DuckDB. It keeps the rest in the temporary folder.
_BYTES_A_CELL, _BYTES_A_ROW = 4, 48
_SPACE = "' ' || chr(9) || chr(13) || chr(160) || chr(8239)"
_DECIMAL_COMMA = r"[-+]?([\d.]*,(\d{1,2}|\d{4,})|(0?|\d{4,}|\d+\.[\d.]+),\d+|\d*,\d+[eE][-+]?\d+)"
_DECIMAL_POINT = r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})"
_COUNT_OF_FRACTIONS = (
    "count(*) FILTER (isfinite({n}) AND {n} % 1 <> 0 "
    "AND (abs({n}) < 1 OR {n} = round({n}, 2) OR {n} <> round({n}, 3)))"
)
_EITHER_MARK = r"[-+]?[1-9]\d{0,2},\d{3}"


@contextlib.contextmanager
def open_tables(paths: Sequence[Path], wanted: Sequence[str]) -> Iterator["Cells"]:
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
            cells = Cells(database)
            try:
                for number, path in enumerate(paths):
                    link = Path(scratch, f"table{number}")
                    link.symlink_to(path.resolve())
                    cells.add(path, link, wanted)
                yield cells
            except duckdb.Error as error:
                raise UserError(f"{cells.reading} cannot be read. {_cause(error, scratch)}") from None


class Cells:
    """Rows are counted through all the files, without the empty ones."""

    def __init__(self, database: Any) -> None:
        self.database = database
        self.files: List[TableFile] = []
        self.reading: Optional[Path] = None
        self.starts = [0]  # Each file's first row, and then the count of rows.
        self._numbers: Dict[str, int] = {}  # Of the loaded columns, by name.

    def add(self, path: Path, link: Path, wanted: Sequence[str]) -> None:
        self.reading = path
        is_parquet = path.suffix.lower() in (".parquet", ".pq")
        self.files.append(
            ParquetFile(path, link, self.database) if is_parquet else CsvFile(path, link, wanted)
        )

    def has(self, name: str) -> bool:
        return any(plain(name) in map(plain, file.names) for file in self.files)

    def load(self, settings: Dict[str, str], as_text: Sequence[str], decimal: str) -> None:
        """`settings` says which setting asks for each column. Those `as_text` keep their spelling."""
        if len(settings) > MAX_COLUMNS:
            raise UserError(f"data.* names {len(settings):,} columns, and the limit is {MAX_COLUMNS:,}.")
        positions = [[_position(file, *item) for item in settings.items()] for file in self.files]
        rows = sum(file.estimated_rows for file in self.files)
        needed = rows * (2 * _BYTES_A_CELL * len(settings) + _BYTES_A_ROW)
        require_ram(needed, f"A log of about {rows:,} rows", "Use fewer rows or columns.")
        widest = max(len(file.names) for file in self.files)
        self.database.execute(f"SET memory_limit = '{_BASE_MEGABYTES + 8 * len(settings) + widest}MB'")
        self._numbers = {name: number for number, name in enumerate(settings)}
        for index, file in enumerate(self.files):
            self.reading = file.path
            kept = [name in as_text for name in settings]
            self._parse(index, positions[index], kept, None if decimal == "auto" else decimal)
            mark = self._decimal_mark(index) if decimal == "auto" else None
            if mark:
                self._parse(index, positions[index], kept, mark)
            count, misfit = self._one(f"SELECT count(*), min(rowid) FILTER (NOT fits) FROM file{index}")
            self.starts.append(self.starts[-1] + count)
            if misfit is not None:
                raise UserError(
                    f"{self.place(self.starts[-2] + misfit)} does not have the header's {len(file.names)} "
                    "cells. Mend that row. A cell that holds the separator needs quotes around it."
                )
        if not self.starts[-1]:
            raise UserError(f"{self.reading} has no rows below its header.")

    def numbers(self, name: str) -> np.ndarray:
        """NaN where a cell holds none."""
        sql = f"SELECT coalesce(n{self._numbers[name]}, 'NaN') AS x FROM {{rows}}"
        return self._fetch(sql, np.float64)

    def words(self, name: str) -> Tuple[np.ndarray, int]:
        """Each cell's place among the column's sorted words, or -1 if it is empty; and how many there are.

        The table `words(code, word)` holds them until the next call.
        """
        text = self._text(name)
        cells = " UNION ALL ".join(f"SELECT {text} AS word FROM file{i}" for i in range(len(self.files)))
        self.database.execute(
            f"""CREATE OR REPLACE TABLE words AS SELECT row_number() OVER (ORDER BY key) - 1 AS code, *
            FROM (SELECT lower(word) AS key, max(word) AS word FROM ({cells}) WHERE word <> ''
            GROUP BY key)"""
        )
        rows = f"(SELECT position, lower({text}) AS key FROM {{rows}})"
        sql = f"SELECT coalesce(code, -1) AS x FROM {rows} LEFT JOIN words USING (key) ORDER BY position"
        return self._fetch(sql, np.int32), self._one("SELECT count(*) FROM words")[0]

    def word_list(self, most: int) -> List[str]:
        found = self.database.execute("SELECT word FROM words ORDER BY code LIMIT ?", [most])
        return [word for (word,) in found.fetchall()]

    def cell(self, name: str, row: int) -> str:
        index, own = self._within_file(row)
        return self._one(f"SELECT {self._text(name)} FROM file{index} WHERE rowid = {own}")[0] or ""

    def place(self, row: int) -> str:
        index, own = self._within_file(row)
        return f"{self.files[index].path}, row {self.files[index].row_number(own)}"

    def fault(self, name: str, row: int, remedy: str) -> UserError:
        cell = self.cell(name, row)
        found = f"holds {cell!r:.80}" if cell else "is empty"
        return UserError(f"{self.place(row)}, column {name}, {found}. {remedy}")

    def _parse(self, index: int, positions: List[int], kept: List[bool], mark: Optional[str]) -> None:
        """Column i becomes its number `ni`, and its text `ti` where that may be needed."""
        file, numbers, texts = self.files[index], [], []
        for i, (position, is_kept) in enumerate(zip(positions, kept)):
            cell = f"c{position}" if file.is_numeric(position) else f"c{position}::VARCHAR"
            number = f"{cell}::DOUBLE" if file.is_numeric(position) else _number(cell, mark)
            numbers.append(f"c{position} AS raw{i}, {number} AS n{i}")
            needed = "true" if is_kept else f"n{i} IS NULL OR abs(n{i}) >= 1e15"
            text = f"nfc_normalize(trim(raw{i}::VARCHAR, {_SPACE}))"
            texts.append(f"n{i}, CASE WHEN {needed} THEN {text} END AS t{i}")
        source, parameters = file.source()
        parsed = f"SELECT fits, {', '.join(numbers)} FROM ({source})"
        self.database.execute(f"DROP TABLE IF EXISTS file{index}")
        self.database.execute(
            f"CREATE TABLE file{index} AS SELECT fits, {', '.join(texts)} FROM ({parsed})", parameters
        )

    def _decimal_mark(self, index: int) -> Optional[str]:
        """The mark with which to parse a file again, if some of its numbers hold commas."""
        comma = point = 0
        doubtful: Optional[Tuple[str, int]] = None
        for name, i in self._numbers.items():
            commas, points, first = self._one(
                f"""SELECT count(*) FILTER (regexp_full_match(t{i}, '{_DECIMAL_COMMA}')),
                    count(*) FILTER (regexp_full_match(t{i}, '{_DECIMAL_POINT}')),
                    min(rowid) FILTER (regexp_full_match(t{i}, '{_EITHER_MARK}'))
                FROM file{index} WHERE n{i} IS NULL AND contains(t{i}, ',')"""
            )
            comma, point = comma + commas, point + points
            doubtful = doubtful or (None if first is None else (name, first))
        if not (comma or point or doubtful):
            return None
        # 1.234 may be a thousand and more, so only other fractions count.
        fractions = [_COUNT_OF_FRACTIONS.format(n=f"n{i}") for i in self._numbers.values()]
        point += self._one(f"SELECT list_sum([{', '.join(fractions)}]) FROM file{index}")[0]
        if doubtful and not (comma or point):
            self.starts.append(self.starts[-1] + doubtful[1] + 1)
            remedy = "That can be read in two ways. Set data.decimal to comma or to point."
            raise self.fault(doubtful[0], self.starts[-1] - 1, remedy)
        return "comma" if comma > point else "point"

    def _text(self, name: str) -> str:
        i = self._numbers[name]
        return f"coalesce(t{i}, regexp_replace(n{i}::VARCHAR, '\\.0$', ''))"

    def _fetch(self, sql: str, dtype: Any) -> np.ndarray:
        values = np.empty(self.starts[-1], dtype)
        for index, (first, end) in enumerate(zip(self.starts, self.starts[1:])):
            for start in range(0, end - first, _ROWS_A_FETCH):
                chosen = f"rowid >= {start} AND rowid < {start + _ROWS_A_FETCH}"
                rows = f"(SELECT rowid AS position, * FROM file{index} WHERE {chosen})"
                block = self.database.execute(sql.replace("{rows}", rows)).fetchnumpy()["x"]
                values[first + start : first + start + len(block)] = block
        return values

    def _within_file(self, row: int) -> Tuple[int, int]:
        index = int(np.searchsorted(self.starts, row, "right")) - 1
        return index, int(row) - self.starts[index]

    def _one(self, sql: str) -> Tuple[Any, ...]:
        return self.database.execute(sql).fetchone()


def _position(file: TableFile, name: str, setting: str) -> int:
    exact = [index for index, own in enumerate(file.names) if own == name]
    found = exact or [index for index, own in enumerate(file.names) if plain(own) == plain(name)]
    if len(found) > 1:
        raise UserError(f"{file.path} has {len(found)} columns called {name}. Rename all but one.")
    if not found:
        hint = suggest(name, file.names) or f" It has: {', '.join(file.names):.500}."
        raise UserError(f"{file.path} has no column {name}, which {setting} names.{hint}")
    return found[0]


def _number(cell: str, mark: Optional[str]) -> str:
    """SQL for the number in a text. Thousands may be set apart by spaces, apostrophes or the other mark."""
    tidy = f"replace(trim({cell}, {_SPACE}), chr(8722), '-')"
    decimal, other = (",", ".") if mark == "comma" else (".", "," if mark else "")
    apart = rf"[{other} ''\x{{2019}}\x{{a0}}\x{{202f}}]"
    is_grouped = rf"regexp_full_match({tidy}, '[-+]?[1-9]\d{{0,2}}({apart}\d{{3}})+([{decimal}]\d+)?')"
    digits = f"CASE WHEN {is_grouped} THEN regexp_replace({tidy}, '{apart}', '', 'g') ELSE {tidy} END"

    def cast(text: str) -> str:
        # A point that is left in a number with decimal commas must not parse, and nor must 1_2.
        swapped = f"replace(replace({text}, '.', '?'), ',', '.')" if mark == "comma" else text
        return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({swapped} AS DOUBLE) END"

    return f"coalesce({cast(cell)}, {cast(digits)})"


def _cause(error: Exception, scratch: str) -> str:
    text = str(error)
    if "unicode" in text.lower():
        return "It is not UTF-8 text. Save it as CSV UTF-8, or as Parquet."
    if "Out of Memory" in text or "No space" in text:
        return "There is too little room. Free some space in the temporary folder, or set TMPDIR to another."
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("Original Line")]
    return re.sub(re.escape(scratch) + r"/table\d+", "it", " ".join(lines[:2]))[:300]
