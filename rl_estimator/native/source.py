"""Writes a program's steps as C: a function for each distinct loop, and the calls in order.

No name from the graph reaches the source. Steps that differ only in their memory share a function.
"""

import itertools
import re
from pathlib import Path
from typing import Dict, List, Mapping, Sequence, Tuple

import numpy as np

from rl_estimator.native.arrays import Buffer, Lookup, Value, View
from rl_estimator.native.piece import CannotCompile
from rl_estimator.native.program import ACCUMULATORS, OR_NAN, SUM, Loop, Product, Program

Axis = Tuple[int, Tuple[int, ...]]  # Its size, and each operand's stride along it. The target comes first.

_INCLUDES = "#include <math.h>\n#include <stdint.h>\n#include <string.h>\n"
_HAS_QUICK_FORM = re.compile(r"\b(expf|tanhf|logf|log1pf)\(")
_FOR_VECTORS = """\
#define LANES %d
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define STEP static __attribute__((noinline)) void
#define QUICK static inline __attribute__((always_inline))
"""


def c_type(dtype: np.dtype) -> str:
    if dtype.kind in "iu" or dtype in (np.float32, np.float64, np.bool_):
        return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(dtype.name, f"{dtype.name}_t")
    raise CannotCompile(f"the translator to C does not know tensors of {dtype}")


def write(program: Program, addresses: Mapping[Buffer, str]) -> Tuple[str, List[str]]:
    """The definitions, and the statements that run the program once. `addresses` are C expressions."""
    functions: Dict[str, str] = {}
    statements = []

    def address(view: View) -> str:
        offset = view.offset
        return f"{addresses[view.buffer]} + {offset}" if offset else addresses[view.buffer]

    for guard, steps in itertools.groupby(program.steps, lambda step: step.guard):
        calls = []
        for step in steps:
            operands, body = (
                _loop(step, program.lanes) if isinstance(step, Loop) else _product(step, program.lanes)
            )
            # Without `restrict`, since an assignment may read the variable that it writes.
            parameters = ", ".join(
                f"{'const ' if place else ''}{c_type(view.dtype)} *p{place}"
                for place, view in enumerate(operands)
            )
            text = "\n".join([f"({parameters}) {{", *indented(body), "}"])
            name = functions.setdefault(text, f"step_{len(functions)}")
            calls.append(f"{name}({', '.join(map(address, operands))});")
        statements += [f"if (*({address(guard)})) {{", *indented(calls), "}"] if guard else calls
    start = "STEP" if program.lanes else "static void"
    definitions = "\n\n".join(f"{start} {name}{text}" for text, name in functions.items())
    if program.lanes:
        definitions = _HAS_QUICK_FORM.sub(r"quick_\1(", definitions)
    prelude = _INCLUDES + (_FOR_VECTORS % program.lanes if program.lanes else "")
    return f"{prelude}\n{_with_runtime(definitions)}\n", statements


def _with_runtime(code: str) -> str:
    for paragraph in reversed(Path(__file__).with_name("runtime.h").read_text().strip().split("\n\n")):
        if any(
            f"{name}(" in code for name in re.findall(r"^(?:QUICK|static inline) \w+ (\w+)", paragraph, re.M)
        ):
            code = f"{paragraph}\n\n{code}"
    return code


def indented(lines: Sequence[str]) -> List[str]:
    return [f"    {line}" for line in lines]


def _repeated(index: str, end: int, body: List[str], start: int = 0, step: int = 1) -> List[str]:
    advance = f"{index}++" if step == 1 else f"{index} += {step}"
    return [f"for (long {index} = {start}; {index} < {end}; {advance}) {{", *indented(body), "}"]


def _nested(axes: Sequence[Axis], body: List[str], first: int = 0) -> List[str]:
    for place in reversed(range(len(axes))):
        body = _repeated(f"i{first + place}", axes[place][0], body)
    return body


def _place(axes: Sequence[Axis], operand: int) -> str:
    strides = ((f"i{place}", strides[operand]) for place, (_, strides) in enumerate(axes))
    return " + ".join(i if stride == 1 else f"{i} * {stride}" for i, stride in strides if stride) or "0"


def _axes(operands: Sequence[View], rank: int) -> List[Axis]:
    """Neighbours that every operand runs straight through become one."""
    axes: List[Axis] = []
    for size, strides in zip(operands[0].shape[:rank], zip(*(view.strides for view in operands))):
        if axes and axes[-1][1] == tuple(size * stride for stride in strides):
            size *= axes.pop()[0]
        if size > 1:
            axes.append((size, strides))
    return axes


def _cost_as_innermost(axis: Axis, lanes: int) -> Tuple[float, int]:
    size, (of_target, *of_reads) = axis
    jumps = 2 * (of_target not in (0, 1)) + sum(stride not in (0, 1) for stride in of_reads)
    return jumps + (4 if size < lanes else 0) + (0.5 if of_target == 0 else 0), -size


def _typed(text: str, dtype: np.dtype) -> str:
    text = text if dtype.kind == "f" else text.replace(OR_NAN, "")  # A compiler would warn of it.
    return text.replace("$", "f" if dtype == np.float32 else "")


def _loop(step: Loop, lanes: int) -> Tuple[List[View], List[str]]:
    operands = [step.target]
    numbers: Dict[View, int] = {}
    for view in step.reads:
        numbers[view] = next((i for i, other in enumerate(operands) if view.is_same(other)), len(operands))
        operands += [view] if numbers[view] == len(operands) else []
    axes = _axes(operands, len(step.target.shape))
    # With a shift, the turns of the loop may depend on each other, and keep their order.
    if axes and not step.shift:
        axes.append(axes.pop(min(range(len(axes)), key=lambda i: _cost_as_innermost(axes[i], lanes))))
    body: List[str] = []
    before: List[str] = []

    def element(value: Value) -> str:
        if isinstance(value, View):
            return f"p{numbers[value]}[{_place(axes, numbers[value])}]"
        if not value.arguments:
            return f"({value.text})" if value.text.startswith("-") else value.text
        arguments = [element(argument) for argument in value.arguments]
        for place, argument in enumerate(value.arguments):
            if isinstance(argument, View) and (place or not isinstance(value, Lookup)):
                # A load in only one arm of a choice, or one that the stores might change, is not vectorised.
                lines = body if any(argument.strides) else before
                arguments[place] = declared(lines, argument.dtype, arguments[place])
        return declared(body, value.dtype, _typed(value.text, value.arguments[-1].dtype).format(*arguments))

    def declared(lines: List[str], dtype: np.dtype, expression: str) -> str:
        name = f"t{len(body) + len(before)}"
        lines.append(f"const {c_type(dtype)} {name} = {expression};")
        return name

    value, target = element(step.value), f"p0[{_place(axes, 0)}]"
    if step.shift:
        target = f"p0[{_place(axes, 0)} + {element(step.shift)}]"
    kept = len(axes)
    while step.combine and not step.shift and kept and not axes[kept - 1][1][0]:
        kept -= 1
    total = "total" if kept < len(axes) else target
    body.append(f"{total} = {_typed(step.combine or '{1}', step.target.dtype).format(total, value)};")
    if not axes:
        return operands, [*before, *body]
    body = _nested(axes[-1:], body, len(axes) - 1)
    if lanes and axes[-1][0] >= lanes and not step.shift and (total == target or step.combine == SUM):
        body.insert(0, "#pragma omp simd" + ("" if total == target else " reduction(+ : total)"))
    if total == target:
        return operands, [*before, *_nested(axes[:-1], body)]
    start, end = f"{c_type(step.target.dtype)} total = {target};", f"{target} = total;"
    return operands, [*before, *_nested(axes[:kept], [start, *_nested(axes[kept:-1], body, kept), end])]


def _product(step: Product, lanes: int) -> Tuple[List[View], List[str]]:
    operands = [step.target, step.left, step.right]
    axes = _axes(operands, len(step.target.shape) - 2)
    rows, vectors = step.target.shape[-2], step.target.shape[-1] // lanes
    # Tiles of two heights, both near the most, so that none is left with too few sums to hide their latency.
    tiles = -(-rows // min(8, ACCUMULATORS // vectors))
    short, taller = divmod(rows, tiles)
    body = [
        f"{'const ' if i else ''}float *{name} = p{i} + {_place(axes, i)};" for i, name in enumerate("cab")
    ]
    for height, start, end in ((short + 1, 0, taller * (short + 1)), (short, taller * (short + 1), rows)):
        if start < end:
            body += _repeated("row", end, _tile(step, height, vectors), start, height)
    return operands, _nested(axes, body)


def _tile(step: Product, height: int, vectors: int) -> List[str]:
    """Its sums stay in registers, through the whole depth."""
    (across, deeper), cells = step.left.strides[-2:], list(itertools.product(range(height), range(vectors)))
    turn = [
        f"const vector b{j} = *(const vector *)(b + k * {step.right.strides[-2]} + {j} * LANES);"
        for j in range(vectors)
    ]
    turn += [f"s{i}_{j} += a[(row + {i}) * {across} + k * {deeper}] * b{j};" for i, j in cells]
    return [
        f"vector {', '.join(f's{i}_{j} = {{0}}' for i, j in cells)};",
        *_repeated("k", step.left.shape[-1], turn),
        *(
            f"*(vector *)(c + (row + {i}) * {step.target.strides[-2]} + {j} * LANES) "
            f"{'+=' if step.adds else '='} s{i}_{j};"
            for i, j in cells
        ),
    ]
