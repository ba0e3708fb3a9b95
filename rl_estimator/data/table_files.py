"""One CSV or Parquet file: its columns' names, the SQL that reads it, and how people count its rows."""

import contextlib
import csv
import gzip
import io
import itertools
import zlib
from pathlib import Path
from typing import Any, Iterator, List, Sequence, Tuple

from rl_estimator.errors import UserError
from rl_estimator.specs.labels import plain

MAX_ROWS_ABOVE_HEADER = 50
MAX_LINE_BYTES = 1 << 20
_SEPARATORS = ",;\t|"
_NUMERIC = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_NESTED = ("[", "STRUCT", "MAP", "BLOB")
_SAMPLE_BYTES = 4 * MAX_LINE_BYTES
_USUAL_GZIP_RATIO = 3


class CsvFile:
    """Its header is the first line that has the most of the `wanted` names. Each cell is read as text."""

    def __init__(self, path: Path, link: Path, wanted: Sequence[str]) -> None:
        self.path, self._link = path, link
        self._is_zipped = path.suffix.lower() == ".gz"
        with self._open() as file:
            text = file.read(_SAMPLE_BYTES)
        if "\0" in text or "\ufffd" in text:
            raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.")
        if max(map(len, text.splitlines()), default=0) > MAX_LINE_BYTES:
            raise UserError(f"{path} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        names = set(map(plain, wanted))
        candidates = [
            (len(names.intersection(map(plain, cells))), len(cells), -above, separator, cells)
            for separator in _SEPARATORS
            for above, cells in enumerate(_first_records(text, separator))
        ]
        if not text.strip() or not candidates:
            raise UserError(f"{path} holds no table.")
        found = max(candidates, key=lambda line: (line[0], line[1] > 1, line[2] if line[0] else line[1]))
        self._above, self._separator, self.names = -found[2], found[3], found[4]
        while len(self.names) > 1 and not self.names[-1].strip():
            self.names.pop()
        # Not DuckDB's `skip`, which counts an empty line with some line endings and not with others.
        top = _first_records(text, self._separator)[: self._above + 1]
        self._filled_rows_to_skip = sum(bool("".join(row[: len(self.names) + 1]).strip(" ")) for row in top)
        size = path.stat().st_size * (_USUAL_GZIP_RATIO if self._is_zipped else 1)
        self.estimated_rows = size * max(text.count("\n"), 1) // len(text)

    def source(self) -> Tuple[str, List[Any]]:
        """SQL, and its parameters, for the rows as columns c0, c1, ... and `fits`."""
        columns = [f"c{index}" for index in range(len(self.names) + 1)]
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        # No cell equals `nullstr`, so NULL is a cell that the row lacks.
        sql = f"""
            SELECT *, {columns[-2]} IS NOT NULL AND coalesce(trim({columns[-1]}), '') = '' AS fits
            FROM read_csv(?, delim = ?, skip = 0, compression = ?, columns = {{{types}}}, header = false,
                auto_detect = false, quote = '"', escape = '"', nullstr = chr(1), null_padding = true,
                strict_mode = false, parallel = false, hive_partitioning = false,
                max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES})
            WHERE c0 > ' ~' OR trim(concat({", ".join(columns)})) <> ''
            OFFSET {self._filled_rows_to_skip}"""
        compression = "gzip" if self._is_zipped else "none"
        return sql, [str(self._link), self._separator, compression]

    def is_numeric(self, column: int) -> bool:
        return False

    def row_number(self, row: int) -> int:
        """As a spreadsheet counts: with the header, and with empty rows."""
        with self._open() as file, contextlib.suppress(csv.Error, StopIteration):
            records = enumerate(csv.reader(file, delimiter=self._separator), 1)
            filled = (n for n, cells in records if n > self._above + 1 and "".join(cells).strip(" "))
            return next(itertools.islice(filled, row, None))
        return self._above + 2 + row

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        opener: Any = gzip.open if self._is_zipped else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
                yield file
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{self.path} cannot be read: {error}.") from None


class ParquetFile:
    def __init__(self, path: Path, link: Path, database: Any) -> None:
        self.path, self._link = path, link
        described = database.execute("DESCRIBE FROM read_parquet(?, hive_partitioning = false)", [str(link)])
        columns = described.fetchall()
        self.names: List[str] = [column[0] for column in columns]
        self._types: List[str] = [column[1] for column in columns]
        counted = database.execute("SELECT num_rows FROM parquet_file_metadata(?)", [str(link)])
        self.estimated_rows = counted.fetchone()[0]

    def source(self) -> Tuple[str, List[Any]]:
        columns = ", ".join(f"c{index}" for index in range(len(self.names)))
        sql = f"SELECT *, true AS fits FROM read_parquet(?, hive_partitioning = false) AS file({columns})"
        return sql, [str(self._link)]

    def is_numeric(self, column: int) -> bool:
        kind = self._types[column]
        if any(mark in kind for mark in _NESTED):
            raise UserError(
                f"{self.path}: the column {self.names[column]} holds {kind:.80}. "
                "Give each number or word a column of its own."
            )
        return kind != "INTERVAL" and any(mark in kind for mark in _NUMERIC)

    def row_number(self, row: int) -> int:
        return row + 1


def _first_records(text: str, separator: str) -> List[List[str]]:
    records: List[List[str]] = []
    with contextlib.suppress(csv.Error):  # With a wrong separator, a quote may never close.
        for cells in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            records.append(cells)
            if len(records) > MAX_ROWS_ABOVE_HEADER:
                break
    return records
