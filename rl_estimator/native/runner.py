"""A piece of graph as a function of this process, which runs it once for each row of its inputs."""

import ctypes
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

import numpy as np

from rl_estimator.native import compiler, source
from rl_estimator.native.arrays import Buffer
from rl_estimator.native.ops import OPS, translate
from rl_estimator.native.piece import CannotCompile, Shape, describe
from rl_estimator.native.program import Program
from rl_estimator.system.compat import Tensor

# Denormal numbers are slow, and TensorFlow's threads round them to 0. Here they are 0 on every thread.
_ENTRY = """
void run(void *const *memory, long count) {
#ifdef __SSE__
    const unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
    for (long turn = 0; turn < count; turn++) once(memory, turn);
#ifdef __SSE__
    __builtin_ia32_ldmxcsr(mode);
#endif
}
"""


class Compiled:
    """Making one raises CannotCompile if the graph or the machine does not allow it."""

    def __init__(
        self,
        feeds: Mapping[Tensor, Shape],
        fetches: List[Tensor],
        session_config: Any,
        guards: Optional[Mapping[Any, Tensor]] = None,
    ) -> None:
        lanes = compiler.find_compiler().lanes
        piece = describe(feeds, fetches, OPS, session_config, guards)
        self.program = program = translate(piece, lanes)
        by_handle = {variable.handle.name: variable for variable in _variables(fetches[0].graph)}
        if not by_handle.keys() >= set(piece.variables):
            raise CannotCompile("the graph's collections lack one of its variables")
        self.variables = [by_handle[name] for name in piece.variables]
        self.written = [program.variables.index(buffer) for buffer in program.written()]  # Places in those.
        self.constants = [buffer for buffer in program.buffers() if buffer.contents is not None]
        self.places, self.pools = program.scratch()
        self.source = self._source(program)
        self.function = compiler.load(self.source).run
        self.function.restype = None

    def _source(self, program: Program) -> str:
        """`memory` points to the feeds, results, variables, constants and pools, in that order."""
        by_turn = [*program.feeds, *program.results]
        listed = [*by_turn, *program.variables, *self.constants]
        addresses: Dict[Buffer, str] = {}
        for place, buffer in enumerate(listed):
            turn = f" + turn * {buffer.size}" if place < len(by_turn) else ""
            addresses[buffer] = f"({source.c_type(buffer.dtype)} *)memory[{place}]{turn}"
        pools = {dtype: len(listed) + place for place, dtype in enumerate(self.pools)}
        for buffer, start in self.places.items():
            addresses[buffer] = f"({source.c_type(buffer.dtype)} *)memory[{pools[buffer.dtype]}] + {start}"
        definitions, statements = source.write(program, addresses)
        body = "\n".join(source.indented(statements))
        return f"{definitions}\nSTEP once(void *const *memory, long turn) {{\n{body}\n}}\n{_ENTRY}"


class Runner:
    """Memory for compiled code. `variables` are the caller's to fill, and a run may change them."""

    def __init__(self, compiled: Compiled, by_row: bool = False) -> None:
        """`by_row` says that the tensors are batches of one row, whose axis the turns' then replaces."""
        self._by_row = by_row
        self.on_leaving_python: Callable[[], None] = lambda: None
        self._program, self._function = compiled.program, compiled.function
        self.variables = [_aligned(buffer.shape, buffer.dtype) for buffer in self._program.variables]
        constants = [np.require(buffer.contents, requirements="CA") for buffer in compiled.constants]
        pools = [_aligned((size,), dtype) for dtype, size in compiled.pools.items()]
        self._lasting = [*self.variables, *constants, *pools]
        self._calls: Dict[int, Any] = {}
        self._make_room(1)

    def load(self, values: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self.variables, values):
            variable[...] = value

    def run(self, count: int, arrays: Sequence[Any]) -> List[np.ndarray]:
        """Each array has a row for each of `count` turns, or broadcasts to that. So have the results."""
        feeds, results, turns = self._calls.get(count) or self._prepare(count)
        for feed, array in zip(feeds, arrays):
            feed[...] = array
        self.on_leaving_python()
        self._function(self._pointers, turns)
        return [result.copy() for result in results]

    def _prepare(self, count: int) -> Any:
        if count > self._room:
            self._make_room(count)
        feeds, results = (
            [array[:count, 0] if self._by_row and array.ndim > 1 else array[:count] for array in arrays]
            for arrays in (self._feeds, self._results)
        )
        return self._calls.setdefault(count, (feeds, results, ctypes.c_long(count)))

    def _make_room(self, count: int) -> None:
        self._room, self._calls = count, {}
        self._feeds, self._results = (
            [_aligned((count, *buffer.shape), buffer.dtype) for buffer in buffers]
            for buffers in (self._program.feeds, self._program.results)
        )
        arrays = [*self._feeds, *self._results, *self._lasting]
        self._pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _variables(graph: Any) -> List[Any]:
    listed = [*graph.get_collection("variables"), *graph.get_collection("local_variables")]
    return [variable for variable in listed if hasattr(variable, "handle")]


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Zeros, at the start of a cache line."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
