"""Refuses a request's JSON by its bytes alone, where parsing it would cost too much time or memory."""

import functools
import re
from typing import Dict, List

import numpy as np

from rl_estimator.errors import UserError

MAX_NESTING = 32
# Beyond a full batch. It lets an ordinary mistake reach the parser, whose errors say more.
SPARE_VALUES = 100_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_LONG_NUMBER = re.compile(rb"(?<![\d.])\d{100}")  # Python reads an integer in quadratic time.
_BLOCK_BYTES = 1 << 18  # Other threads get a turn between two blocks.


def screen(body: bytes, row_shapes: Dict[str, List[int]], max_batch: int) -> None:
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
    containers = 1 + sum(map(_list_count, row_shapes.values()))
    commas = body.count(b",")
    rows = min(max_batch, commas // numbers + 1)
    return (
        commas > max_batch * numbers + SPARE_VALUES
        or body.count(b"[") + body.count(b"{") > rows * containers + SPARE_VALUES
        or body.count(b'"') // 2 > rows * len(row_shapes) + SPARE_VALUES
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
