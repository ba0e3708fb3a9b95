"""Relabelled windows, against hand-worked values and a twin that loops."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl_estimator import load_config
from rl_estimator.config.resolving import resolve
from rl_estimator.envs.goals import ACHIEVED, DESIRED, REWARD, TERMINATED
from rl_estimator.memory import hindsight
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.model.network import core_state_size
from rl_estimator.specs import DiscreteActions, EnvSpec, Input
from rl_estimator.specs.env_spec import Goals
from tests.memory.naive import seeded

PARTS = tuple(Input(name, "box", (), "float32") for name in (ACHIEVED, DESIRED))
SPEC = EnvSpec(PARTS, DiscreteActions((2,), (0,)))


@pytest.fixture(autouse=True)
def relabel_every_item(monkeypatch):
    monkeypatch.setattr(hindsight, "_RELABELLED_SHARE", 1)


def sparse(name, steps):
    is_reached = steps[ACHIEVED] == steps[DESIRED]
    return is_reached - 1.0 if name == REWARD else is_reached * 1.0


def dense(name, steps):
    return -np.abs(steps[ACHIEVED] - steps[DESIRED]).astype(float)


def replay_for(overrides=None, methods=(REWARD,)):
    spec = dataclasses.replace(SPEC, goals=Goals(dict.fromkeys(methods, "arrays")))
    settings = {
        "agent.discount": 0.5,
        "agent.n_step": 3,
        "agent.reward_scale": 1,
        "agent.normalize_rewards": True,
        "replay.hindsight": True,
        "replay.hindsight_goals": "final",
        "train.updates": 1,
        "train.batch_size": 400,
    }
    config = resolve(load_config(settings, overrides).choices(), spec)
    return EpisodicContents(config, spec, core_state_size(config))


def play(replay, places, goal, terminated=False, reward_fn=sparse, penalty=0, stream=0):
    ages = np.arange(len(places))
    rows = {ACHIEVED: np.float32(places), DESIRED: np.full(len(places), goal, np.float32)}
    rewards = reward_fn(REWARD, rows) * (ages > 0) - penalty * (ages == ages[-1])
    ends = (ages == ages[-1]) & terminated
    replay.append(stream, {**rows, "action": 0 * ages, "reward": rewards, "age": ages, "terminated": ends})
    replay.relabel_with(reward_fn)
    replay.follow_goals()


def drawn(replay):
    """Each different item of a round: its place, goal, reward, discount and next place."""
    batch = replay.next_round(0)
    assert (batch[DESIRED] == batch["next_" + DESIRED]).all()
    names = (ACHIEVED, DESIRED, "reward", "discount", "next_" + ACHIEVED)
    return set(zip(*(batch[name].ravel().tolist() for name in names)))


def test_rewards_are_summed_after_relabelling_and_a_success_bootstraps():
    replay = replay_for()
    play(replay, [1, 2, 5, 4, 5], goal=9)
    assert drawn(replay) == {
        (1, 5, -1 + 0 - 0.25, 0.125, 4),
        (2, 5, 0 - 0.5 + 0, 0.125, 5),
        (5, 5, -1 + 0, 0.25, 5),
        (4, 5, 0, 0.5, 5),
    }


ENDED_BY_THE_NEW_GOAL = {(1, 5, -1, 0, 5), (2, 5, 0, 0, 5), (5, 5, -1, 0, 5), (4, 5, 0, 0, 5)}


def test_compute_terminated_ends_the_sum_at_the_new_goal():
    replay = replay_for(methods=(REWARD, TERMINATED))
    play(replay, [1, 2, 5, 4, 5], goal=9)
    assert drawn(replay) == ENDED_BY_THE_NEW_GOAL


def test_a_success_terminates_for_as_long_as_real_ones_do():
    replay = replay_for()
    play(replay, [1, 2, 5, 4, 5], goal=9)
    play(replay, [7, 8], goal=8, terminated=True)
    assert drawn(replay) == {*ENDED_BY_THE_NEW_GOAL, (7, 8, 0, 0, 8)}
    play(replay, [10, 11, 12], goal=11)
    assert (4, 5, 0, 0.5, 5) in drawn(replay)


def test_a_real_success_goes_on_under_another_goal():
    replay = replay_for({"replay.hindsight_goals": "episode", "agent.n_step": 1})
    play(replay, [1, 2, 3], goal=3, terminated=True)
    assert drawn(replay) == {(1, 2, 0, 0, 2), (1, 3, -1, 0.5, 2), (2, 2, -1, 0.5, 3), (2, 3, 0, 0, 3)}


@pytest.mark.parametrize("methods", [(REWARD,), (REWARD, TERMINATED)])
def test_a_real_failure_stays_terminal_and_keeps_its_penalty(methods):
    replay = replay_for({"replay.hindsight_goals": "episode", "agent.n_step": 1}, methods)
    play(replay, [1, 2, 3], goal=9, terminated=True, penalty=5)
    assert {item for item in drawn(replay) if item[0] == 2} == {(2, 2, -6, 0, 3), (2, 3, -5, 0, 3)}


def test_with_dense_rewards_a_goal_is_reached_as_near_as_real_ones_were():
    replay = replay_for({"agent.n_step": 1})
    play(replay, [0, 4, 7.75], goal=8, terminated=True, reward_fn=dense)
    play(replay, [20, 21.5, 21.875, 22], goal=30, reward_fn=dense)
    later = {item for item in drawn(replay) if item[0] >= 20}
    assert later == {(20, 22, -0.5, 0.5, 21.5), (21.5, 22, -0.125, 0, 21.875), (21.875, 22, 0, 0, 22)}


def test_four_items_in_five_get_a_new_goal_and_the_memory_stays_as_it_was(monkeypatch):
    monkeypatch.undo()
    replay = replay_for({"train.batch_size": 4000})
    play(replay, [1, 2, 3], goal=9)
    assert np.mean(replay.next_round(0)[DESIRED] == 3) == pytest.approx(0.8, abs=0.02)
    assert replay.read([0, 1])[DESIRED].tolist() == [[9], [9]]


def test_statistics_follow_the_new_rewards_and_are_shared_by_both_goals():
    replay = replay_for(methods=(REWARD, TERMINATED))
    play(replay, [1, 2, 3], goal=9)
    batch = replay.next_round(0)
    assert batch["fresh_" + ACHIEVED].tolist() == batch["fresh_" + DESIRED].tolist() == [1, 2, 3, 9, 9, 9]
    assert (batch["fresh_reward"].tolist(), batch["fresh_discount"].tolist()) == ([-1, 0], [0.5, 0])


def test_every_frame_of_a_stack_shows_the_new_goal():
    replay = replay_for({"env.frame_stack": 3})
    play(replay, [1, 2, 3, 4], goal=9)
    batch = replay.next_round(0)
    assert batch[DESIRED].shape == (1, 400, 1, 3)
    assert (batch[DESIRED] == 4).all() and (batch["next_" + DESIRED] == 4).all()


def episodes_in(replay, lengths, streams):
    """Every place is another number. Returns, for each, its episode's places."""
    episode_of, first = {}, 0
    for number, length in enumerate(lengths):
        places = list(range(first, first + length + 1))
        play(replay, places, goal=-1, stream=number % streams)
        episode_of.update(dict.fromkeys(places, places))
        first += length + 1
    return episode_of


@seeded(40)
@given(
    lengths=st.lists(st.sampled_from([1, 1, 2, 3, 7, 19]), min_size=1, max_size=8),
    strategy=st.sampled_from(["future", "final", "episode"]),
    streams=st.integers(1, 2),
)
def test_goals_are_all_those_of_the_strategy_that_are_still_kept(lengths, strategy, streams):
    settings = {"replay.capacity": 12 * streams, "env.num_envs": streams, "train.batch_size": 8000}
    replay = replay_for({**settings, "replay.hindsight_goals": strategy})
    episode_of, store = episodes_in(replay, lengths, streams), replay.store
    kept = set(store.columns[ACHIEVED][store.slots_since(store.oldest)].tolist())
    expected = set()
    for place in (place for place in kept if place != episode_of[place][-1]):
        first, *reached = episode_of[place]
        future = [later for later in reached if later > place]
        for goal in kept & set({"future": future, "final": reached[-1:], "episode": reached}[strategy]):
            ahead = future[:3]
            reward = sum(0.5**step * ((there == goal) - 1) for step, there in enumerate(ahead))
            expected.add((place, goal, reward, 0.5 ** len(ahead), ahead[-1]))
    assert drawn(replay) == expected


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_in_a_sequence_each_episode_has_one_goal_of_its_own(strategy):
    sequences = {"network.core": "gru", "replay.sequence_length": 4, "replay.burn_in": 2, "agent.n_step": 1}
    replay = replay_for({**sequences, "replay.hindsight_goals": strategy, "network.core_size": 1})
    write = replay.append
    replay.append = lambda stream, rows: write(stream, {**rows, "state": np.zeros((len(rows["age"]), 1))})
    episode_of = episodes_in(replay, [1, 3, 7, 2, 1, 5], 1)
    batches = replay.next_round(0)
    places, goals = (
        np.hstack([batches[name][0], batches["next_" + name][0]]) for name in (ACHIEVED, DESIRED)
    )
    for seen, wanted in zip(places.tolist(), goals.tolist()):
        assert all(goal in episode_of[place][1:] for place, goal in zip(seen, wanted))
        assert len(set(wanted)) == len({episode_of[place][0] for place in seen})
    earned = (places[:, 3:] == goals[:, 2:-1]) - 1.0
    assert (batches["reward"][0] == earned * batches["valid"][0]).all()
