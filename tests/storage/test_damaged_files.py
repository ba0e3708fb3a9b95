"""A damaged or oversized file is named, is never allocated, and stops only the work that needs it."""

import fcntl
import io
import json
import os
import socket
import tracemalloc
import zipfile

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.runs.reports.curves import load_groups
from rl_estimator.runs.seeds_folder import SeedsFolder
from rl_estimator.storage.checkpoints import Checkpoint, Checkpoints
from rl_estimator.storage.files import DamagedError, load_state
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.storage.table import Table
from tests.runs.test_faults import cut_in_half, files_limited_to
from tests.runs.walks import checkpoints, everything, experiment, metrics
from tests.storage.test_commits import FIELDS, commit


def test_a_run_resumes_exactly_without_run_json_and_with_half_its_metrics(stopped, twin, caplog):
    marker = (stopped / "run.json").read_bytes()
    (stopped / "run.json").unlink()
    cut_in_half(stopped / "metrics.jsonl")
    experiment(stopped).train()
    assert caplog.text.count("run.json cannot be read") == caplog.text.count("metrics.jsonl has") == 1
    assert (stopped / "run.json").read_bytes() == marker
    assert {**everything(stopped), "lines": None} == {**twin, "lines": None}
    assert metrics(stopped)[-1]["env_steps"] == 160


def test_no_flipped_bit_of_run_json_changes_the_run(stopped):
    folder, path = RunFolder(stopped), stopped / "run.json"
    whole, expected = path.read_bytes(), folder.identity()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        try:
            found = folder.identity()
        except rle.UserError as error:  # The version's digit.
            assert "run.json is damaged: delete it" in str(error)
        else:
            assert all(found[key] == expected[key] for key in ("spaces", "time_limit", "needs"))


@pytest.mark.parametrize("name", ["metrics.jsonl", "run.json", "config.yaml"])
def test_a_report_names_a_lost_file_and_goes_on(stopped, caplog, name):
    (stopped / name).unlink()
    (group,) = load_groups([stopped])
    assert len(group.runs) == 1 and str(stopped / name) in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        {"format_version": 9},
        {"format_version": "1"},
        {"env_steps": "many"},
        {"env_steps": None},
        {"wall_seconds": float("nan")},
        {"seconds_acting": "long"},
        {"kind": []},
        {"loss": 10**400},
        "[" * 100_000,
        "7",
        " " * (3 << 20) + "{}",
    ],
    ids=lambda change: str(change)[:24],
)
def test_a_bad_line_of_metrics_costs_that_line_alone(stopped, caplog, change):
    first, *rest = good = metrics(stopped)
    bad = change if isinstance(change, str) else json.dumps({**first, **change})
    (stopped / "metrics.jsonl").write_text("\n".join([json.dumps(first), bad, *map(json.dumps, rest), ""]))
    assert MetricsReader(stopped).read_new() == good
    assert "metrics.jsonl" in caplog.text and "at line 2" in caplog.text


def assert_refused_in_little_memory(read, message):
    tracemalloc.start()
    try:
        with pytest.raises(rle.UserError, match=message):
            read()
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name, read",
    [
        ("run.json", lambda folder: RunFolder(folder).identity()),
        ("seeds.json", lambda folder: SeedsFolder(folder).read()),
        ("manifest.json", lambda folder: Checkpoint(1, 1, folder).manifest()),
        ("metrics.jsonl", lambda folder: MetricsReader(folder).read_new()),
    ],
)
def test_a_file_past_its_limit_is_not_read(tmp_path, name, read):
    with open(tmp_path / name, "wb") as file:
        file.truncate((1 << 30) + 1)  # A hole, which takes no disk.
    assert_refused_in_little_memory(lambda: read(tmp_path), f"{name}.* larger than the limit")


@pytest.mark.parametrize("stored", [{"seeds": "1"}, {"seeds": []}, {"seeds": ["../a"]}, {"settings": 3}])
def test_a_seeds_file_with_wrong_values_is_named(tmp_path, stored):
    good = {"format_version": 1, "seeds": [1], "settings": {}}
    (tmp_path / "seeds.json").write_text(json.dumps({**good, **stored}))
    with pytest.raises(DamagedError, match="seeds.json is damaged"):
        SeedsFolder(tmp_path).read()


@pytest.mark.parametrize("trick", ["a header that lies", "compressed zeros"])
@pytest.mark.parametrize("name", ["json", "__rows__"])
def test_arrays_are_measured_before_they_are_allocated(tmp_path, name, trick):
    header, rows = io.BytesIO(), 1 << 20
    np.lib.format.write_array_header_1_0(header, {"descr": "<i8", "fortran_order": False, "shape": (rows,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        if trick == "compressed zeros":
            archive.writestr(f"{name}.npy", header.getvalue() + bytes(8 * rows), zipfile.ZIP_DEFLATED)
        else:
            archive.writestr(f"{name}.npy", header.getvalue())
    readers = {
        "json": lambda: load_state(tmp_path / "a.npz"),
        "__rows__": lambda: Table(4, FIELDS).load(tmp_path, ["a.npz"]),
    }
    assert_refused_in_little_memory(readers[name], "a.npz cannot be read")


@pytest.mark.parametrize("size", [100, 100_000], ids=["for the copy", "for the summaries"])
def test_a_full_temporary_folder_is_not_blamed_on_the_run(stopped, caplog, size):
    run = experiment(stopped)
    with pytest.raises(rle.UserError, match="temporary folder.*too large.*set TMPDIR"), files_limited_to(
        size
    ):
        run.evaluate(1)
    assert not caplog.records and len(checkpoints(stopped)) == 3


def test_a_save_reads_one_manifest_however_many_are_kept(tmp_path, monkeypatch):
    table, saves, reads, manifest = Table(1, FIELDS), Checkpoints(tmp_path), [], Checkpoint.manifest
    commit(tmp_path, table, 1)
    monkeypatch.setattr(Checkpoint, "manifest", lambda self: reads.append(self.env_steps) or manifest(self))
    for step in range(2, 13):
        table.write([0], {"value": step})
        saves.commit(
            step,
            lambda path: None,
            {"parts": table.save(saves.parts_folder), "best": None},
            keep=8,
            has_weights=True,
        )
    assert reads == list(range(1, 13))
    assert len(os.listdir(saves.parts_folder)) == len(saves.all()) == 8


def test_a_trainer_on_another_machine_keeps_ours_out_and_is_kept_out(tmp_path):
    (tmp_path / ".lock").touch()
    theirs = os.open(tmp_path / ".lock", os.O_RDONLY)
    try:
        with RunFolder(tmp_path).locked(), pytest.raises(BlockingIOError):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(rle.UserError, match="Another trainer"), RunFolder(tmp_path).locked():
            pass
    finally:
        os.close(theirs)


def test_the_lock_names_its_holder(tmp_path):
    holder = f"process {os.getpid()} on {socket.gethostname()}"
    with RunFolder(tmp_path).locked(), pytest.raises(rle.UserError, match=holder), RunFolder(
        tmp_path
    ).locked():
        pass
