"""A piece of graph as plain C99, with its weights. It allocates nothing, and needs only libm."""

import textwrap
from typing import Dict, List, NamedTuple, Sequence

import numpy as np

from rl_estimator.native import source
from rl_estimator.native.arrays import Buffer, literal
from rl_estimator.native.ops import translate
from rl_estimator.native.piece import Piece


class Standalone(NamedTuple):
    definitions: str  # All are static.
    scratch: List[str]  # Declarations of arrays, with no storage class.
    scratch_bytes: int
    statements: List[str]


def standalone(piece: Piece, feeds: Sequence[str], results: Sequence[str]) -> Standalone:
    """`feeds` and `results` are C expressions for their addresses. The piece has no variables."""
    program = translate(piece, lanes=0)
    addresses: Dict[Buffer, str] = dict(zip([*program.feeds, *program.results], [*feeds, *results]))
    tables: Dict[str, str] = {}
    for buffer in program.buffers():
        if buffer.contents is not None:
            numbers = ", ".join(literal(x, buffer.dtype) for x in buffer.contents.ravel().tolist())
            table = (
                f"static const {source.c_type(buffer.dtype)} %s[{buffer.size}] = {{\n{_lines(numbers)}\n}};"
            )
            addresses[buffer] = tables.setdefault(table, f"table_{len(tables)}")
    places, pools = program.scratch()
    addresses.update({buffer: f"{_pool(buffer.dtype)} + {start}" for buffer, start in places.items()})
    functions, statements = source.write(program, addresses)
    return Standalone(
        "\n".join([functions, *(f"{table % name}\n" for table, name in tables.items())]),
        [f"{source.c_type(dtype)} {_pool(dtype)}[{size}];" for dtype, size in pools.items()],
        sum(dtype.itemsize * size for dtype, size in pools.items()),
        statements,
    )


def string_literal(text: str) -> str:
    """Its UTF-8. Any byte that could end the literal, or begin an escape or a trigraph, is in octal."""
    encoded = text.encode(errors="surrogatepass")
    return '"%s"' % "".join(chr(x) if x in _PLAIN_BYTES else f"\\{x:03o}" for x in encoded)


_PLAIN_BYTES = frozenset(x for x in range(128) if chr(x).isalnum() or chr(x) in " _-.")


def _pool(dtype: np.dtype) -> str:
    return f"scratch_{dtype.name}"


def _lines(numbers: str) -> str:
    words = numbers.split(" ")
    return textwrap.indent("\n".join(" ".join(words[i : i + 7]) for i in range(0, len(words), 7)), "    ")
