"""The units of reward do not matter, and what users see is in their own."""

import functools

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.tasks import OtherUnits
from tests.envs.fakes import gym, spaces
from tests.runs.walk import Walk
from tests.runs.walks import SETTINGS, metrics
from tests.support import cases, checkpoint_values, saved_store, tiny


@pytest.mark.parametrize(
    "algo, settings",
    cases(
        quick=[("dqn", {"agent.loss": "huber"})],
        long=[
            ("sac", {"network.core": "gru"}),
            ("reinforce", {"replay.prioritized": False, "train.warmup_steps": 0, "train.updates": 1}),
            ("dqn", {"agent.distribution": "c51", "network.core": "lstm"}),
            ("dqn", {"agent.distribution": "quantile", "network.core": "gtrxl"}),
            ("dqn", {"agent.munchausen": True, "agent.value_rescaling": True}),
            ("ddpg", {"exploration.kind": "parameter_noise"}),
            ("td3", {"train.xla": True}),
        ],
    ),
    ids=str,
)
def test_rewards_times_a_power_of_two_give_the_very_same_actions(tmp_path, algo, settings):
    def trained(times):
        def make():
            return OtherUnits(Walk(continuous=algo not in ("dqn", "reinforce")), times)

        run = rle.Experiment(tiny(None, algo, {**SETTINGS, **settings}), tmp_path / str(times), make)
        run.train()
        return run

    plain, large = trained(2.0**-10), trained(2.0**10)
    stores = saved_store(plain).columns, saved_store(large).columns
    assert np.array_equal(stores[0]["action"], stores[1]["action"])
    assert np.array_equal(stores[0]["reward"] * 2**20, stores[1]["reward"])  # Replay stays raw.
    weights = checkpoint_values(plain.model_dir), checkpoint_values(large.model_dir)
    assert all(
        np.array_equal(x, weights[1][name]) for name, x in weights[0].items() if "/reward/" not in name
    )
    lines = [metrics(run.model_dir, "train")[-1] for run in (plain, large)]
    assert lines[0]["mean_value"] * 2**20 == lines[1]["mean_value"] != 0


class Doors(gym.Env):
    """One choice an episode. The door that is shown pays 1, times what `pay` says for that episode."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, pay):
        self._pay, self._episodes = pay, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._door, self._episodes = int(self.np_random.integers(2)), self._episodes + 1
        return self._door, {}

    def step(self, action):
        return self._door, self._pay(self._episodes, action == self._door), True, False, {}


def learned(folder, make, env_steps=1500, **more):
    settings = {"train.env_steps": env_steps, "train.warmup_steps": 200, "network.hidden": [16]}
    run = rle.Experiment({**settings, "eval.every_steps": 0, **more}, folder / "run", make)
    run.train()
    return run


@pytest.mark.parametrize(
    "pay",
    cases(
        quick=[pytest.param(lambda number, right: 1e-6 * right * (number > 500), id="warm-up pays nothing")],
        long=[
            pytest.param(lambda number, right: 1e4 * right * (number % 40 == 0), id="rare"),
            pytest.param(lambda number, right: right * 100 ** (number / 1500), id="growing"),
            pytest.param(lambda number, right: right + 1e5, id="plus a constant"),
        ],
    ),
)
def test_the_right_door_is_learned(tmp_path, pay):
    policy = learned(tmp_path, functools.partial(Doors, pay)).policy()
    assert [policy.act(door)[0] for door in (0, 1)] == [0, 1]


@pytest.mark.long
def test_one_huge_outlier_at_a_wrong_door_does_not_undo_it(tmp_path):
    glitches = [1e9]

    def pay(number, right):
        return glitches.pop() if glitches and number > 100 and not right else right

    policy = learned(tmp_path, functools.partial(Doors, pay)).policy()
    assert not glitches and [policy.act(door)[0] for door in (0, 1)] == [0, 1]


def test_values_are_in_the_users_units_in_exports_too(tmp_path):
    run = learned(tmp_path, functools.partial(Doors, lambda number, right: 5000 + 1000 * right))
    values = rle.load_policy(run.export(tmp_path / "out")).predict([0, 1])["q_values"]
    np.testing.assert_allclose(values, [[6000, 5000], [5000, 6000]], atol=50)
    scores = run.evaluate(4)
    assert [scores["mean_value"], scores["predicted_value"]] == pytest.approx([6000, 6000], abs=50)


class StayOrLeave(gym.Env):
    """Every step pays the same, and action 1 ends the episode."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, reward):
        self._reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self._reward, action == 1, False, {}


@pytest.mark.parametrize("reward, best", [(100, 0), (-100, 1)])
def test_no_shift_of_ours_changes_whether_ending_is_best(tmp_path, reward, best):
    run = learned(tmp_path, functools.partial(StayOrLeave, reward), **{"env.max_episode_steps": 20})
    assert run.policy().act(0)[0] == best
