"""Parses a large request row by row. One call of `json.loads` would stop every other thread until its end."""

import itertools
import json
from typing import Any, Tuple

from rl_estimator.errors import UserError
from rl_estimator.serving.screening import SPARE_VALUES

_decoder: Any = json.decoder


def parse_by_row(text: str, max_batch: int, inputs: int) -> Any:
    """Gives what `json.loads` gives, unless the outermost lists are far longer than a batch."""
    decoder: Any = json.JSONDecoder()
    scan_whole, rows = decoder.scan_once, itertools.count()

    def scan_row(text: str, index: int) -> Tuple[Any, int]:
        if next(rows) > max_batch * inputs + SPARE_VALUES:
            raise UserError(f"The body has more rows than the limit of {max_batch:,} (--max_batch).")
        return scan_whole(text, index)

    def scan(text: str, index: int) -> Tuple[Any, int]:
        if text.startswith("{", index):
            return _decoder.JSONObject((text, index + 1), True, scan, None, None)
        if text.startswith("[", index):
            return _decoder.JSONArray((text, index + 1), scan_row)
        return scan_row(text, index)

    decoder.scan_once = scan
    return decoder.decode(text)
