"""Writes a table again with more columns, as CSV, Parquet or a workbook. No cell becomes a formula."""

import csv
import gzip
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterable, Sequence

from rl_estimator.errors import UserError, WriteError
from rl_estimator.offline.cells import Cells
from rl_estimator.offline.table_files import PARQUET_SUFFIXES, CsvFile, is_nested, is_numeric
from rl_estimator.storage.files import TEMPORARY, sync
from rl_estimator.system.importing import import_extra

Rows = Iterable[Sequence[Any]]

MAX_SHEET_ROWS = (1 << 20) - 1  # Below the header.
_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", *PARQUET_SUFFIXES)
_RISKY_STARTS = frozenset("=@+- \t\r\n")
_MONEY = r"\s?[$¢-¥\u20a0-\u20bf%]?"
_FORMULA = re.compile(rf"\s*([=@]|[-+](?!{_MONEY}[\d.,' ]*([eE][-+]?\d+)?{_MONEY}\s*\Z))")
_CELLS_A_ROW_GROUP = 1 << 20


def checked_output(out: Any, inputs: Sequence[Any]) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise UserError(
            f"Give the output a file's name that ends in .csv, .csv.gz, .tsv, .xlsx or .parquet, not {path}."
        )
    if path.exists() and any(isinstance(file, Path) and path.samefile(file) for file in inputs):
        raise UserError(f"{path} is the table itself. Give the output another name.")
    return path


def require_room(path: Path, rows: int) -> None:
    if path.suffix.lower() == ".xlsx" and rows > MAX_SHEET_ROWS:
        raise UserError(
            f"A sheet holds {MAX_SHEET_ROWS:,} rows, and the table has {rows:,}. Write CSV or Parquet."
        )


def write_table(path: Path, cells: Cells, added: Dict[str, str], rows: Rows) -> None:
    """Whole, or not at all. `rows` have the input's columns and then the `added`, whose types that gives."""
    temporary, suffix = path.with_name(f"{path.name}.{os.getpid()}{TEMPORARY}"), path.suffix.lower()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(temporary, cells, added, rows)
        elif suffix == ".xlsx":
            _write_workbook(temporary, cells, added, rows)
        else:
            _write_csv(temporary, cells, added, rows, [own.lower() for own in path.suffixes[-2:]])
        sync(temporary)
        os.replace(temporary, path)
    except (OSError, import_extra("duckdb", "tables").IOException) as error:
        cause = getattr(error, "strerror", None) or error
        raise WriteError(f"Cannot write {path}: {cause}. Free some space, or choose another place.") from None
    finally:
        if os.path.exists(temporary):
            temporary.unlink()


def _write_csv(path: Path, cells: Cells, added: Dict[str, str], rows: Rows, suffixes: Sequence[str]) -> None:
    """With the input's separator and decimal mark. Excel knows UTF-8 only by a byte order mark."""
    source = cells.files[0]
    mark = "," if source.has_decimal_comma else "."
    separator = "\t" if ".tsv" in suffixes else source.separator or ","

    def text(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if _FORMULA.match(value) else value
        return repr(value).replace(".", mark) if isinstance(value, float) else value

    opener: Any = gzip.open if suffixes[-1] == ".gz" else open
    with opener(
        path, "wt", encoding="utf-8-sig" if source.is_from_spreadsheet else "utf-8", newline=""
    ) as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(map(text, [*source.names, *added]))
        writer.writerows(
            [x if type(x) is str and x[:1] not in _RISKY_STARTS else text(x) for x in row] for row in rows
        )


def _write_workbook(path: Path, cells: Cells, added: Dict[str, str], rows: Rows) -> None:
    """A CSV file's cell is a number only if that loses nothing, so 007 and long ids stay text."""
    openpyxl, source = import_extra("openpyxl", "tables"), cells.files[0]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("decisions")
    number = re.compile(
        rf"-?(0|[1-9][0-9]{{0,14}})([{',' if source.has_decimal_comma else '.'}][0-9]+)?(e[-+][0-9]{{2}})?"
    )
    may_be_number = [
        is_numeric(kind) or (isinstance(source, CsvFile) and not cells.is_spelled(name))
        for name, kind in zip(source.names, source.types)
    ] + [False] * len(added)

    def cell(value: Any, is_converted: bool = False) -> Any:
        if not isinstance(value, str):
            return value
        if is_converted and number.fullmatch(value):
            return float(value.replace(",", "."))
        text = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(" ", value))
        text.data_type = "s"
        return text if value else None

    try:
        sheet.append(list(map(cell, [*source.names, *added])))
        for row in rows:
            sheet.append(list(map(cell, row, may_be_number)))
    except BaseException:
        sheet.close()
        raise
    book.save(path)


def _write_parquet(path: Path, cells: Cells, added: Dict[str, str], rows: Rows) -> None:
    """Columns keep their types. Those of a CSV file or a workbook, and nested ones, are text."""
    duckdb, source = import_extra("duckdb", "tables"), cells.files[0]
    kinds = zip(*(file.types for file in cells.files))
    types = [own[0] if len(set(own)) == 1 and not is_nested(own[0]) else "VARCHAR" for own in kinds]
    columns = {f"c{index}": kind for index, kind in enumerate([*types, *added.values()])}
    names = [name or f"column{index}" for index, name in enumerate([*source.names, *added])]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="rl-estimator-") as copy:
        csv.writer(copy, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        copy.flush()
        form = {
            "delimiter": ",",
            "quotechar": '"',
            "escapechar": '"',
            "buffer_size": 1 << 22,
            "parallel": False,
        }
        table = cells.database.read_csv(copy.name, columns=columns, header=False, auto_detect=False, **form)
        named = table.project(
            *(duckdb.ColumnExpression(own).alias(name) for own, name in zip(columns, names))
        )
        named.write_parquet(str(path), row_group_size=max(2048, _CELLS_A_ROW_GROUP // len(names)))
