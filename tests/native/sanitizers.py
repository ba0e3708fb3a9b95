"""Runs generated code under the address and undefined-behaviour sanitizers."""

import subprocess

import numpy as np

from rl_estimator.native import compiler, source

SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def execute(*command, given=b""):
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:3000]
    return done.stdout


def run_sanitized(program, folder):
    """Each buffer is an array of its own, since a step into its neighbour in a pool would go unseen.

    Integer feeds lie far outside any table.
    """
    buffers, random = program.buffers(), np.random.default_rng(0)
    names = {buffer: f"array_{place}" for place, buffer in enumerate(buffers)}
    definitions, statements = source.write(program, names)
    arrays = [f"static {source.c_type(x.dtype)} {name}[{x.size}];" for x, name in names.items()]
    given = [x for x in buffers if x.contents is not None or x in program.feeds or x in program.variables]
    reads = [f"if (!fread({names[x]}, sizeof {names[x]}, 1, stdin)) return 1;" for x in given]
    main = ["int main(void) {", "for (int turn = 0; turn < 6; turn++) {", *reads, *statements, "}}"]
    (folder / "main.c").write_text("\n".join(["#include <stdio.h>", definitions, *arrays, *main]))

    def contents(buffer, turn):
        if buffer.contents is not None:
            return buffer.contents
        if buffer.dtype.kind == "i":
            return random.integers(-1000, 1000, buffer.shape) if buffer.shape else np.array(turn * turn)
        return random.uniform(-1, 1, buffer.shape) if buffer.dtype.kind == "f" else np.ones(buffer.shape)

    flags = [*compiler.find_compiler().fast_flags, "-O0", *SANITIZED]
    execute("cc", *flags, folder / "main.c", "-o", folder / "main", "-lm")
    data = b"".join(np.asarray(contents(x, turn), x.dtype).tobytes() for turn in range(6) for x in given)
    execute(folder / "main", given=data)
