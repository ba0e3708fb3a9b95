"""What each release stored must open whole in this one. `store.py` makes the archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rl_estimator as rle
from tests.released.store import RUNS, outputs


@pytest.mark.parametrize("algo", RUNS)
@pytest.mark.parametrize("archive", ["0.1.0.zip"])
def test_a_releases_run_export_and_episodes_open(archive, algo, tmp_path):
    shutil.unpack_archive(str(Path(__file__).parent / archive), tmp_path)
    folder = tmp_path / algo
    expected = json.loads((folder / "expected.json").read_text())
    run = rle.Experiment(None, folder / "run")

    for policy in (run.policy(), rle.load_policy(folder / "export")):
        found = outputs(policy)
        assert "action" in found  # The checkpoint also gives its layers.
        for name, value in found.items():
            np.testing.assert_allclose(value, expected["outputs"][name], atol=1e-5)
    logged = run.evaluate(data=folder / "episodes.npz")
    for name, value in expected["logged"].items():
        assert logged[name] == pytest.approx(value, rel=1e-3, abs=1e-5)

    resumed = rle.Experiment({"train.env_steps": 224}, folder / "run").train()
    # Four rounds were stored. Had replay been lost, a new warm-up would have replaced the next one.
    assert (resumed["env_steps"], resumed["updates"]) == (224, 12)
