"""Noise that shrinks over a run."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.config import schedules
from tests.envs.fakes import gym, spaces
from tests.runs.walks import metrics
from tests.support import tiny


class Dose(gym.Env):
    """The right dose lies near a bound, and too much costs far more than too little."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), float(min(action[0], 3) - 2 * max(action[0] - 3, 0)), True, False, {}


def test_the_factor_falls_geometrically_between_a_tenth_and_seven_tenths_of_the_schedule():
    config = tiny(None, "td3", {"exploration.narrowing": 0.01, "agent.schedule_steps": 100})
    factors = [schedules.narrowing(config, step) for step in (0, 10, 40, 70, 500)]
    assert factors == pytest.approx([1, 1, 0.1, 0.01, 0.01])


@pytest.mark.long
@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg"])
def test_the_defaults_find_a_dose_that_fills_a_small_part_of_the_range(tmp_path, algo):
    config = rle.load_config(None, {"agent.algo": algo, "train.env_steps": 10_000})
    run = rle.Experiment(config, tmp_path, Dose)
    run.train()
    assert run.evaluate(1, "latest")["return_mean"] > 2.6
    last = metrics(tmp_path, "train")[-1]
    assert last["temperature"] < 0.0021 if algo == "sac" else last["noise_scale"] == pytest.approx(0.004)
