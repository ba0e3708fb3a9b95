"""A policy from a table, played in an environment whose actions may be other than the table's."""

import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from tests.runs import tables

gym = import_gym()


class Fares(gym.Env):
    """One step, which pays the action."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, highest=None):
        self.action_space = gym.spaces.Discrete(3) if highest is None else gym.spaces.Box(0, highest, (1,))

    def reset(self, *, seed=None, options=None):
        return [0.5], {}

    def step(self, action):
        return [0.5], float(action), True, False, {}


def trained_on(folder, fares):
    rows = [[n / 300, fares[n % len(fares)], 1] for n in range(300)]
    path = tables.write(folder / "log.csv", ["demand", "fare", "reward"], rows)
    log = {"data": {"files": [path], "observation": ["demand"], "action": ["fare"]}}
    run = rle.Experiment(tables.brief(log, **{"data.updates": 2}), folder / "run")
    run.train()
    return run


@pytest.mark.long
@pytest.mark.parametrize(
    "fares, highest, message",
    [
        ([80, 120, 200], None, "one of 80, 120, 200.* takes one of 0, 1, 2"),
        ([1, 2, 3], None, "one of 1, 2, 3.* takes one of 0, 1, 2"),
        ([80.5 + n for n in range(150)], 1, "from 80.5 to 229.5.* takes a number from 0 to 1"),
    ],
)
def test_actions_that_the_environment_does_not_take_are_named(tmp_path, fares, highest, message):
    run = trained_on(tmp_path, fares)
    overrides = {"env.id": f"{__name__}:Fares", "env.kwargs.highest": highest}
    for baseline in (None, lambda observation: 0):
        with pytest.raises(rle.UserError, match=message):
            run.evaluate(2, overrides=overrides, baseline=baseline)


@pytest.mark.long
def test_a_baseline_may_take_actions_that_the_log_lacks(tmp_path):
    run, overrides = trained_on(tmp_path, [0, 1]), {"env.id": f"{__name__}:Fares"}
    assert run.evaluate(2, overrides=overrides, baseline=lambda observation: 2)["baseline_return_mean"] == 2
    assert run.evaluate(200, overrides=overrides, baseline="random")["baseline_return_mean"] > 0.8
