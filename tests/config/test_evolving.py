"""Defaults and presets change, and stored runs keep the values that they had."""

import json
import logging

import pytest

import rl_estimator as rle
from rl_estimator.algorithms.q_learning import DQN
from rl_estimator.config import loading
from tests.support import tiny, tiny_settings


@pytest.mark.long
def test_a_run_keeps_its_values_when_its_preset_and_the_defaults_change(tmp_path, monkeypatch):
    (tmp_path / "presets").mkdir()
    monkeypatch.setattr(loading, "_folder", lambda: tmp_path / "presets")
    preset = tmp_path / "presets" / "mine.yaml"
    preset.write_text(json.dumps(tiny_settings("CartPole-v1")))
    first = rle.Experiment(rle.load_config("mine", {"seed": 3}), tmp_path / "run")
    first.train()

    preset.write_text(
        json.dumps(tiny_settings("CartPole-v1", None, {"network.hidden": [9], "agent.n_step": 7}))
    )
    monkeypatch.setitem(DQN.defaults[0].settings, "agent.learning_rate", 0.123)
    again = rle.Experiment(rle.load_config("mine", {"seed": 3, "train.env_steps": 192}), tmp_path / "run")
    assert again.train()["env_steps"] == 192
    assert again.config.flat() == {**first.config.flat(), "train.env_steps": 192}
    new = rle.Experiment("mine", tmp_path / "new").config
    assert (new.network.hidden, new.agent.learning_rate) == ([9], 0.123)


@pytest.mark.long
def test_a_new_rate_on_a_finished_schedule_is_explained_and_the_remedy_works(tmp_path, caplog):
    def last_rate(settings):
        rle.Experiment(settings, tmp_path).train()
        return json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["learning_rate"]

    last_rate(tiny("CartPole-v1"))
    with caplog.at_level(logging.WARNING):
        assert last_rate({"agent.learning_rate": 3e-4, "train.env_steps": 192}) == pytest.approx(3e-5)
    assert (
        "in force is 0.00003" in caplog.text and "--set=agent.learning_rate_schedule=constant" in caplog.text
    )
    assert last_rate({"agent.learning_rate_schedule": "constant", "train.env_steps": 224}) == 3e-4
