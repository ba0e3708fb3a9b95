"""Minari's and D4RL's layouts, and episode files that must give their own spaces."""

import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image

import rl_estimator as rle
from rl_estimator.offline.episode_files import write_episodes
from rl_estimator.offline.log_files import read_log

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


def walks(lengths, terminated, **more):
    """Each episode counts up from a start of its own, and each step pays 1."""
    places = np.concatenate([100.0 * n + np.arange(length) for n, length in enumerate(lengths)])[:, None]
    terminals = np.zeros(len(places), bool)
    terminals[np.cumsum(lengths) - 1] = terminated
    steps = {"actions": np.arange(len(places)) % 2, "rewards": np.ones(len(places))}
    return {"observations": places, **steps, "terminals": terminals, **more}


UNMARKED = walks([10, 4, 10, 10, 10, 7], [0, 1, 0, 0, 1, 0])


@pytest.mark.parametrize("more", [{}, {"next_observations": np.roll(UNMARKED["observations"], -1, axis=0)}])
def test_unmarked_cuts_are_made_at_the_time_limit_which_is_asked_for(tmp_path, more):
    path = write(tmp_path / "a.hdf5", {**UNMARKED, **more})
    with pytest.raises(rle.UserError, match="30 rows pass.*env.max_episode_steps"):
        read(path)
    log = read(path, env={"max_episode_steps": 10})
    assert log.bounds.tolist() == [0, 10, 14, 24, 34, 44, 51]
    assert log.terminated.tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.long
def test_a_run_cuts_at_the_limit_of_its_environment_also_to_resume_and_to_score(tmp_path):
    arrays = walks([200, 200, 50], [0, 0, 1])
    path = write(tmp_path / "a.hdf5", {**arrays, "observations": np.tile(arrays["observations"], 4)})
    settings = {"data.files": [path], "data.updates": 2, "agent.algo": "bc", "train.xla": False}
    rle.Experiment({**settings, "env.id": "CartPole-v0", "eval.every_steps": 0}, tmp_path / "run").train()
    run = rle.Experiment({"data.updates": 4}, tmp_path / "run")
    assert run.train()["updates"] == 4
    assert run.evaluate(data=path)["episodes"] == 3
    assert run.evaluate(data=path, overrides={"env.max_episode_steps": 100})["episodes"] == 5


@pytest.mark.parametrize(
    "arrays, bounds",
    [
        (walks([1] * 9, 1), list(range(10))),
        (walks([8, 8, 5], [1, 1, 0]), [0, 8, 16, 21]),
        (walks([8, 6], 0, truncations=np.arange(14) == 7), [0, 8, 14]),
        (walks([1, 1, 1, 2, 1, 1, 3, 1, 2], 1), [0, 1, 2, 3, 5, 6, 7, 10, 11, 13]),
    ],
)
def test_no_limit_is_asked_for_where_the_ends_are_plain(tmp_path, arrays, bounds):
    assert read(write(tmp_path / "a.hdf5", arrays)).bounds.tolist() == bounds


def test_next_observations_show_a_reset_that_timeouts_miss_and_rounding_is_none(tmp_path):
    arrays = walks([3, 2, 4], 0, timeouts=np.arange(9) == 2)
    arrays["observations"] += 0.1
    log = read(
        write(tmp_path / "a.hdf5", {**arrays, "next_observations": np.float32(arrays["observations"] + 1)})
    )
    assert log.returns().tolist() == [3, 2, 4]


@pytest.mark.parametrize("shown_by", ["timeouts", "next_observations", "nothing"])
def test_terminals_on_each_step_near_a_goal_are_refused(tmp_path, shown_by):
    arrays, age = walks([50, 50], 0), np.arange(100) % 50
    shown = {"timeouts": age == 49, "next_observations": arrays["observations"] + 1, "nothing": age}
    path = write(tmp_path / "a.hdf5", {**arrays, "terminals": age >= 30, shown_by: shown[shown_by]})
    with pytest.raises(rle.UserError, match="row after row, first at row 30.*clear those"):
        read(path, env={"max_episode_steps": 50})


def test_episodes_of_one_step_among_long_ones_are_read_once_their_resets_are_marked(tmp_path):
    lengths = [40, 1, 1, 1, 1, 1, 30]
    arrays = walks(lengths, 1)
    for shown in ({"timeouts": arrays["terminals"]}, {"next_observations": arrays["observations"] + 1}):
        assert read(write(tmp_path / "a.hdf5", {**arrays, **shown})).lengths().tolist() == lengths


@pytest.mark.parametrize("marks", [{}, {"timeouts": np.arange(60) % 3 == 2}])
def test_last_rows_that_pay_unlike_the_others_are_not_dropped_unasked(tmp_path, marks):
    path = write(tmp_path / "a.hdf5", walks([3] * 20, 0, rewards=np.tile([-1.0, -1, 20], 20), **marks))
    limit = {"max_episode_steps": 3}
    with pytest.raises(rle.UserError, match=r"rewards\[2\].*data.last_row=terminated"):
        read(path, env=limit)
    assert read(path, env=limit, data={"last_row": "terminated"}).returns().tolist() == [18] * 20
    assert read(path, env=limit, data={"last_row": "cut"}).returns().tolist() == [-2] * 20


def test_a_run_that_began_by_a_guess_reads_as_it_did_and_says_so(tmp_path, caplog):
    assert read(write(tmp_path / "a.hdf5", UNMARKED), data={"guess": True}).bounds.tolist() == [0, 14, 44, 51]
    assert "env.max_episode_steps" in caplog.text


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


def one_episode(folder, observations, space=None, **changes):
    steps = {
        "actions": [0, 1],
        "rewards": [1.0, 2.0],
        "terminations": [False] * 2,
        "truncations": [False, True],
    }
    arrays = {f"episode_0/{name}": array for name, array in {**steps, **observations, **changes}.items()}
    path = write(folder / "main_data.hdf5", arrays)
    if space:
        (folder / "metadata.json").write_text(json.dumps({"observation_space": json.dumps(space)}))
    return path


def with_masks(folder, masks, key="action_mask"):
    with h5py.File(str(minari(folder) / "data" / "main_data.hdf5"), "a") as file:
        for number in (10, 2):
            file[f"episode_{number}/infos/{key}"] = np.int8(masks)
    return folder


MASKS = [[1, 0, 1], [0, 1, 1], [1, 0, 0]]


def test_minaris_masks_are_learned_with_and_the_policy_keeps_to_them(tmp_path):
    log = read(with_masks(tmp_path / "log", MASKS, "action_masks"))
    assert log.observations["action_mask"].tolist() == MASKS[:2] + MASKS
    settings = {"data.files": [tmp_path / "log"], "data.updates": 2, "train.xla": False}
    run = rle.Experiment(settings, tmp_path / "run")
    run.train()
    assert run.policy().act({"cell": 0, "pair": ([2.0],)}, action_mask=[1, 0, 0])[0] == 1


def test_minaris_masks_are_read_also_where_it_states_no_spaces(tmp_path):
    masks = [[1, 0], [1, 1], [0, 1]]
    log = read(one_episode(tmp_path, {"observations": [0, 1, 2], "infos/action_mask": masks}))
    assert log.observations["action_mask"].tolist() == masks


@pytest.mark.parametrize("masks, message", [(MASKS[1:], "each observation"), (MASKS[::-1], "forbids")])
def test_masks_that_cannot_be_used_are_refused_unless_the_run_does_without(tmp_path, masks, message):
    with pytest.raises(rle.UserError, match=f"{message}.*env.omit"):
        read(with_masks(tmp_path, masks))
    without = read(tmp_path, env={"omit": "action_mask"})
    with pytest.raises(rle.UserError, match="spaces have none.*env.omit"):
        read_log([tmp_path], rle.load_config({}), without.spec)
    as_a_stored_run = read_log([tmp_path], rle.load_config({"data.guess": True}), without.spec)
    assert as_a_stored_run.digest() == without.digest() == read(minari(tmp_path)).digest()


def test_a_key_may_hold_a_slash(tmp_path):
    cell = {"type": "Discrete", "n": 5, "start": 0}
    parts = {"arm/joint": cell, "leg": {"type": "Dict", "subspaces": {"joint": cell}}}
    arrays = {"observations/arm/joint": [0, 1, 2], "observations/leg/joint": [4, 3, 2]}
    log = read(one_episode(tmp_path, arrays, {"type": "Dict", "subspaces": parts}))
    by_path = {field.path: log.observations[field.name].tolist() for field in log.spec.inputs}
    assert by_path == {("arm/joint",): [0, 1, 2], ("leg", "joint"): [4, 3, 2]}


@pytest.mark.parametrize("is_stated", [True, False])
@pytest.mark.parametrize("lengths_differ", [True, False])
def test_jpeg_images_are_decoded(tmp_path, is_stated, lengths_differ):
    pictures = np.full((3, 32, 40, 3), [10, 120, 240], np.uint8)
    pictures[1, :16] = 0 if lengths_differ else pictures[1, :16]
    files = [io.BytesIO() for _ in pictures]
    for picture, file in zip(pictures, files):
        Image.fromarray(picture).save(file, format="JPEG")
    rows = [np.frombuffer(file.getvalue(), np.uint8) for file in files]
    space = {"type": "Box", "dtype": "uint8", "shape": [32, 40, 3]}
    space.update(low=np.zeros_like(pictures[0]).tolist(), high=np.full_like(pictures[0], 255).tolist())
    path = one_episode(
        tmp_path, {} if lengths_differ else {"observations": rows}, space if is_stated else None
    )
    if lengths_differ:
        with h5py.File(str(path), "a") as file:
            dataset = file.create_dataset("episode_0/observations", (3,), h5py.vlen_dtype(np.uint8))
            for index, row in enumerate(rows):
                dataset[index] = row
    found = read(path).observations["observation"]
    assert found.shape == pictures.shape and np.abs(found - pictures.astype(int)).mean() < 3


@pytest.mark.parametrize(
    "change, message",
    [
        ({"terminations": [True, False]}, "episode_0 is marked as ended at step 0"),
        ({"truncations": [True, False]}, "episode_0 is marked as ended at step 0"),
        ({"terminations": [False, False, True]}, "terminations has 3 rows"),
        ({"terminations": [0, np.nan]}, r"terminations\[1\] is nan"),
    ],
)
def test_the_ends_of_a_minari_episode_must_fit_it(tmp_path, change, message):
    with pytest.raises(rle.UserError, match=message):
        read(one_episode(tmp_path, {"observations": [0, 1, 2]}, **change))


def test_no_minari_episode_is_left_out(tmp_path):
    path = one_episode(tmp_path, {"observations": [0, 1, 2]}, truncations=[True, True])
    assert read(path).returns().tolist() == [3]
    with h5py.File(str(path), "a") as file:
        file["episode_0 copy"] = file["episode_0"]
    with pytest.raises(rle.UserError, match="episode_0 copy holds rewards"):
        read(path)
    (tmp_path / "metadata.json").write_text('{"total_episodes": 3}')
    with pytest.raises(rle.UserError, match="holds 1 episodes, and its metadata says 3"):
        read(path)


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
        ({"rewards": np.ones((5, 2))}, "rewards has the shape"),
        ({"terminals": [0, 0.5, 0, 0, 0]}, r"terminals\[1\] is 0.5"),
        ({"timeouts": [0, 0, np.nan, 0, 0]}, r"timeouts\[2\] is nan"),
        ({"next_observations": np.ones((5, 2))}, "different shapes"),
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
