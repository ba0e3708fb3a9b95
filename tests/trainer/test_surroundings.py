"""What the Estimator and gymnasium expect of us, beyond the usual case."""

import json
import os

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import IS_TF1, tf
from tests.envs.fakes import Fixed, spaces
from tests.runs.walks import AfterRound, experiment
from tests.support import tiny


def test_a_job_schedulers_tf_config_is_ignored_and_left_alone(tmp_path, monkeypatch):
    cluster = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}
    job = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 0}})
    monkeypatch.setenv("TF_CONFIG", job)
    run = rle.Experiment(tiny("CartPole-v1"), tmp_path)
    assert run.estimator.config.is_chief and not run.estimator.config.master
    assert run.train()["env_steps"] == 160
    assert os.environ["TF_CONFIG"] == job


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int32, marks=pytest.mark.long)])
def test_multi_discrete_actions_keep_their_type(tmp_path, dtype):
    made = []

    def make():
        made.append(Fixed(actions=spaces.MultiDiscrete([2, 3], dtype)))
        return made[-1]

    run = rle.Experiment(tiny(), tmp_path / "run", env_fn=make)
    run.train()
    assert {action.dtype for env in made for action in env.received} == {np.dtype(dtype)}
    assert rle.load_policy(run.export(tmp_path / "export")).act([0.0])[0].dtype == dtype


@pytest.mark.long
def test_the_cpu_learns_unless_a_setting_asks_and_then_memory_grows_with_a_warning(tmp_path, caplog):
    def session_config(folder, settings):
        hook = AfterRound(1, lambda context: configs.append(context.session._config))
        configs = []
        experiment(tmp_path / folder, settings).train(hooks=[hook])
        return configs[0]

    assert dict(session_config("plain", {}).device_count)["GPU"] == 0 and "GPU" not in caplog.text
    asked = session_config("gpu", {"train.device": "gpu"})
    assert "GPU" not in asked.device_count and asked.gpu_options.allow_growth
    assert "neither repeat nor resume exactly" in caplog.text
    assert IS_TF1 or not tf.config.experimental.tensor_float_32_execution_enabled()
