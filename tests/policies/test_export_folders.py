"""Version numbers, mixed formats, and the limits on what an export says about itself."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import rl_estimator as rle
from rl_estimator.policies.description import read_description, versions
from rl_estimator.policies.export import publish


def publish_text(export_dir, text="a policy"):
    folder = export_dir / f".{text}"
    folder.mkdir()
    (folder / "text").write_text(text)
    return publish(folder, export_dir).name


def test_a_deleted_versions_number_is_not_used_again(tmp_path):
    assert [publish_text(tmp_path), publish_text(tmp_path)] == ["1", "2"]
    shutil.rmtree(tmp_path / "2")
    assert publish_text(tmp_path) == "3"
    for name in ("1", "3"):
        shutil.rmtree(tmp_path / name)
    assert publish_text(tmp_path) == "4"
    assert versions(tmp_path) == [4]


def test_exports_at_once_each_get_a_number_of_their_own(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda text: publish_text(tmp_path, text), "abcdefgh"))
    assert [(tmp_path / name / "text").read_text() for name in names] == list("abcdefgh")


def test_leading_zeros_count_and_the_last_number_is_the_last(shipped, tmp_path):
    shutil.copytree(shipped("dqn-none").onnx / "1", tmp_path / "00000123")
    for name in ("99", "9" * 20, "١٢٣٤"):
        (tmp_path / name).mkdir()
    assert rle.load_policy(tmp_path).act([1003, 1000, 1000])[0] == -1
    assert publish_text(tmp_path) == "124"
    (tmp_path / str(2**63 - 1)).mkdir()
    with pytest.raises(rle.UserError, match="Export to a new folder"):
        publish_text(tmp_path)


def test_a_folder_of_both_formats_gets_a_warning(shipped, tmp_path, monkeypatch):
    logger = mock.Mock()
    monkeypatch.setattr("rl_estimator.policies.export.logger", logger)
    run = rle.Experiment(None, shipped("dqn-none").run)
    run.export(tmp_path)
    assert not logger.warning.called
    run.export(tmp_path, format="onnx")
    assert "several formats" in logger.warning.call_args[0][0]


def grow_observation(description):
    description["spaces"]["inputs"][0]["shape"] = [10**5, 10**5]
    description["inputs"]["observation"]["shape"] = [-1, 10**5, 10**5]


@pytest.mark.parametrize(
    "change, message",
    [
        (grow_observation, "limit of 67,108,864 values"),
        (lambda description: description.update(state_size=10**12), "limit of 67,108,864 values"),
        (lambda description: description.update(state_size=4), "inputs does not fit"),
        (lambda description: description.update(outputs={}), "lacks action"),
        (lambda description: description.update(state_size=10**1001), "more than 1,000 digits"),
        (lambda description: description.update(note=" " * 2**24), "limit of 16,777,216 bytes"),
    ],
)
def test_a_description_is_checked_before_its_sizes_are_used(shipped, tmp_path, change, message):
    description = read_description(shipped("dqn-none").onnx / "1")
    change(description)
    (tmp_path / "policy.json").write_text(json.dumps(description))
    with pytest.raises(rle.UserError, match=message):
        rle.load_policy(tmp_path)


def test_a_deeply_nested_description_is_refused(tmp_path):
    (tmp_path / "policy.json").write_text("[" * 100_000)
    with pytest.raises(rle.UserError, match="policy.json cannot be read"):
        rle.load_policy(tmp_path)


@pytest.mark.parametrize(
    "format, name", [("onnx", "policy.json"), ("onnx", "model.onnx"), ("saved_model", "saved_model.pb")]
)
def test_a_pipe_or_an_oversized_file_is_not_read(shipped, tmp_path, format, name):
    folder = shutil.copytree(shipped("dqn-none").folder / format / "1", tmp_path / "1")
    os.truncate(folder / name, 2**31 + 1)
    with pytest.raises(rle.UserError, match=f"{name} is larger than the limit"):
        rle.load_policy(folder)
    (folder / name).unlink()
    os.mkfifo(folder / name)
    with pytest.raises(rle.UserError, match=f"{name} is not a regular file"):
        rle.load_policy(folder)
