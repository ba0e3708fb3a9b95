"""What the three memories share."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.memory.episodic import EpisodicMemory
from rl_estimator.memory.priorities import MIN_ERROR, Priorities
from tests.memory.filled import filled_replay

FIELDS = {"reward": rle.Field()}


def indexed(folder):
    memory = rle.IndexedMemory(FIELDS, 4, folder)
    memory.write(range(4), {"reward": [10, 11, 12, 13]})
    return memory


def sampled(folder):
    memory = rle.ReplayMemory(FIELDS, 8, folder)
    memory.add({"reward": [10, 11, 12, 13]})
    return memory


def episodic(folder):
    settings = {"agent.n_step": 1, "replay.prioritized": True}
    return EpisodicMemory(lambda: filled_replay([4], pay=lambda _: np.arange(10, 14), settings=settings))


@pytest.fixture(params=[indexed, sampled, episodic])
def memory(request, tmp_path):
    return request.param(tmp_path)


def test_rows_are_counted_and_read_by_their_numbers(memory):
    assert len(memory) == 4
    assert memory.read([3, 1])["reward"].ravel().tolist() == [13, 11]
    with pytest.raises(rle.UserError, match="index 9 is not in the memory"):
        memory.read([9])


@pytest.mark.parametrize("mask", [[False, False, True, True], np.arange(4) > 1, [2, True]])
def test_a_mask_is_not_taken_for_numbers(memory, mask):
    with pytest.raises(rle.UserError, match="flatnonzero"):
        memory.read(mask)
    with pytest.raises(rle.UserError, match="flatnonzero"):
        memory.write(mask, {"reward": np.zeros(len(mask))})


def test_a_list_of_rows_is_refused_with_the_right_form(memory, tmp_path):
    with pytest.raises(rle.UserError, match="one dict with an array for each field"):
        memory.write([0], [{"reward": 1}])
    with pytest.raises(rle.UserError, match="one dict with an array for each field"):
        sampled(tmp_path / "other").add([{"reward": 1}])


def test_stored_priorities_take_a_new_power(tmp_path):
    before, after = Priorities(3, 0.5), Priorities(3, 2.0)
    before.renew(np.arange(2))
    before.update(np.arange(2), np.array([4, 9]) - MIN_ERROR)
    after.load(tmp_path, before.save(tmp_path))
    after.renew(np.array([2]))
    assert after.values == pytest.approx([16, 81, 81])


def test_a_prefill_that_fits_is_kept_whole_among_many_environments(caplog):
    replay = filled_replay([1000] * 5, settings={"env.num_envs": 256, "replay.capacity": 100_000})
    assert len(replay) == 5000 and replay.store.columns["terminated"].sum() == 5 and not caplog.text
    filled_replay([1000] * 5, settings={"env.num_envs": 4, "replay.capacity": 1000})
    assert "The first were dropped" in caplog.text
