"""A pandas DataFrame or an Arrow table, read as a file is. Neither library is imported here."""

import contextlib
from typing import Any, Iterator, Sequence

from rl_estimator.offline.table_files import Query, TypedFile

IN_MEMORY = "memory://table"  # Stands in `data.files` for a frame.
_TYPED = "iufbM"  # NumPy's kinds for numbers, flags and times.


def is_frame(given: Any) -> bool:
    return _is_pandas(given) or _is_arrow(given)


def _is_pandas(given: Any) -> bool:
    return hasattr(given, "iloc") and hasattr(given, "columns")


def _is_arrow(given: Any) -> bool:
    return hasattr(given, "column_names") and hasattr(given, "rename_columns")


class Frame(TypedFile):
    """An index that has a name is a column."""

    path = "The table in memory"

    def __init__(self, frame: Any, database: Any) -> None:
        self._database = database
        if _is_pandas(frame):
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            self._frame = frame.reset_index(levels) if levels else frame
            self.names = list(map(str, self._frame.columns))
        else:
            self._frame, self.names = frame, list(frame.column_names)
        self.estimated_rows = len(frame)
        self._register(self._frame[:0], range(len(self.names)))
        described = database.execute("DESCRIBE frame").fetchall()
        self.types = ["VARCHAR" if column[1].startswith("ENUM") else column[1] for column in described]
        for position, dtype in enumerate(self._frame.dtypes if _is_pandas(frame) else ()):
            if dtype.kind not in _TYPED:  # Without rows, DuckDB cannot tell that they are text.
                self.types[position] = "VARCHAR"

    @contextlib.contextmanager
    def _select(self, positions: Sequence[int]) -> Iterator[Query]:
        self._register(self._frame, sorted(set(positions)))
        yield Query("FROM frame", [])

    def _register(self, frame: Any, positions: Sequence[int]) -> None:
        names = [f"p{position}" for position in positions]
        if _is_pandas(frame):
            columns = {name: _plain(frame.iloc[:, position]) for name, position in zip(names, positions)}
            picked = frame.iloc[:, :0].reset_index(drop=True).assign(**columns)
        else:
            picked = frame.select(list(positions)).rename_columns(names)
        self._database.execute("DROP VIEW IF EXISTS frame").fetchall()  # No result may be open.
        self._database.register("frame", picked)


def _plain(column: Any) -> Any:
    """Objects become text, since DuckDB would guess their type from a sample, and knows no intervals."""
    column = column.reset_index(drop=True)
    if column.dtype.kind in _TYPED:
        return column.astype("float32") if column.dtype.name == "float16" else column
    return column.astype(object).map(str, na_action="ignore").astype(object).where(column.notna(), None)
