"""Writes a policy as policy.c and policy.h, and builds those so that they can be checked."""

import ctypes
import re
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.model.sessions import session_config
from rl_estimator.native import compiler
from rl_estimator.native.ops import OPS
from rl_estimator.native.piece import CannotCompile, Form, describe
from rl_estimator.native.source import c_type, indented
from rl_estimator.native.standalone import standalone, string_literal
from rl_estimator.policies.description import C_HEADER, C_SOURCE
from rl_estimator.policies.policy import Predictor
from rl_estimator.policies.predictors import SessionPredictor
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays

_MOST_ON_THE_STACK = 16 << 10  # In bytes.
# The keywords of C and C++, and the macros in lower case that a compiler or a standard header may define.
_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl complex concept
    const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast
    else enum errno explicit export extern false float for friend goto i386 if imaginary inline int linux long
    math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor
    xor_eq
    """.split()
)

_HEADER = """\
/* A policy that rl_estimator exported. policy.json describes its inputs and outputs. */
#ifndef POLICY_H
#define POLICY_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Each member holds one row, flat. A label is its index. */
typedef struct policy_inputs {{
{inputs}
}} policy_inputs;

typedef struct policy_outputs {{
{outputs}
}} policy_outputs;

/* If this is not 0, zeros in `state` start an episode, and `next_state` is the next step's `state`. */
#define POLICY_STATE_SIZE {state_size}

/* One step. It works in {scratch_bytes} bytes of {where}. */
void policy_run(const policy_inputs *in, policy_outputs *out);
{labels}
#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
/* A policy that rl_estimator exported. It is C99, and needs only libm. */
#include "policy.h"

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Masks and missing values need infinity and NaN. Build policy.c without -ffast-math and -Ofast."
#endif

/* The storage class of the working memory: `static`, or nothing for the stack. */
#ifndef POLICY_SCRATCH
#define POLICY_SCRATCH{storage}
#endif

typedef char a_bool_must_be_one_byte[sizeof(bool) == 1 ? 1 : -1];

{definitions}
void policy_run(const policy_inputs *in, policy_outputs *out) {{
{body}
}}
"""


class Member(NamedTuple):
    identifier: str
    form: Form  # Of one row.

    def signature(self) -> Dict[str, Any]:
        return {"dtype": self.form.dtype.name, "shape": [-1, *self.form.shape], "tensor": self.identifier}

    def declaration(self) -> str:
        kind = "bool" if self.form.dtype == bool else c_type(self.form.dtype)
        return f"    {kind} {self.identifier}[{int(np.prod(self.form.shape))}];"


Members = Dict[str, Member]


def write_c(model: SessionPredictor, spec: EnvSpec, folder: Path) -> Dict[str, Any]:
    """Returns the `inputs` and `outputs` of policy.json. There are as many items as `spec` has."""
    inputs, outputs = (dict(sorted(tensors.items())) for tensors in (model.inputs, model.outputs))
    shapes = {field.name: field.shape for field in spec.inputs}
    rows = {x: (1, *shapes.get(name, x.shape.as_list()[1:])) for name, x in inputs.items()}
    variables = model.session.graph.get_collection("variables")
    weights = model.session.run({v.handle.name: v for v in variables if hasattr(v, "handle")})
    try:
        piece = describe(rows, list(outputs.values()), OPS, session_config(1), weights=weights)
        ins, outs = (
            _members({name: piece.forms[x.name] for name, x in tensors.items()})
            for tensors in (inputs, outputs)
        )
        code = standalone(
            piece,
            [f"(const {c_type(x.form.dtype)} *)in->{x.identifier}" for x in ins.values()],
            [f"({c_type(x.form.dtype)} *)out->{x.identifier}" for x in outs.values()],
        )
    except CannotCompile as error:
        raise UserError(
            f"This policy cannot be written as C, since {error}. Use another format, or change the network."
        ) from None
    is_static = code.scratch_bytes > _MOST_ON_THE_STACK
    header = _HEADER.format(
        inputs="\n".join(member.declaration() for member in ins.values()),
        outputs="\n".join(member.declaration() for member in outs.values()),
        state_size=ins["state"].form.shape[0] if "state" in ins else 0,
        scratch_bytes=code.scratch_bytes,
        where="static memory, so call it from one thread at a time" if is_static else "the stack",
        labels="".join(_label_macros(spec, ins, outs)),
    )
    body = [*(f"POLICY_SCRATCH {array}" for array in code.scratch), "(void)in;", *code.statements]
    text = _SOURCE.format(
        storage=" static" * is_static, definitions=code.definitions, body="\n".join(indented(body))
    )
    (folder / C_HEADER).write_text(header, "ascii")
    (folder / C_SOURCE).write_text(text, "ascii")
    return {
        key: {name: member.signature() for name, member in members.items()}
        for key, members in (("inputs", ins), ("outputs", outs))
    }


def identifiers(names: Sequence[str]) -> List[str]:
    """All differ. A name that will do as it is stays."""

    def will_do(name: str) -> bool:
        # Macros begin with two capitals, or with one and an underscore. Types end in _t.
        is_taken = name in _RESERVED or re.match("[A-Z]([A-Z_]|$)", name) or name.endswith("_t")
        return bool(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)) and not is_taken

    taken, found = set(filter(will_do, names)), []
    for name in names:
        if not will_do(name):
            stem = re.sub("[^A-Za-z0-9_]", "_", name)
            name = stem = stem if will_do(stem) else f"layer_{stem}_"
            for number in range(2, len(names) + 2):
                name = f"{stem}_{number}" if name in taken else name
            taken.add(name)
        found.append(name)
    return found


def _members(forms: Dict[str, Form]) -> Members:
    return {
        name: Member(identifier, Form(form.shape[1:], form.dtype))
        for (name, form), identifier in zip(forms.items(), identifiers(list(forms)))
    }


def _label_macros(spec: EnvSpec, ins: Members, outs: Members) -> Iterator[str]:
    """Each initialises an array of strings, and so costs nothing unless it is used."""
    tables = {f"LABELS_{ins[x.name].identifier}": x.labels for x in spec.inputs if x.labels}
    for part in spec.actions.parts:
        dimensions = getattr(part.space, "labels", ())
        for place, labels in enumerate(dimensions):
            tables[f"LABELS{f'_{place}' * (len(dimensions) > 1)}_{outs[part.name].identifier}"] = labels
    for name, labels in tables.items():
        lines = "".join(f"    {string_literal(str(label))}, \\\n" for label in labels)
        yield f"\n#define POLICY_{name} {{ \\\n{lines}}}\n"


def built(folder: Path, description: Dict[str, Any]) -> Predictor:
    """Only for what `write_c` has just written: code from a folder is never run. Raises CannotCompile."""
    library = compiler.load_once(folder / C_SOURCE, ["-std=c99", "-O1"])
    given, taken = (
        np.dtype([(name, x["dtype"], tuple(x["shape"][1:])) for name, x in tensors.items()], align=True)
        for tensors in (description["inputs"], description["outputs"])
    )

    def predict(inputs: Arrays, names: Sequence[str]) -> Arrays:
        count = len(next(iter(inputs.values())))
        questions, answers = np.zeros(count, given), np.zeros(count, taken)
        for name in description["inputs"]:
            questions[name] = inputs[name]
        for row in range(count):
            library.policy_run(*(ctypes.c_void_p(x[row:].ctypes.data) for x in (questions, answers)))
        return {name: answers[name] for name in names}

    return predict
