"""An episode file's sizes are checked before any memory is spent on them."""

import contextlib
import io
import os
import tracemalloc
import zipfile

import numpy as np
import pytest

from rl_estimator import UserError
from rl_estimator.offline.episode_files import read_episodes
from tests.offline.test_episode_files import SPEC, by_hand


@contextlib.contextmanager
def memory_below(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def with_zeros(path, name, shape, stored_bytes, compression=zipfile.ZIP_DEFLATED):
    """A good file, but for one array of float32 zeros with this shape in its header."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(by_hand(path, **{name: None}), "a", compression) as archive:
        archive.writestr(f"{name}.npy", header.getvalue() + bytes(stored_bytes))
    return path


@pytest.mark.parametrize(
    "name, shape, stored_bytes, message",
    [
        ("observation", (10**6, 3), 12 * 10**6, "1000000 rows, and episode_lengths calls for 5"),
        ("episode_lengths", (10**6,), 4 * 10**6, "has 5 rows, and reward and episode_lengths call"),
        ("format_version", (10**6,), 4 * 10**6, "no valid format version"),
        ("spaces", (10**6,), 4 * 10**6, "spaces is not a description"),
        ("observation", (2**70,), 0, "do not make shape"),
        ("observation", (10**15, 0), 0, r"It must be \[rows, 3\]"),
        ("reward", (10**9,), 12, "do not make shape"),
    ],
)
def test_a_header_that_does_not_fit_is_refused_unread(tmp_path, name, shape, stored_bytes, message):
    path = with_zeros(tmp_path / "a.npz", name, shape, stored_bytes)
    with memory_below(10**6), pytest.raises(UserError, match=message):
        read_episodes([path], SPEC)


def test_an_array_of_the_users_own_is_never_read(tmp_path):
    path = with_zeros(tmp_path / "a.npz", "notes", (10**6,), 4 * 10**6)
    with memory_below(10**6):
        assert len(read_episodes([path], SPEC)) == 2


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"episode_lengths": [2**63 - 1, 2**63 - 1, 5], "terminated": [0] * 3}, "episode_lengths calls for"),
        ({"spaces": "[" * 100_000}, "spaces is not a description"),
    ],
)
def test_lengths_that_wrap_and_nested_spaces_are_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read_episodes([by_hand(tmp_path / "a.npz", **changes)], SPEC)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "a.npz")
    with pytest.raises(UserError, match="not a regular file"):
        read_episodes([tmp_path / "a.npz"], SPEC)


def one_long_episode(path, steps, **changes):
    arrays = {"action": np.zeros(steps, "i1"), "reward": np.arange(steps, dtype="f4"), **changes}
    observation = np.zeros((steps + 1, 3), "f4")
    return by_hand(path, episode_lengths=[steps], terminated=[True], observation=observation, **arrays)


def test_a_large_file_takes_little_more_than_its_arrays(tmp_path):
    path = one_long_episode(tmp_path / "a.npz", 2 * 10**6)
    with memory_below(1.7 * 2 * 10**6 * (12 + 4 + 8)):
        (episode,) = read_episodes([path], SPEC)
    assert np.array_equal(episode.rewards, np.arange(2 * 10**6))


def test_a_bad_value_far_into_a_file_is_named_by_its_row(tmp_path):
    rewards = np.append(np.zeros(299_999), np.nan)
    with pytest.raises(UserError, match=r"reward\[299999\] is nan"):
        read_episodes([one_long_episode(tmp_path / "a.npz", 300_000, reward=rewards)], SPEC)


def test_files_that_together_outgrow_the_machine_are_refused(tmp_path, monkeypatch):
    path = one_long_episode(tmp_path / "a.npz", 100_000)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 4000}.get)
    assert len(read_episodes([path], SPEC)) == 1
    with pytest.raises(UserError, match="Use fewer episodes"):
        read_episodes([path, path], SPEC)
