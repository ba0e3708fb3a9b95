"""Writes the marked tables of docs/measurements from the result files, and draws the curves.

The sentences around the tables, and the README's headline figures, are left for you to check.
"""

import json
import re
from pathlib import Path
from typing import Dict

from benchmarks import RESULTS, ROOT
from benchmarks.decisions import tables as decision_tables
from benchmarks.logs import tables as logs_tables
from benchmarks.operations import tables as operations_tables
from benchmarks.presets import tables as scores_tables
from benchmarks.rules import tables as rules_tables
from benchmarks.speed import tables as speed_tables
from benchmarks.suite import tables as suite_tables

_MARKED = re.compile(r"(<!-- tables: (\w+) -->\n).*?(<!-- end of tables -->)", re.DOTALL)


def pages() -> Dict[Path, str]:
    """Each page as it should be."""
    speed = json.loads((RESULTS / "speed.json").read_text())["parts"]
    tables = {"speed": speed_tables.tables(speed)}
    for source in (
        scores_tables,
        suite_tables,
        rules_tables,
        decision_tables,
        logs_tables,
        operations_tables,
    ):
        tables.update(source.tables())
    paths = [
        ROOT / "docs" / "measurements" / name
        for name in ("results.md", "logs.md", "speed.md", "operations.md")
    ]
    texts = {
        path: _MARKED.sub(lambda found: f"{found[1]}\n{tables.pop(found[2])}\n\n{found[3]}", path.read_text())
        for path in paths
    }
    if tables:
        raise SystemExit(f"No page has a place for these tables: {', '.join(tables)}. Add their marks.")
    return texts


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
    scores_tables.draw_curves()
