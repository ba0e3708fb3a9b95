import subprocess
import sys

import pytest

from tests.support import ROOT


def run_example(folder, *flags):
    command = [sys.executable, str(ROOT / "examples" / "own_network.py"), f"--model_dir={folder}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return dict(line.split(": ") for line in result.stdout.splitlines())


@pytest.mark.long
def test_the_example_reads_its_hidden_layer(tmp_path):
    printed = run_example(tmp_path, "--env_steps=1200")
    assert printed["Embedding from the Estimator"] == printed["Embedding from the export"] == "(2, 32)"


@pytest.mark.long
def test_the_example_learns(tmp_path):
    printed = run_example(tmp_path)
    assert float(printed["Mean return"]) > 150 and printed["Actions"] == "[0, 1]"
