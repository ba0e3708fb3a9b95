"""Exports and replies against the parts of TensorFlow Serving that can be had without its binary."""

import json
import os
import shutil

import numpy as np
import pytest

import rl_estimator as rle
from tests.policies.serving.clients import serving
from tests.policies.shipped import QUICK, assert_same, column, replay_policy
from tests.policies.test_agreement import output_lines
from tests.support import ROOT

pytestmark = pytest.mark.long
NAMES = (*QUICK, "token", "half", "unsigned")


@pytest.fixture
def outside(tmp_path):
    python = os.environ.get("RLE_TF2_PYTHON")
    if not python:
        pytest.skip("RLE_TF2_PYTHON is not set; `make test-long` sets it")

    def outside(command, jobs):
        (tmp_path / "jobs.json").write_text(
            json.dumps(jobs, default=lambda x: getattr(x, "tolist", x.__str__)())
        )
        lines = output_lines(
            python, ROOT / "tests/policies/outside_serving.py", command, tmp_path / "jobs.json"
        )
        assert len(lines) == len(jobs)
        return [json.loads(line) for line in lines]

    return outside


def test_the_native_loader_agrees_with_the_checkpoint(shipped, outside):
    runs = [shipped(name) for name in NAMES]
    jobs = [
        [run.saved_model / "1", [[step["inputs"] for step in steps] for steps in run.live]] for run in runs
    ]
    *results, onnx = outside("load", [*jobs, [runs[0].onnx / "1", []]])
    for run, result in zip(runs, results):
        found = {name: column([result["steps"]], name) for name in result["types"]}
        assert_same(found, replay_policy(run.run, run.live))
        assert set(result["types"].values()) <= {"float32", "int32", "int64"}
    assert "Could not find SavedModel" in onnx["error"]


def test_status_and_metadata_parse_into_its_protos(shipped, outside, tmp_path):
    jobs = []
    for name in NAMES:
        folder = shutil.copytree(shipped(name).saved_model / "1", tmp_path / name / "007")
        (tmp_path / name / "8").mkdir()
        with serving(tmp_path / name) as client:
            jobs.append([folder, client.call()[1], client.call("/metadata")[1]])
    states = [[8, "END", 2], [7, "AVAILABLE", 0]]  # The codes of UNKNOWN and OK.
    expected = {"states": states, "model": ["policy", 7], "has_the_models_signature": True}
    assert outside("parse", jobs) == [expected] * len(NAMES)


@pytest.mark.parametrize(
    "name, own, wider", [("half", "float16", "float32"), ("unsigned", "uint16", "int32")]
)
def test_an_action_is_widened_in_the_signature_and_not_in_python(shipped, name, own, wider):
    run = shipped(name)
    for export_dir, listed in ((run.saved_model, wider), (run.onnx, own)):
        policy = rle.load_policy(export_dir)
        assert policy.description["outputs"]["action"]["dtype"] == listed
        assert policy.act(np.zeros(2))[0].dtype == own
