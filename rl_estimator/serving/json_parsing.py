"""Parses a request's JSON within limits of time and memory, and lets other threads run meanwhile."""

import functools
import itertools
import json
import re
from typing import Any, Dict, List, Tuple

import numpy as np

from rl_estimator.errors import UserError

MAX_NESTING = 32
# Beyond a full batch. It lets an ordinary mistake reach the parser, whose errors say more.
SPARE_VALUES = 100_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_LONG_NUMBER = re.compile(rb"(?<![\d.])\d{100}")  # Python reads an integer in quadratic time.
_BLOCK_BYTES = 1 << 18  # Other threads get a turn between two blocks.
_decoder: Any = json.decoder


def screen(body: bytes, row_shapes: Dict[str, List[int]], max_batch: int) -> None:
    """Refuses a body by its bytes alone, where parsing it would cost too much."""
    if len(body) > SPARE_VALUES and _outgrows_a_batch(body, row_shapes, max_batch):
        shapes = ", ".join(f"{name} {shape}" for name, shape in row_shapes.items())
        raise UserError(
            f"The body holds more values, lists or text than a batch can. The limit is {max_batch:,} rows "
            f"(--max_batch), each of these shapes: {shapes:.200}."
        )
    if _nests_too_deep(body):
        raise UserError(f"The JSON's nesting is deeper than the limit of {MAX_NESTING}.")
    for start in range(0, len(body), _BLOCK_BYTES):
        if _LONG_NUMBER.search(body, start, start + _BLOCK_BYTES + 100):
            raise UserError("A number has 100 digits or more, which is out of range.")


def _outgrows_a_batch(body: bytes, row_shapes: Dict[str, List[int]], max_batch: int) -> bool:
    """Parsed, `[],` takes 25 times its bytes. So lists and text must be in proportion to the numbers."""
    numbers = sum(int(np.prod(shape)) for shape in row_shapes.values())
    scalars = sum(not shape for shape in row_shapes.values())  # Each may be a label, as {"b64": "..."}.
    containers = 1 + scalars + sum(map(_list_count, row_shapes.values()))
    commas = body.count(b",")
    rows = min(max_batch, commas // numbers + 1)
    return (
        commas > max_batch * numbers + SPARE_VALUES
        or body.count(b"[") + body.count(b"{") > rows * containers + SPARE_VALUES
        or body.count(b'"') // 2 > rows * (len(row_shapes) + 2 * scalars) + SPARE_VALUES
    )


def _list_count(shape: List[int]) -> int:
    return functools.reduce(lambda inner, size: 1 + size * inner, reversed(shape), 0)


def _nests_too_deep(body: bytes) -> bool:
    """The parser recurses. Brackets inside strings do not count."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    if len(marks) <= MAX_NESTING:
        return False
    depth, in_string = 0, False
    for start in range(0, len(marks), _BLOCK_BYTES):
        codes = np.frombuffer(marks[start : start + _BLOCK_BYTES], np.uint8)
        quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        depths = depth + np.cumsum(_DEPTH_CHANGE[codes] * ~quoted, dtype=np.int64)
        if depths.max() > MAX_NESTING:
            return True
        depth, in_string = depths[-1], quoted[-1]
    return False


def parse_by_row(text: str, max_batch: int, inputs: int) -> Any:
    """As `json.loads`, which would stop every other thread until its end. Too many rows are refused."""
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
