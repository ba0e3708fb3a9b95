"""The lines of docs/reference/environments.md for other people's packages, run where those are installed."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.support import ROOT

LINES = re.findall(
    r"^rl-estimator train (--env=\w+:\S+-v\d.*?) --model_dir",
    (ROOT / "docs/reference/environments.md").read_text(),
    re.M,
)
SMALL = [
    "--env_steps=400",
    "--set=train.warmup_steps=200",
    "--set=eval.episodes=1",
    "--set=env.max_episode_steps=20",
]


def test_the_page_has_a_line_for_each_package():
    packages = {line[len("--env=") :].partition(":")[0] for line in LINES}
    assert {"minigrid", "highway_env", "gymnasium_robotics", "gym_anytrading"} <= packages


@pytest.mark.long
@pytest.mark.parametrize("line", LINES)
def test_it_is_checked_trained_evaluated_and_exported(line, tmp_path):
    python = os.environ.get("RLE_SIMULATORS_PYTHON")
    if not python:
        pytest.skip("RLE_SIMULATORS_PYTHON is not set; `make test-long` sets it")

    def run(name, *flags):
        done = subprocess.run(
            [python, ROOT / "scripts" / f"{name}.py", *flags], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Two did not disturb each other" in run("check", *shlex.split(line))
    run("train", *shlex.split(line), *SMALL, "--model_dir=run")
    run("export", "--model_dir=run", "--export_dir=exports")
    scores = json.loads(run("evaluate", "--model_dir=run", "--episodes=2", "--baseline=exports", "--json"))
    assert scores["updates"] > 0 and scores["gain_mean"] == pytest.approx(0, abs=1e-3)
    assert ("success_rate" in scores) == bool(re.search("Maze|parking|Panda", line))
