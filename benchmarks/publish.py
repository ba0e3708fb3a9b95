"""Writes the marked tables of docs/measurements from the result files, and draws the curves.

The sentences around the tables, and the README's headline figures, are left for you to check.
"""

import json
import re
import sys
from pathlib import Path
from typing import Dict

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import decision_tables  # noqa: E402
import logs_tables  # noqa: E402
import scores_tables  # noqa: E402
import speed_tables  # noqa: E402
import suite_tables  # noqa: E402

_MARKED = re.compile(r"(<!-- tables: (\w+) -->\n).*?(<!-- end of tables -->)", re.DOTALL)


def pages() -> Dict[Path, str]:
    """Each page as it should be."""
    speed = json.loads((HERE / "results" / "speed.json").read_text())["parts"]
    tables = {"speed": speed_tables.tables(speed)}
    for source in (scores_tables, suite_tables, decision_tables, logs_tables):
        tables.update(source.tables())
    paths = [HERE.parent / "docs" / "measurements" / name for name in ("results.md", "speed.md")]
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
