"""Another package has moved NumPy or setuptools away from what TensorFlow was built for."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.test_packaging import run, source  # noqa: F401

AS_IF_NUMPY_2 = """
import sys, numpy
numpy.__version__ = "2.1.0"
sys.modules["tensorflow"] = None
from rl_estimator.cli.main import main
main()
"""


def test_numpy_2_gets_one_line_before_tensorflow_is_imported(tmp_path):
    command = [
        sys.executable,
        "-c",
        AS_IF_NUMPY_2,
        "train",
        "--config=dqn_cartpole",
        f"--model_dir={tmp_path}",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "NumPy 2.1.0" in line and line.endswith('-m pip install "numpy<2"')


@pytest.mark.long
def test_an_install_beside_the_newest_setuptools_and_then_numpy_2(source, tmp_path):  # noqa: F811
    python = os.environ.get("RLE_TF2_PYTHON")
    if not python:
        pytest.skip("RLE_TF2_PYTHON is not set; `make test-long` sets it")
    run(python, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv" / "bin"
    run(programs / "pip", "install", "--upgrade", "setuptools", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", source, cwd=tmp_path)
    assert run(programs / "tensorboard", "--version", cwd=tmp_path).startswith("2.15")

    run(programs / "pip", "install", "--no-compile", "numpy>=2", cwd=tmp_path)
    train = [
        programs / "rl-estimator",
        "train",
        "--config=dqn_cartpole",
        "--env_steps=100",
        "--model_dir=run",
    ]
    refusal = subprocess.run(list(map(str, train)), cwd=tmp_path, capture_output=True, text=True)
    (line,) = refusal.stderr.splitlines()
    assert refusal.returncode == 1
    run(*shlex.split(line.partition("Go back with: ")[2]), cwd=tmp_path)
    run(*train, cwd=tmp_path)
    assert (tmp_path / "run" / "checkpoint").exists()
