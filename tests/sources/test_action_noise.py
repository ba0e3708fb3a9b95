import numpy as np
import pytest

from tests.envs.fakes import Constant, Fixed, collect, collector_of, spaces

STILL = Constant(np.zeros(1, np.float32))


def steered(**rest):
    return Fixed(actions=spaces.Box(-1, 1, (1,)), **rest)


def test_random_actions_share_epsilon_among_the_allowed_ones():
    env = Fixed(actions=spaces.Discrete(3), info={"action_mask": [0, 1, 1]})
    collector = collector_of(env, settings={"exploration": {"initial_epsilon": 0.1, "final_epsilon": 0.1}})
    collect(collector, 4000, Constant(1))
    shares = np.bincount(env.received) / 4000
    assert shares[0] == 0 and shares[1:] == pytest.approx([0.95, 0.05], abs=0.012)
    collect(collector, 100)
    assert set(env.received[4000:]) == {1, 2}


def test_epsilon_falls_in_a_line_and_stays():
    collector = collector_of(Fixed(), settings={"exploration": {"final_epsilon": 0.1, "decay_steps": 1000}})
    epsilons = [collector.metrics(step)["epsilon"] for step in (0, 500, 1000, 5000)]
    assert epsilons == pytest.approx([1, 0.55, 0.1, 0.1])


def test_gaussian_noise_has_its_scale_and_stays_in_bounds():
    env = steered()
    collector = collector_of(
        env, settings={"agent.algo": "td3", "exploration": {"kind": "gaussian", "noise_scale": 0.1}}
    )
    collect(collector, 1000, STILL)
    assert np.std(env.received) == pytest.approx(0.1, rel=0.1)
    assert collect(collector, 50, Constant(np.ones(1, np.float32)))[0]["action"].max() == 1


def test_each_environment_has_a_noise_process_that_restarts_with_its_episode_and_not_with_a_round():
    def noise(kind, steps_a_round):
        envs = [steered(limit=3), steered(limit=5)]
        settings = {"exploration": {"kind": kind, "noise_scale": 0.01, "mean_reversion": 0.25}}
        collector = collector_of(*envs, settings={"agent.algo": "td3", **settings})
        for since in range(0, 40, steps_a_round):
            collect(collector, steps_a_round, STILL, since)
        return np.array([env.received for env in envs])[..., 0]

    expected = noise("gaussian", 40)  # The same draws, without memory.
    assert not np.isin(expected[0], expected[1]).any()
    for drift, limit in zip(expected, (3, 5)):
        for step in range(20):
            drift[step] += 0.75 * drift[step - 1] if step % limit else 0
    np.testing.assert_allclose(noise("ornstein_uhlenbeck", 4), expected, atol=1e-6)
