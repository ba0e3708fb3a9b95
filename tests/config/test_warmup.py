"""The defaults that wait for what warm-up shows."""

import functools

import numpy as np
import pytest
from rl_estimator.config.warmup import choices

import rl_estimator as rle
from rl_estimator.memory.findings import findings
from rl_estimator.sources.exploration import Held
from tests.envs.fakes import gym, spaces
from tests.memory.filled import filled_replay
from tests.runs.walks import everything
from tests.support import tiny

RANDOM = np.random.default_rng(0)
SEARCHING = {"train.warmup_steps": 10_000, "exploration.warmup_hold_steps": 32, "exploration.hold_steps": 16}


def steady(actions):
    return RANDOM.normal(size=len(actions))


def final(actions):
    return steady(actions) + 100 * (np.arange(len(actions)) == len(actions) - 1)


@pytest.mark.parametrize("times", [1e-6, 1000])
@pytest.mark.parametrize(
    "lengths, terminated, limit, pay, expected",
    [
        ([200] * 3, False, 200, steady, {"agent.discount": 1 - 5 / 200}),
        ([100] * 3, True, None, steady, {"agent.discount": 1 - 5 / 100}),  # It keeps its own clock.
        ([10] * 30, False, 10, steady, {"agent.discount": 0.92}),
        ([300], False, 5000, steady, {"agent.discount": 0.99}),
        ([100] * 3, False, 100, final, {"agent.discount": 0.99}),
        ([20, 30] * 9, True, 100, steady, {"agent.discount": 0.99}),
        ([20, 30] * 9, True, 1000, steady, {"agent.discount": 0.99}),
        ([20, 30] * 9, True, 1000, final, {"agent.discount": 0.995}),
        ([20, 30] * 9, True, None, steady, {}),
        (
            [200] * 3,
            False,
            200,
            lambda actions: -np.ones(len(actions)),
            {"agent.discount": 0.99, **SEARCHING},
        ),
        ([200] * 3, False, 200, lambda actions: -(actions[:, 0] ** 2), {"agent.discount": 0.99, **SEARCHING}),
        ([50] * 3, False, 50, steady, {}),  # Too few steps to tell.
    ],
)
def test_choices(lengths, terminated, limit, pay, expected, times):
    replay = filled_replay(lengths, terminated, lambda actions: times * pay(actions))
    config = rle.load_config({"agent.schedule_steps": 100_000})
    assert choices(config, findings(replay.store, limit)) == expected


class Desert(gym.Env):
    observation_space = action_space = spaces.Discrete(3)

    def __init__(self, actions):
        self._actions = actions

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self._actions.append(action)
        return action, -1, False, False, {}


def desert(folder, env_steps, actions, overrides=None):
    settings = {
        **tiny().model_dump(exclude_unset=True),
        "env.max_episode_steps": 50,
        "agent.schedule_steps": 12_000,
    }
    del settings["train"]["warmup_steps"]
    config = rle.load_config(
        settings,
        {
            "train.env_steps": env_steps,
            "train.log_every_steps": 50,
            "exploration.decay_steps": 1000,
            **(overrides or {}),
        },
    )
    run = rle.Experiment(config, folder, functools.partial(Desert, actions))
    run.train()
    return run


@pytest.mark.long
def test_a_warm_up_that_shows_nothing_goes_on_with_held_actions_and_resumes_exactly(tmp_path, capsys):
    actions = []
    run = desert(tmp_path / "straight", 1300, actions)
    assert "Chosen from what warm-up showed: train.warmup_steps=1200" in capsys.readouterr().err
    assert run.config.exploration.hold_steps == 16
    assert np.mean(np.diff(actions[:1000]) == 0) < 0.4 and np.mean(np.diff(actions[1000:1200]) == 0) > 0.7
    for env_steps in (900, 1000, 1100, 1300):
        desert(tmp_path / "stopped", env_steps, [])
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")


def test_what_the_user_set_is_not_left_to_warm_up(tmp_path):
    config = desert(tmp_path, 1050, [], {"train.warmup_steps": 1000, "exploration.hold_steps": 1}).config
    exploration = config.exploration
    assert (config.train.warmup_steps, exploration.hold_steps, exploration.warmup_hold_steps) == (1000, 1, 32)


def test_a_choice_is_held_for_k_steps_with_chance_one_over_root_k():
    held, draws = Held(1, 16, np.random.default_rng(0)), iter(range(10**6))
    lengths = np.bincount([held.take(0, draws.__next__) for _ in range(50_000)])
    assert [np.mean(lengths >= steps) for steps in (1, 4, 16, 17)] == pytest.approx(
        [1, 0.5, 0.25, 0], abs=0.02
    )
    assert lengths.mean() == pytest.approx(held.mean_steps, rel=0.03)
