"""Minari's and D4RL's layouts, and episode files that must give their own spaces."""

import json

import h5py
import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.data.episode_files import write_episodes
from rl_estimator.data.log_files import read_log

D4RL = {
    "observations": np.float32([[0], [1], [2], [3], [4]]),
    "actions": np.float32([[-0.5], [0.5], [0], [0.25], [0.5]]),
    "rewards": np.float32([1, 2, 3, 4, 5]),
    "terminals": np.array([0, 1, 0, 0, 0], bool),
}


def write(path, arrays):
    path.parent.mkdir(exist_ok=True, parents=True)
    with h5py.File(str(path), "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def read(*paths, **settings):
    return read_log(paths, rle.load_config(settings))


def test_d4rl_without_next_observations_loses_the_step_before_a_cut(tmp_path):
    log = read(write(tmp_path / "a.hdf5", D4RL))
    assert (log.lengths().tolist(), log.returns().tolist()) == ([2, 2], [3, 7])
    assert (log.file_rows, log.whole_returns().tolist()) == (5, [3, 12])
    assert log.terminated.tolist() == [True, False] and log.actions[:4, 0].tolist() == [-1, 1, 0, 0.5]
    log = read(write(tmp_path / "a.hdf5", {**D4RL, "timeouts": np.array([0, 0, 1, 0, 0], bool)}))
    assert log.returns().tolist() == [3, 4]


def test_d4rl_with_next_observations_keeps_it_and_finds_unmarked_cuts(tmp_path):
    following = np.float32([[1], [9], [7], [4], [8]])
    log = read(write(tmp_path / "a.h5", {**D4RL, "next_observations": following}))
    assert log.observations["observation"][:, 0].tolist() == [0, 1, 2, 7, 3, 4, 8]
    assert log.returns().tolist() == [3, 3, 9]


def minari(folder):
    arrays = {}
    for number in (10, 2):
        parts = {
            "observations/cell": [0, 1, 2],
            "observations/pair/_index_0": np.float32([[number], [0], [0]]),
            "actions": [3, 2],
            "rewards": [number, 0.5],
            "terminations": [False, number == 2],
            "truncations": [False, number == 10],
        }
        arrays.update({f"episode_{number}/{name}": array for name, array in parts.items()})
    box = {"type": "Box", "dtype": "float32", "shape": [1], "low": [-np.inf], "high": [np.inf]}
    parts = {"cell": {"type": "Discrete", "n": 5, "start": 0}, "pair": {"type": "Tuple", "subspaces": [box]}}
    spaces = {
        "observation_space": {"type": "Dict", "subspaces": parts},
        "action_space": {"type": "Discrete", "n": 3, "start": 1},
    }
    write(folder / "data" / "main_data.hdf5", arrays)
    (folder / "data" / "metadata.json").write_text(json.dumps({k: json.dumps(v) for k, v in spaces.items()}))
    return folder


def test_minari_gives_its_own_spaces(tmp_path):
    log = read(minari(tmp_path))
    assert [(f.name, f.sizes) for f in log.spec.inputs] == [
        ("observation_cell", (5,)),
        ("observation_pair_0", ()),
    ]
    assert log.actions.tolist() == [2, 1, 2, 1, 0] and log.observations["observation_cell"].tolist() == [
        0,
        1,
        0,
        1,
        2,
    ]
    assert (log.returns().tolist(), log.terminated.tolist()) == ([2.5, 10.5], [True, False])
    assert [f.name for f in read(tmp_path, env={"omit": "pair"}).spec.inputs] == ["observation_cell"]


def test_an_episode_file_states_its_spaces_or_implies_them(tmp_path):
    log = read(minari(tmp_path))
    write_episodes(tmp_path / "own.npz", list(log.each_episode()), log.spec)
    assert (read(tmp_path / "own.npz").spec, read(tmp_path / "own.npz").digest()) == (log.spec, log.digest())
    assert read(tmp_path, tmp_path / "own.npz").lengths().tolist() == [2] * 4
    arrays = dict(np.load(tmp_path / "own.npz"))
    del arrays["spaces"]
    np.savez(tmp_path / "bare.npz", **arrays)
    spec = read(tmp_path / "bare.npz").spec
    assert (spec.inputs[0].sizes, spec.actions.start, spec.actions.sizes) == ((3,), (2,), (2,))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"actions": D4RL["actions"][:3]}, "actions has 3 rows"),
        ({"rewards": np.float32([1, np.nan, 3, 4, 5])}, r"reward\[1\] is nan"),
        ({"terminals": None}, "has no terminals"),
        ({"observations": None}, "neither Minari"),
    ],
)
def test_a_fault_names_the_array(tmp_path, change, message):
    arrays = {name: array for name, array in {**D4RL, **change}.items() if array is not None}
    with pytest.raises(rle.UserError, match=f"a.hdf5 is refused.*{message}"):
        read(write(tmp_path / "a.hdf5", arrays))


def test_a_cut_or_huge_file_is_refused(tmp_path):
    path = write(tmp_path / "a.hdf5", D4RL)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(rle.UserError, match="cut short or damaged"):
        read(path)
    with h5py.File(str(write(path, {"rewards": [0.0]})), "a") as file:
        file.create_dataset("observations", (1, 10**13), "f4", chunks=(1, 1000))
    with pytest.raises(rle.UserError, match="GB of RAM"):
        read(path)
