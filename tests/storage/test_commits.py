"""Checkpoints and tables without TensorFlow, where every moment and every byte can be tried."""

import json
import shutil
import sys
import threading

import numpy as np
import pytest

from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.files import DamagedError, load_state, save_state
from rl_estimator.storage.table import Field, Table
from tests.runs.walks import contents, saved_steps

FIELDS = {"value": Field((), np.int64)}


def commit(folder, table, step, keep=1, best=None):
    saves = Checkpoints(folder)
    parts = table.save(saves.parts_folder)
    facts = {"parts": parts, "best": best and {"env_steps": best}, "config": {"train": {}}}
    saves.commit(
        step, lambda path: save_state(path / "state.npz", {"step": step}), facts, keep, has_weights=True
    )


def resume(folder, size, keep=1):
    saves = Checkpoints(folder)

    def load(checkpoint):
        table = Table(size, FIELDS)
        table.load(saves.parts_folder, checkpoint.manifest()["parts"])
        return load_state(checkpoint.path / "state.npz")["step"], table.columns["value"].tolist()

    return saves.resume(load, keep)


def test_a_kill_after_any_line_of_a_save_leaves_the_old_state_or_the_new(tmp_path):
    folder, table, seen = tmp_path / "run", Table(2, FIELDS), []
    folder.mkdir()

    def copy_if_changed(frame, event, argument):
        if "storage" not in frame.f_code.co_filename:
            return None
        now = (contents(folder), sorted(folder.rglob("*")))
        if now not in seen[-1:]:
            shutil.copytree(folder, tmp_path / str(len(seen)))
            seen.append(now)
        return copy_if_changed

    tracer = sys.gettrace()
    sys.settrace(copy_if_changed)
    try:
        for step in (1, 2):
            table.write([0, 1], {"value": step})
            commit(folder, table, step)
    finally:
        sys.settrace(tracer)
    states = [resume(tmp_path / str(moment), 2) for moment in range(len(seen))]
    order = [[None, (1, [1, 1]), (2, [2, 2])].index(state) for state in states]
    assert order == sorted(order) and min(map(order.count, range(3))) >= 4
    for moment in np.flatnonzero(order):  # What the kill left behind is swept.
        assert len(contents(tmp_path / str(moment))) == len(contents(folder))


def test_no_changed_byte_of_a_part_is_taken_for_data(tmp_path):
    values = np.arange(1024) * 7  # Long enough for the header to be read before the CRC is known.
    table = Table(len(values), FIELDS)
    table.write(np.arange(len(values)), {"value": values})
    names = table.save(tmp_path)
    path = tmp_path / names[0]
    whole = path.read_bytes()
    header = whole.index(b"value.npy")
    places = [*range(80), *range(header - 30, header + 110), *range(len(whole) - 90, len(whole))]
    refused = 0
    for place in places:
        for bits in (0x01, 0x10):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bits]) + whole[place + 1 :])
            loaded = Table(len(values), FIELDS)
            try:
                loaded.load(tmp_path, names)
            except DamagedError:
                refused += 1
            else:
                assert np.array_equal(loaded.columns["value"], values), place
    assert refused > len(places)


@pytest.mark.parametrize("name", ["manifest.json", "state.npz"])
@pytest.mark.parametrize("text", ["", "[]", json.dumps({"format_version": 1, "checksum": 0, "content": {}})])
def test_a_damaged_checkpoint_is_passed_over_by_readers_and_by_a_resume(tmp_path, caplog, name, text):
    table = Table(1, FIELDS)
    for step in (1, 2):
        table.write([0], {"value": step})
        commit(tmp_path, table, step, keep=2)
    (Checkpoints(tmp_path).all()[-1].path / name).write_text(text)
    with Checkpoints(tmp_path).borrow("latest") as borrowed:
        assert borrowed.env_steps == 1
    assert resume(tmp_path, 1, keep=2) == (1, [1])
    assert caplog.text.count("Skipping the checkpoint at step 2") == 2


def test_falling_back_to_an_old_best_destroys_no_newer_weights(tmp_path):
    table = Table(5, FIELDS)
    for step in range(1, 5):
        table.write([step], {"value": step})
        commit(tmp_path, table, step, keep=2, best=1)
    (tmp_path / "replay" / table.save(tmp_path / "replay")[1]).unlink()
    assert resume(tmp_path, 5, keep=2) == (1, [0, 1, 0, 0, 0])
    kept = sorted(tmp_path.glob("checkpoints/*.skipped/state.npz"))
    assert [load_state(path)["step"] for path in kept] == [3, 4]


@pytest.mark.long
@pytest.mark.parametrize("scattered", [False, True], ids=["a ring", "scattered writes"])
def test_disk_use_is_bounded_and_a_save_writes_little(tmp_path, scattered):
    size, new = 4000, 200
    table, random, known = Table(size, FIELDS), np.random.default_rng(0), set()
    written = []
    for step in range(1, 101):
        rows = random.choice(size, new, False) if scattered else (step * new + np.arange(new)) % size
        table.write(rows, {"value": step})
        commit(tmp_path, table, step, keep=2, best=1)
        stored = {path: path.stat().st_size // 16 for path in (tmp_path / "replay").iterdir()}  # In rows.
        assert sum(stored.values()) < (4 if scattered else 1.3) * size
        written.append(sum(rows for path, rows in stored.items() if path not in known))
        known.update(stored)
    assert np.mean(written) < 1.6 * new
    assert saved_steps(tmp_path) == [1, 99, 100]
    assert resume(tmp_path, size, keep=2) == (100, table.columns["value"].tolist())


@pytest.mark.parametrize("which", ["latest", "best"])
def test_readers_always_get_a_whole_checkpoint_beside_a_run_that_prunes(tmp_path, which):
    table, steps = Table(1, FIELDS), []
    commit(tmp_path, table, 1)
    trainer = threading.Thread(target=lambda: [commit(tmp_path, table, n, best=n) for n in range(2, 61)])
    trainer.start()
    try:
        while trainer.is_alive() or steps[-1:] == []:
            with Checkpoints(tmp_path).borrow(which) as borrowed:
                assert load_state(borrowed.path / "state.npz")["step"] == borrowed.env_steps
                steps.append(borrowed.env_steps)
    finally:
        trainer.join()
    assert steps == sorted(steps) and saved_steps(tmp_path) == [60]
