"""Imports point one way, TensorFlow comes through one door, and algorithms' names stay in their records."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "rl_estimator"
# A module imports from its own entry and earlier ones. The list is the one in docs/development.md.
LAYERS = """
    errors system native specs algorithms config storage envs memory model offline run_spec run_state
    selection guidance sources hooks trainer policies offline.estimates runs cli
""".split()


def layer_of(module):
    """The place of the longest entry that holds it."""
    return LAYERS.index(max((entry for entry in LAYERS if f"{module}.".startswith(f"{entry}.")), key=len))


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    faults = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        own = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for module in imported_modules(path):
            top, _, rest = module.partition(".")
            upward = top == "rl_estimator" and "." in rest and layer_of(rest) > layer_of(own)
            # The protocol buffers of file formats are the same in both versions.
            direct = top == "tensorflow" and own != "system.compat" and not rest.startswith("core.protobuf.")
            if upward or direct or (top == "absl" and not own.startswith("cli.")):
                faults.append(f"{own} imports {module}")
    assert not faults


def test_only_the_records_know_an_algorithm_by_name():
    from rl_estimator.algorithms import ALGORITHMS

    naming = [
        f"{path.relative_to(ROOT)}, line {node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.parent.name != "algorithms"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Str) and node.s in ALGORITHMS
    ]
    assert not naming
