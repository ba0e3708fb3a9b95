"""The pieces of HTML that the parts of a report share."""

import base64
import html
from typing import Iterable, Sequence, Tuple


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells are HTML already."""
    lines = ["".join(f"<th>{cell}</th>" for cell in header)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<div class="table"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def figures(pictures: Iterable[Tuple[str, bytes]]) -> str:
    """From titles, as plain text, and SVG."""
    shown = [
        f'<figure><figcaption>{html.escape(title)}</figcaption><img alt="{html.escape(title)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"></figure>'
        for title, svg in pictures
    ]
    return f'<div class="charts">{"".join(shown)}</div>' if shown else "<p>Nothing is logged yet.</p>"
