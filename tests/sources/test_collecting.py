import numpy as np
import pytest

from tests.envs.fakes import Counter, Walk, as_lists, collect, collector_of


def test_each_stream_keeps_its_episodes_true_last_observation():
    def pairs(rows):
        seen = rows["observation"][:, 0].tolist()
        return [(seen[row - 1], seen[row]) for row in np.flatnonzero(rows["age"])]

    first, second = collect(collector_of(Counter(limit=3), Counter(limit=2)), 12)
    assert pairs(first) == [(0, 1), (1, 2), (2, 3)] * 2
    assert pairs(second) == [(0, 1), (1, 2)] * 3
    assert not first["terminated"].any() and not second["terminated"].any()


def test_a_restored_collector_goes_on_as_the_first_would():
    first, second = collector_of(Walk(), Walk()), collector_of(Walk(), Walk())
    collect(first, 22)
    assert first.inside_episode
    assert second.restore(first.state(), rebuild=True) is None
    assert as_lists(collect(second, 40, since=22)) == as_lists(collect(first, 40, since=22))


@pytest.mark.parametrize(
    "reward, limit, rebuild, reason",
    [
        (2, 10, True, "not come out the same"),
        (1, 2, True, "rebuild_limit_steps"),
        (1, 10, False, "not rebuilt"),
    ],
)
def test_an_episode_that_cannot_be_rebuilt_is_cut(reward, limit, rebuild, reason):
    settings = {"checkpoint.rebuild_limit_steps": limit}
    first, env = collector_of(Counter(), settings=settings), Counter(reward=reward)
    second = collector_of(env, settings=settings)
    collect(first, 3)
    assert reason in second.restore(first.state(), rebuild)
    assert len(env.received) == (3 if reward == 2 else 0)
    assert collect(second, 2, since=3)[0]["age"].tolist() == [0, 1, 2]
