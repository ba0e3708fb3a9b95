"""Imports point one way, and the lower layers stay free of TensorFlow."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "rl_estimator"
# A module imports from its own entry and earlier ones. The list is the one in docs/reference/architecture.md.
LAYERS = """
    errors wording importing ram arrays randomness schedules interrupts processes process_setup
    specs config storage envs replay data acting reporting
    compat private_api session_setup ops networks heads agent memory inference plans distributed hooks
    estimator exporting estimating runs serving cli
""".split()


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    faults = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        layer = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for module in imported_modules(path):
            top, _, rest = module.partition(".")
            inner = rest.split(".")[0]
            upward = top == "rl_estimator" and inner in LAYERS and LAYERS.index(inner) > LAYERS.index(layer)
            # The protocol buffers of file formats are the same in both versions.
            direct = top == "tensorflow" and layer != "compat" and not rest.startswith("core.protobuf.")
            if upward or direct or (top == "absl" and layer != "cli"):
                faults.append(f"{path.relative_to(ROOT)} imports {module}")
        assert layer in LAYERS
    assert not faults
