"""The table on one sheet of an Excel workbook."""

import contextlib
import datetime
import itertools
import re
import warnings
from pathlib import Path
from typing import Any, Iterator, List, Sequence

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError, suggest
from rl_estimator.offline.questions import ask
from rl_estimator.offline.table_files import MAX_ROWS_ABOVE_HEADER, TextFile, header_rank
from rl_estimator.specs.labels import plain
from rl_estimator.system.importing import import_extra

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_USUAL_BYTES_A_CELL = 6
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_BREAKS = re.compile(r"[\r\n\x1f]+")


class Workbook(TextFile):
    """A formula gives the value that was saved with it."""

    is_from_spreadsheet = True

    def __init__(self, path: Path, scratch: Path, wanted: Sequence[str], data: DataConfig) -> None:
        self.path, self._copy = path, scratch
        self._mark = "," if data.decimal == "comma" else "."
        with self._open() as book:
            headers = {sheet.title: self._header(sheet, wanted) for sheet in self._sheets(book, data)}
        headers = {title: header for title, header in headers.items() if header}
        if not headers:
            raise UserError(f"{path} holds no table.")
        most = max(rank[0] for rank, _, _ in headers.values())
        self._title, *rivals = [title for title, (rank, _, _) in headers.items() if rank[0] == most]
        if rivals and most:
            sheets = ", ".join([self._title, *rivals])
            ask(
                data,
                UserError(f"{path} has these columns on the sheets {sheets:.300}. Set data.sheet to one."),
            )
        _, self._header_row, self.names = headers[self._title]
        self.types = ["VARCHAR"] * len(self.names)
        self.estimated_rows = path.stat().st_size // (_USUAL_BYTES_A_CELL * len(self.names))

    def rows(self) -> Iterator[Sequence[Any]]:
        return (values for _, values in self._numbered_rows())

    def _records(self) -> Iterator[List[str]]:
        return ([*map(self._text, values), f"{row}\n"] for row, values in self._numbered_rows())

    def _numbered_rows(self) -> Iterator[Any]:
        """Without the empty ones, and without notes beside the table."""
        with self._open() as book:
            sheet = book[self._title]
            sheet.reset_dimensions()  # Some writers state too few rows.
            first = self._header_row + 1
            rows = sheet.iter_rows(min_row=first, max_col=len(self.names), values_only=True)
            for row, values in enumerate(rows, first):
                if any(value is not None and str(value).strip() for value in values):
                    yield row, values

    def _sheets(self, book: Any, data: DataConfig) -> List[Any]:
        if data.sheet is None:
            return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        named = [sheet for sheet in book.worksheets if plain(sheet.title) == plain(data.sheet)]
        if not named:
            hint = suggest(data.sheet, book.sheetnames) or f" It has: {', '.join(book.sheetnames):.300}."
            raise UserError(f"{self.path} has no sheet {data.sheet}, which data.sheet names.{hint}")
        return named

    def _header(self, sheet: Any, wanted: Sequence[str]) -> Any:
        """Its rank, its row and its names; or None for an empty sheet."""
        sheet.reset_dimensions()
        candidates = []
        for row, values in enumerate(itertools.islice(sheet.values, MAX_ROWS_ABOVE_HEADER + 1), 1):
            names = list(map(self._text, values))
            while names and not names[-1].strip():
                names.pop()
            candidates += [(header_rank(names, row, wanted), row, names)] if names else []
        return max(candidates, key=lambda header: header[0], default=None)

    def _text(self, value: Any) -> str:
        if isinstance(value, float):
            text = repr(value)  # With a fourth decimal, nobody can take 1.125 for thousands.
            return (f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text).replace(".", self._mark)
        if isinstance(value, datetime.datetime) and value.time() == datetime.time():
            value = value.date()
        return "" if value is None else _BREAKS.sub(" ", str(value))

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        openpyxl = import_extra("openpyxl", "tables")
        try:
            with self.path.open("rb") as file, warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it would not save.
                yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except UserError:
            raise
        except Exception as error:  # Those of zip, XML and openpyxl have no base class in common.
            raise UserError(
                f"{self.path} cannot be read as a workbook ({error!s:.200}). If it has a password, remove "
                "that. Otherwise save it again from Excel, as .xlsx or as CSV."
            ) from None
