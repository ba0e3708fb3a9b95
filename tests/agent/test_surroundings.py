"""What the Estimator and gymnasium expect of us, beyond the usual case."""

import json
import os

import numpy as np
import pytest

import rl_estimator as rle
from tests.envs.fakes import Fixed, spaces
from tests.support import tiny


def test_a_job_schedulers_tf_config_is_ignored_and_left_alone(tmp_path, monkeypatch):
    cluster = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}
    job = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    monkeypatch.setenv("TF_CONFIG", job)
    run = rle.Experiment(tiny("CartPole-v1"), tmp_path)
    assert run.estimator.config.is_chief and not run.estimator.config.master
    assert run.train()["env_steps"] == 160
    assert os.environ["TF_CONFIG"] == job


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_multi_discrete_actions_keep_their_type(tmp_path, dtype):
    made = []

    def make():
        made.append(Fixed(actions=spaces.MultiDiscrete([2, 3], dtype)))
        return made[-1]

    run = rle.Experiment(tiny(), tmp_path / "run", env_fn=make)
    run.train()
    assert {action.dtype for env in made for action in env.received} == {np.dtype(dtype)}
    assert rle.load_policy(run.export(tmp_path / "export")).act([0.0])[0].dtype == dtype
