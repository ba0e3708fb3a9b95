import numpy as np
import pytest

from rl_estimator import load_config
from rl_estimator.envs.batches import Episode
from rl_estimator.memory.samplers import make_sampler
from rl_estimator.memory.windows import make_windows
from tests.memory.naive import SPEC


def filled(settings, *episodes, capacity=100):
    """An episode is its observations, its rewards, and whether it terminated."""
    config = load_config({"train": {"updates": 1, "batch_size": 400}}, settings)
    windows = make_windows(config, SPEC, 1, capacity, 1, for_training=True)
    for seen, rewards, terminated in episodes:
        actions, states = np.zeros(len(rewards), int), np.float32(seen)[:, None]
        windows.store.write(0, Episode({"observation": seen}, actions, rewards, terminated, states).rows())
    return windows, make_sampler(windows, config, np.random.default_rng(0))


def drawn(sampler, *names):
    batch = sampler.sample(0)
    return set(map(tuple, np.hstack([batch[name].reshape(400, -1) for name in names]).tolist()))


@pytest.mark.parametrize("terminated, factors", [(False, (0.25, 0.5)), (True, (0, 0))])
def test_a_sum_of_rewards_stops_at_its_episodes_end(terminated, factors):
    episodes = ([0, 1, 2], [1, 2], terminated), ([10, 11], [100], True)
    _, sampler = filled({"agent": {"n_step": 3, "discount": 0.5}}, *episodes)
    expected = {(0, 2, factors[0], 2), (1, 2, factors[1], 2), (10, 100, 0, 11)}
    assert drawn(sampler, "observation", "reward", "discount", "next_observation") == expected


def test_a_stack_never_mixes_episodes():
    episodes = ([1, 2, 3], [0, 0], False), ([101, 102], [0], False)
    _, sampler = filled({"env.frame_stack": 2, "agent.n_step": 1}, *episodes)
    expected = {(1, 1, 1, 2), (1, 2, 2, 3), (101, 101, 101, 102)}
    assert drawn(sampler, "observation", "next_observation") == expected


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    "settings, expected",
    [
        ({}, {(3, 6), (4, 7), (5, 8), (6, 8), (7, 8)}),
        ({"env.frame_stack": 2}, {(3, 4, 6, 7), (4, 5, 7, 8), (5, 6, 7, 8), (6, 7, 7, 8)}),
        (
            {"network.core": "gru", "replay.sequence_length": 2, "replay.burn_in": 0},
            {(3, 4, 5, 6, 7), (4, 5, 6, 7, 8)},
        ),
    ],
)
def test_no_window_joins_the_newest_step_to_the_oldest(settings, expected, prioritized):
    settings = {**settings, "agent.n_step": 3, "replay.prioritized": prioritized}
    _, sampler = filled(settings, (list(range(9)), [0] * 8, False), capacity=5)
    assert drawn(sampler, "observation", "next_observation") == expected


def test_steps_are_drawn_in_proportion_to_their_errors():
    settings = {
        "replay": {"prioritized": True, "priority_exponent": 1, "importance_exponent": 0.5},
        "agent.schedule_steps": 100,
        "train.updates": 50,
    }
    _, sampler = filled(settings, ([0, 1, 2, 3], [0, 0, 0], False), capacity=3)
    errors = np.float32([1, -2, 7])
    first = sampler.sample(0)
    sampler.update(first["index"].ravel(), errors[first["observation"].astype(int).ravel()])
    for env_steps, exponent in ((0, 0.5), (100, 1)):
        batch = sampler.sample(env_steps)
        steps = batch["observation"].astype(int).ravel()
        assert np.bincount(steps) / len(steps) == pytest.approx([0.1, 0.2, 0.7], abs=0.01)
        np.testing.assert_allclose(batch["weight"].ravel(), abs(errors[steps]) ** -exponent, rtol=1e-4)
