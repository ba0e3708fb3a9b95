import os
import subprocess
import sys

import pytest

import rl_estimator as rle
from rl_estimator.envs.applied import Inventory
from tests.support import ROOT


@pytest.mark.long
def test_inventory_goes_from_check_to_export(tmp_path):
    variables = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    command = ["sh", str(ROOT / "examples" / "inventory.sh"), str(tmp_path), "2400"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "Nothing was found that would stop training" in done.stdout
    assert done.stdout.count("On the same 100 episodes") == done.stdout.count("info/fill_rate") == 2
    assert f"Starting from {tmp_path / 'first'}" in done.stderr
    assert "Evaluation: fill_rate" in (tmp_path / "report.html").read_text()
    env, policy = Inventory(products=3), rle.load_policy(tmp_path / "export")
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0])[0])
    assert policy.description["config"]["train"]["warm_start_from"] == str(tmp_path / "first")
