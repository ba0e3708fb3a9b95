"""An id means the environment of the library or the module that was named."""

import importlib.util
import sys

import pytest

from rl_estimator.envs.registries import import_gym
from rl_estimator.errors import UserError
from tests.envs.fakes import first_of, made, step_of

OWN_MODULE = """
import gymnasium

class Own(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(5)
    action_space = gymnasium.spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        return 0, {}

gymnasium.register("Pendulum-v1", Own)
gymnasium.register("Unversioned", Own)
"""


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    registry = import_gym("gymnasium").envs.registry
    monkeypatch.delitem(registry, "Pendulum-v1")
    (tmp_path / "own_tasks.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(str(tmp_path))
    yield
    del registry["Unversioned"], sys.modules["own_tasks"]


@pytest.mark.parametrize("name", ["Pendulum-v1", "Unversioned"])
def test_a_modules_id_is_its_own(own_module, name):
    assert made(f"own_tasks:{name}").spec.actions.count == 7


def test_gymnasiums_id_takes_gymnasiums_wrappers():
    env = made("gymnasium:CartPole-v1", wrappers=["gymnasium.wrappers:FlattenObservation"])
    first_of(env, 0)
    assert (step_of(env, 0).reward, env.time_limit) == (1, 500)


def test_an_unknown_id_names_the_form_with_a_package():
    with pytest.raises(UserError, match="write --env=PACKAGE:ID") as raised:
        made("parking-v0")
    assert "Did you mean" not in str(raised.value)


@pytest.mark.skipif(bool(importlib.util.find_spec("mujoco_py")), reason="mujoco-py is installed")
def test_an_old_mujoco_task_points_to_its_successor():
    with pytest.raises(UserError, match="Use HalfCheetah-v4"):
        made("HalfCheetah-v3")
