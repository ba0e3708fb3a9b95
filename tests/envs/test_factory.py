import sys

import pytest

from rl_estimator import UserError, load_config
from rl_estimator.envs.factory import make_env
from rl_estimator.envs.registries import import_gym
from tests.envs.fakes import Counter, OldWalk, first_of, gym, made, step_of

FAKES = "tests.envs.fakes"


def play(env):
    first_of(env, 0)
    steps = [step_of(env, 0)]
    while not (steps[-1].terminated or steps[-1].truncated):
        steps.append(step_of(env, 0))
    return steps


def test_a_callable_gets_its_arguments_and_wrappers_apply_innermost_first():
    wrappers = [f"{FAKES}:AddToReward", {f"{FAKES}:AddToReward": {"amount": 0, "times": 10}}]
    env = made(f"{FAKES}:Counter", kwargs={"ends": 2, "reward": 3}, wrappers=wrappers)
    assert [step.reward for step in play(env)] == [40, 40]


def test_a_wrapper_changes_the_spaces():
    env = made("CartPole-v1", wrappers={"rl_estimator.envs.tasks:KeepFeatures": {"indices": [0, 2]}})
    whole = first_of(made("CartPole-v1"), 3)["observation"]
    assert first_of(env, 3)["observation"].tolist() == whole[[0, 2]].tolist()
    assert env.time_limit == 500


@pytest.mark.parametrize("wrappers", [[], ["gym:Wrapper"]])
@pytest.mark.parametrize("limit, length", [(None, 200), (7, 7), (230, 230)])
def test_a_time_limit_replaces_the_registered_one(limit, length, wrappers):
    env = made("MountainCar-v0", max_episode_steps=limit, wrappers=wrappers)
    steps = play(env)
    assert (len(steps), env.time_limit, steps[-1].truncated) == (length, length, True)


class RegisteredOldWalk(OldWalk, gym.Env):
    def __init__(self):
        pass

    def render(self, mode="human"):
        return mode


def test_a_registered_environment_of_the_old_style_can_be_filmed(monkeypatch):
    spec = gym.envs.registration.EnvSpec("OldWalk-v0", RegisteredOldWalk)
    monkeypatch.setitem(gym.envs.registry, spec.id, spec)
    assert make_env(load_config({"env.id": spec.id}).env, render=True).render() == "rgb_array"


@pytest.mark.parametrize("wrappers", [[], ["gym:Wrapper"]])
def test_a_registered_environment_of_the_old_style_keeps_its_limit(wrappers, monkeypatch):
    spec = gym.envs.registration.EnvSpec("OldWalk-v0", RegisteredOldWalk, max_episode_steps=2)
    monkeypatch.setitem(gym.envs.registry, spec.id, spec)
    assert [step.truncated for step in play(made(spec.id, wrappers=wrappers))] == [False, True]


def test_an_id_that_only_gymnasium_knows(monkeypatch):
    gymnasium = import_gym("gymnasium")
    entry_point = gymnasium.spec("MountainCar-v0").entry_point
    spec = gymnasium.envs.registration.EnvSpec("Hill-v0", entry_point, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.envs.registry, spec.id, spec)
    assert len(play(made("Hill-v0"))) == 5


def test_a_module_in_the_current_folder_can_register_an_id(tmp_path, monkeypatch):
    (tmp_path / "registers_a_task.py").write_text(
        f"import gym\ngym.register('Counted-v0', '{FAKES}:Counter', max_episode_steps=3)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert len(play(made("registers_a_task:Counted-v0"))) == 3
    del gym.envs.registry["Counted-v0"]


def test_an_environment_cannot_change_the_config():
    config = load_config({"env.kwargs.limits": [3]})
    make_env(config.env, lambda limits: Counter(limits.pop()))
    assert config.env.kwargs == {"limits": [3]}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "No environment is set"),
        ({"env_id": "cartpole-v1"}, "Did you mean CartPole-v1"),
        ({"env_id": "no_such_module:make"}, "no module 'no_such_module'"),
        ({"env_id": "envs/mine.py:make"}, "Write module:callable"),
        ({"env_id": f"{FAKES}:Countr"}, "Did you mean Counter"),
        ({"env_id": f"{FAKES}:np"}, "is a module"),
        ({"env_id": f"{FAKES}:Counter", "kwargs": {"limt": 1}}, "'limt'.* It takes: limit, ends, reward"),
        ({"env_id": f"{FAKES}:Walk", "kwargs": {"size": 1}}, "'size'.* It takes: nothing"),
        ({"env_id": "CartPole-v1", "kwargs": {"size": 1}}, "env.kwargs do not fit CartPole-v1"),
        ({"env_fn": Counter, "wrappers": {f"{FAKES}:AddToReward": {"x": 1}}}, "It takes: amount, times"),
        ({"env_fn": Counter()}, "Pass a function"),
        ({"env_fn": lambda: None}, "NoneType, has no observation_space"),
    ],
)
def test_mistakes_get_a_remedy(arguments, message):
    with pytest.raises(UserError, match=message):
        made(**arguments)
