"""Installs the package as a user would, with pip and unpinned dependencies, and runs it elsewhere."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).resolve().parent.parent


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, so that no build product lands in it or is taken from it."""
    copy = tmp_path / "source"
    for name in ("rl_estimator", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def check_install_works(requirement, source, elsewhere):
    elsewhere.mkdir()
    run(sys.executable, "-m", "venv", "venv", cwd=elsewhere)
    programs = elsewhere / "venv" / "bin"
    run(programs / "pip", "install", "pip==24.0", cwd=elsewhere)  # As docs/guides/install.md advises.
    run(programs / "pip", "install", requirement, cwd=elsewhere)
    shutil.rmtree(source)

    def command(*arguments):
        return run(programs / "rl-estimator", *arguments, "--model_dir=run", cwd=elsewhere)

    command("train", "--config=dqn_cartpole", "--env_steps=2000")
    result = json.loads(command("evaluate", "--checkpoint=latest", "--episodes=2", "--json"))
    assert (result["env_steps"], result["episodes"]) == (2000, 2)
    exported = command("export", "--export_dir=exports").splitlines()[-1]
    assert (elsewhere / exported / "saved_model.pb").is_file()

    report = [programs / "rl-estimator", "report", "run", "--out=report.html"]
    refusal = subprocess.run(list(map(str, report)), cwd=elsewhere, capture_output=True, text=True).stderr
    run(programs / "pip", "install", re.search(r'pip install "(.+?)"', refusal)[1], cwd=elsewhere)
    run(*report, cwd=elsewhere)


def test_a_wheel_holds_every_file_and_preset_and_works(source, tmp_path):
    presets = {f"presets/{name}" for name in files_under(source / "configs")}
    expected = {f"rl_estimator/{name}" for name in files_under(source / "rl_estimator") | presets}

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", source, cwd=tmp_path)

    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    check_install_works(wheel, source, tmp_path / "elsewhere")


def test_a_local_git_url_works(source, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *arguments, cwd=source)
    check_install_works(f"git+{source.as_uri()}", source, tmp_path / "elsewhere")
