import runpy

import pytest

import rl_estimator as rle
from tests.envs.fakes import gym
from tests.support import ROOT


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def steps_balanced(policy):
    env, steps = gym.make("CartPole-v1"), 0
    for seed in range(10):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, fell, timed_out, _ = env.step(policy.act(observation)[0])
            steps, ended = steps + 1, fell or timed_out
    return steps / 10


@pytest.mark.long
def test_train_and_evaluate_solves_cartpole_and_exports_the_best(tmp_path):
    assert steps_balanced(example("train_and_evaluate")["main"](str(tmp_path))) >= 475


# Random actions last 22 steps.
@pytest.mark.long
@pytest.mark.parametrize("env_steps, at_least", [(5000, 80), (25_000, 150)])
def test_a_model_fn_of_ones_own_learns(tmp_path, env_steps, at_least):
    assert example("own_model_fn")["main"](str(tmp_path), {"train.env_steps": env_steps}) > at_least


@pytest.mark.long
def test_a_head_of_ones_own_learns_and_exports(tmp_path, command, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    flags = ["--env=CartPole-v1", "--algo=own_head:ExpectedSarsa", "--set=agent.head_kwargs.temperature=0.01"]
    assert command("train", *flags, "--env_steps=10000", f"--model_dir={tmp_path / 'run'}").error is None
    assert (
        command("export", f"--model_dir={tmp_path / 'run'}", f"--export_dir={tmp_path / 'out'}").error is None
    )
    assert steps_balanced(rle.load_policy(tmp_path / "out")) > 150
