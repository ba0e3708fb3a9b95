"""One CSV or Parquet file: its columns' names, and the SQL that gives its rows.

Python's `csv` alone decides what a CSV file holds, and hands DuckDB a copy that has no quotes. DuckDB's own
reader passes over an open quote and a damaged gzip stream, even in its strict mode.
"""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import operator
import re
import urllib.parse
import zlib
from pathlib import Path
from typing import Any, ContextManager, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from rl_estimator.errors import UserError
from rl_estimator.specs.labels import plain
from rl_estimator.system.importing import import_extra

MAX_ROWS_ABOVE_HEADER = 50
MAX_LINE_BYTES = 1 << 20
PARQUET_SUFFIXES = (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_COPY_SEPARATOR = "\x1f"
_NUMERIC = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_NESTED = ("[", "STRUCT", "MAP", "BLOB")
_SAMPLE_BYTES = 4 * MAX_LINE_BYTES
_USUAL_GZIP_RATIO = 3
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")
_QUOTE_REMEDY = 'Remove the stray quote. A cell that holds one is written as "12"" pipe".'
_NOT_TEXT = "is not text in one encoding: UTF-8, UTF-16 with its mark, or Windows-1252. Save it as CSV UTF-8."
_ROWS_A_BLOCK = 2048


class Query(NamedTuple):
    """Gives the wanted columns as c0, c1, ..., and `row`, which counts as a spreadsheet does."""

    sql: str
    parameters: List[Any]


class TableFile:
    """What `Cells` knows of a table."""

    path: Any  # Names it in a message.
    names: List[str]
    types: List[str]  # DuckDB's.
    estimated_rows: int
    buffer_bytes = 0  # What DuckDB must hold at once to read it.
    separator: Optional[str] = None
    has_decimal_comma = False  # Known once it is loaded.
    is_from_spreadsheet = False

    def query(self, positions: Sequence[int]) -> ContextManager[Query]:
        raise NotImplementedError

    def rows(self) -> Iterator[Sequence[Any]]:
        """The same rows as `query` gives, with all their cells as they stand. An empty one may be None."""
        raise NotImplementedError


class TextFile(TableFile):
    """Python reads it, and each cell reaches DuckDB as text."""

    _copy: Path

    @contextlib.contextmanager
    def query(self, positions: Sequence[int]) -> Iterator[Query]:
        pick = operator.itemgetter(*positions, -1)
        with self._copy.open("w", encoding="utf-8", newline="") as copy:
            copy.write("\n")  # DuckDB takes the first line's ending for that of all.
            copy.writelines(map(_COPY_SEPARATOR.join, map(pick, self._records())))
        types = "".join(f"c{index}: 'VARCHAR', " for index in range(len(positions)))
        sql = f"""FROM read_csv(?, delim = ?, columns = {{{types}'row': 'BIGINT'}}, header = false,
            auto_detect = false, quote = '', escape = '', compression = 'none', parallel = false,
            hive_partitioning = false, max_line_size = {MAX_LINE_BYTES}, buffer_size = {_SAMPLE_BYTES})"""
        yield Query(sql, [str(self._copy), _COPY_SEPARATOR])
        self._copy.unlink()

    def _records(self) -> Iterator[List[str]]:
        """The rows that hold anything. Each gains a last cell, with its number and a line ending."""
        raise NotImplementedError


class TypedFile(TableFile):
    """DuckDB reads it."""

    _database: Any

    @contextlib.contextmanager
    def query(self, positions: Sequence[int]) -> Iterator[Query]:
        for position in positions:
            if is_nested(self.types[position]):
                raise UserError(
                    f"{self.path}: the column {self.names[position]} holds {self.types[position]:.80}. "
                    "Give each number or word a column of its own."
                )
        picked = "".join(f"p{position} AS c{index}, " for index, position in enumerate(positions))
        with self._select(positions) as source:
            yield Query(f"SELECT {picked} NULL::BIGINT AS row {source.sql}", source.parameters)

    def rows(self) -> Iterator[Sequence[Any]]:
        texts = ", ".join(f"p{position}::VARCHAR" for position in range(len(self.names)))
        with self._select(range(len(self.names))) as source:
            result = self._database.execute(f"SELECT {texts} {source.sql}", source.parameters)
            for block in iter(lambda: result.fetchmany(_ROWS_A_BLOCK), []):
                yield from block

    def _select(self, positions: Sequence[int]) -> ContextManager[Query]:
        """A FROM clause that has at least these columns, as p0, p1, ..."""
        raise NotImplementedError


class CsvFile(TextFile):
    separator: str

    def __init__(self, path: Path, scratch: Path, wanted: Sequence[str]) -> None:
        self.path, self._copy = path, scratch
        self._is_zipped = path.suffix.lower() == ".gz"
        self._encoding = ""  # While only ASCII has been seen.
        self._find_encoding(most_blocks=_SAMPLE_BYTES // MAX_LINE_BYTES + 1)
        with self._open() as file:
            text = file.read(_SAMPLE_BYTES)
        if "\0" in text:
            raise UserError(f"{path} {_NOT_TEXT}")
        if max(map(len, text.splitlines()), default=0) > MAX_LINE_BYTES:
            raise UserError(f"{path} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        candidates = [
            (header_rank(cells, row, wanted), row, lines, separator, cells)
            for separator in _SEPARATORS
            for row, (cells, lines) in enumerate(_first_records(text, separator), 1)
        ]
        if not text.strip() or not candidates:
            raise UserError(f"{path} holds no table.")
        _, self._header_row, self._header_lines, self.separator, self.names = max(
            candidates, key=operator.itemgetter(0)
        )
        while len(self.names) > 1 and not self.names[-1].strip():
            self.names.pop()
        self.types = ["VARCHAR"] * len(self.names)
        size = path.stat().st_size * (_USUAL_GZIP_RATIO if self._is_zipped else 1)
        self.estimated_rows = size * max(text.count("\n"), 1) // len(text)

    def rows(self) -> Iterator[Sequence[Any]]:
        width = len(self.names)
        return (cells[:width] for cells in self._records(keeps_breaks=True))

    def _find_encoding(self, most_blocks: Optional[int] = None) -> None:
        """ftfy is given the first block that is not ASCII. Each ends with a line, so no character is cut."""
        with self._open("rb") as file:
            blocks = iter(lambda: file.read(MAX_LINE_BYTES) + file.readline(MAX_LINE_BYTES), b"")
            block = next((x for x in itertools.islice(blocks, most_blocks) if not x.isascii()), b"")
            if block:
                block += b"\n" * (len(block) % 2)  # In UTF-16, a line ending has a second byte.
                found = import_extra("ftfy", "tables").guess_bytes(block)[1]
                is_utf8 = found.startswith("utf-8")
                self._encoding = "utf-8-sig" if is_utf8 else found
                self.is_from_spreadsheet = not is_utf8 or block.startswith(codecs.BOM_UTF8)

    def _records(self, keeps_breaks: bool = False) -> Iterator[List[str]]:
        if not self._encoding:
            self._find_encoding()
        width, row, line = len(self.names), self._header_row, 0
        padding = re.compile(rf'" +(?=[{self.separator}\r\n]|$)')
        with self._open() as file, _long_cells():
            below = itertools.islice(file, self._header_lines, None)
            lines = (padding.sub('"', text) if '" ' in text else text for text in below)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    row, line = row + 1, line + 1
                    if reader.line_num != line:
                        cells, line = (
                            cells if keeps_breaks else self._on_one_line(cells, row),
                            reader.line_num,
                        )
                    if len(cells) != width or not cells[0].strip():
                        if not "".join(cells).strip():
                            continue
                        if len(cells) < width or "".join(cells[width:]).strip():
                            raise UserError(
                                f"{self.path}, row {row} does not have the header's {width} cells. Mend that "
                                "row. A cell that holds the separator needs quotes around it."
                            )
                    cells.append(f"{row}\n")
                    yield cells
            except csv.Error as error:
                raise UserError(
                    f"{self.path}, row {row + 1} has a quote that does not close at the end of its cell, or "
                    f"is damaged ({error}). {_QUOTE_REMEDY}"
                ) from None

    def _on_one_line(self, cells: List[str], row: int) -> List[str]:
        """Two stray quotes, such as ditto marks, make one well-formed cell of the rows between them."""
        for index, cell in enumerate(cells[: len(self.names)]):
            lines = [line.split(self.separator) for line in re.split(r"\r\n?|\n", cell)]
            before, after = cells[:index], cells[index + 1 : len(self.names)]
            if len(lines) > 1 and len(lines[0]) > len(after) and len(lines[-1]) > len(before):
                swallowed = lines[-1][:index] + lines[0][len(lines[0]) - len(after) :]
                pairs = [pair for pair in zip(before + after, swallowed) if _NUMBER.fullmatch(pair[0])]
                if 2 * sum(bool(_NUMBER.fullmatch(other)) for _, other in pairs) >= len(pairs):
                    raise UserError(
                        f"{self.path}, row {row}, column {self.names[index]}, opens a quote that takes in "
                        f"the row below. {_QUOTE_REMEDY}"
                    )
        return [re.sub(r"[\r\n]+", " ", cell) for cell in cells]

    @contextlib.contextmanager
    def _open(self, mode: str = "rt") -> Iterator[Any]:
        opener: Any = gzip.open if self._is_zipped else open
        text = {"encoding": self._encoding or "utf-8", "newline": ""} if mode == "rt" else {}
        try:
            with opener(self.path, mode, **text) as file:
                yield file
        except UnicodeDecodeError:
            raise UserError(f"{self.path} {_NOT_TEXT}") from None
        except (OSError, EOFError, zlib.error) as error:
            remedy = " It is cut short or damaged, so copy it again." if self._is_zipped else ""
            raise UserError(f"{self.path} cannot be read: {error}.{remedy}") from None


class ParquetFile(TypedFile):
    """A folder such as `year=2025` on its path gives a column, as the writers of partitions mean it."""

    def __init__(self, path: Path, scratch: Path, database: Any) -> None:
        self.path, self._link, self._database = path, str(scratch), database
        scratch.symlink_to(path.resolve())  # DuckDB would take `*` in the path for a pattern.
        described = database.execute("DESCRIBE FROM read_parquet(?, hive_partitioning = false)", [self._link])
        types = {column[0]: column[1] for column in described.fetchall()}
        parts = (urllib.parse.unquote(part).partition("=") for part in path.parent.parts if "=" in part)
        self._partitions = {
            name: value.replace("__HIVE_DEFAULT_PARTITION__", "")
            for name, _, value in parts
            if plain(name) not in map(plain, types)
        }
        self.names = [*types, *self._partitions]
        self.types = [*types.values(), *["VARCHAR"] * len(self._partitions)]
        groups = """SELECT max(row_group_num_rows) AS count,
            sum(total_compressed_size + total_uncompressed_size) AS bytes
            FROM parquet_metadata(?) GROUP BY row_group_id"""
        sizes = database.execute(f"SELECT sum(count), max(bytes) FROM ({groups})", [self._link]).fetchone()
        # DuckDB may hold a whole row group at once.
        self.estimated_rows, self.buffer_bytes = (size or 0 for size in sizes)

    @contextlib.contextmanager
    def _select(self, positions: Sequence[int]) -> Iterator[Query]:
        columns = ", ".join(f"p{position}" for position in range(len(self.names)))
        partitions = ", ?::VARCHAR" * len(self._partitions)
        sql = (
            f"FROM (SELECT *{partitions} FROM read_parquet(?, hive_partitioning = false)) AS file({columns})"
        )
        yield Query(sql, [*self._partitions.values(), self._link])


def header_rank(cells: Sequence[str], row: int, wanted: Sequence[str]) -> Tuple[int, bool, int]:
    """The header is the first row that has the most of the wanted names. With none, it is the widest."""
    found = len(set(map(plain, wanted)).intersection(map(plain, cells)))
    return found, len(cells) > 1, -row if found else len(cells)


def is_parquet(path: Path) -> bool:
    """Hive and Athena write files that have no suffix."""
    if path.suffix:
        return path.suffix.lower() in PARQUET_SUFFIXES
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"PAR1"
    return False


def is_numeric(sql_type: str) -> bool:
    return sql_type != "INTERVAL" and any(mark in sql_type for mark in _NUMERIC)


def is_nested(sql_type: str) -> bool:
    return any(mark in sql_type for mark in _NESTED)


def _first_records(text: str, separator: str) -> List[Tuple[List[str], int]]:
    """Each with the count of lines up to its end. Titles may hold anything, so this is not strict."""
    records: List[Tuple[List[str], int]] = []
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # With a wrong separator, a quote may never close.
        for cells in itertools.islice(reader, MAX_ROWS_ABOVE_HEADER + 1):
            records.append((cells, reader.line_num))
    return records


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    """The limit is the whole process's, so it is put back."""
    before = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)
