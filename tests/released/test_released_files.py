"""What each release stored must open whole in this one. `store.py` makes the archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.config.reading import read_file
from tests.released.store import COMMANDS, DEFAULTS, RUNS, memories, outputs


@pytest.fixture(params=["0.1.0.zip"])
def stored(request, tmp_path):
    shutil.unpack_archive(str(Path(__file__).parent / request.param), tmp_path)
    return tmp_path


def assert_outputs(policy, expected, tolerance):
    found = outputs(policy)
    assert "action" in found  # The checkpoint also gives its layers.
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], atol=tolerance)


def values_of(settings, config):
    return {key: config.flat()[key] for key in settings}


@pytest.mark.long_after(2)
@pytest.mark.parametrize("name", RUNS)
def test_a_run_its_export_and_its_episodes_open_and_it_goes_on_as_it_would_have(stored, name):
    folder = stored / name
    expected = json.loads((folder / "expected.json").read_text())
    run = rle.Experiment(rle.load_config(RUNS[name]), folder / "run")
    assert values_of(expected["settings"], run.config) == expected["settings"]

    for policy in (run.policy(), rle.load_policy(folder / "export")):
        assert_outputs(policy, expected["outputs"], 1e-5)
    logged = run.evaluate(data=folder / "episodes.npz")
    for key, value in expected["logged"].items():
        assert logged[key] == pytest.approx(value, rel=1e-3, abs=1e-5)

    longer = rle.Experiment({"train.env_steps": 224}, folder / "run")
    assert longer.train()["updates"] == expected["updates"]
    assert_outputs(longer.policy("latest"), expected["later_outputs"], 1e-5)


@pytest.mark.long_after(2)
@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_that_started_a_run_resumes_it_with_the_values_that_it_had(stored, name, command):
    """A seed that is added gets them too."""
    folder = stored / name
    runs = [folder / f"seed_{seed}" for seed in (1, 2, 3)] if name == "seeds" else [folder]
    before = dict(leaves(read_file(runs[0] / "config.yaml")[0]))
    more = ["--env_steps=120", *["--seeds=2,3"] * (name == "seeds")]
    assert command("train", f"--model_dir={folder}", *COMMANDS[name], *more).error is None
    for run in runs[-2:]:
        config = rle.Experiment(None, run).config
        assert values_of(before, config) == {**before, "train.env_steps": 120, "seed": config.seed}
        assert not config.agent.normalize_rewards


def leaves(sections):
    for name, section in sections.items():
        if isinstance(section, dict):
            yield from ((f"{name}.{key}", value) for key, value in section.items())
        elif name != "format_version":
            yield name, section


def test_the_first_defaults_never_change(stored):
    for settings, expected in zip(DEFAULTS, json.loads((stored / "defaults.json").read_text())):
        config = rle.Experiment({**settings, "defaults_version": 1}, stored / "unused").config
        assert values_of(expected, config) == expected


def test_both_experience_memories_open_and_train_on(stored):
    visits, replay, train = memories(stored / "memories")
    assert visits.read(range(4))["visits"].tolist() == [3] * 4
    assert replay.read(range(1, 5))["x"].tolist() == [2, 3, 4, 5]
    assert replay.add({"x": [6]}).tolist() == [5]
    train(2)
    assert memories(stored / "memories")[0].read(range(4))["visits"].tolist() == [5] * 4
