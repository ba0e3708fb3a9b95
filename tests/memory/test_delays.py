"""The test behind `network.history=auto`, on steps of random actions."""

import numpy as np
import pytest

from rl_estimator.memory.delays import useful_history
from rl_estimator.memory.store import Store
from rl_estimator.specs import BoxActions, EnvSpec, Input


def chosen(episode, rows=600, most=6, unit=1.0, streams=1):
    """`episode` gives the observations and rewards for its actions, in the rows that those led to."""
    random, store = np.random.default_rng(0), None
    for number in range(rows // 100):
        actions = random.uniform(-1, 1, 100)
        observations, rewards = episode(actions, random)
        field = Input("observation", "box", (len(observations),), "float32")
        spec = EnvSpec((field,), BoxActions((-1.0,), (1.0,), (1,)))
        store = store or Store(spec, rows, streams)
        columns = {"observation": unit * (np.transpose(observations) + 50), "reward": rewards / unit}
        ages = np.arange(100)
        store.write(
            number % streams, {**columns, "action": actions[:, None], "age": ages, "terminated": ages < 0}
        )
    return useful_history(store, spec, most)


def later(values, steps):
    return np.concatenate([np.zeros(steps), values[: len(values) - steps]])


def wandering(random):
    return np.convolve(random.normal(size=199), 0.98 ** np.arange(100), "valid")


def tank(delay):
    return lambda actions, random: (
        [np.cumsum(later(actions, delay) + random.normal(0, 0.3, 100))],
        random.normal(size=100),
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_dead_time_gets_twice_its_length_in_any_units(unit):
    assert [chosen(tank(delay), unit=unit, streams=2) for delay in (0, 1, 3, 5)] == [0, 2, 6, 6]


def test_too_few_steps_show_nothing():
    assert chosen(tank(1), rows=300) == 0


def test_a_late_reward_counts():
    assert chosen(lambda actions, random: ([random.normal(size=100)], later(actions, 2))) == 4


def test_a_hidden_speed_counts_and_a_shown_one_does_not():
    def drift(actions, random):
        speed = wandering(random)
        return [random.normal(0, 50) + np.cumsum(later(speed, 1)), speed], actions

    def positions_only(actions, random):
        return drift(actions, random)[0][:1], actions

    assert (chosen(drift), chosen(positions_only, rows=1500)) == (0, 2)


def test_a_nonlinear_function_of_the_present_does_not_count():
    """The last move tells the next. Among so many inputs, only a network finds that the present does too."""

    def glide(actions, random):
        heading, speed = wandering(random), wandering(random)
        moves = later(speed * heading, 1)
        return [np.cumsum(moves), heading, speed, *random.normal(size=(30, 100))], actions

    assert chosen(glide, rows=1000, most=1) == 0
