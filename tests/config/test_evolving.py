"""Defaults and presets change, and stored runs keep the values that they had."""

import json
import logging

import pytest

import rl_estimator as rle
from rl_estimator.config import defaults_2
from rl_estimator.config.resolving import resolve
from tests.config.test_resolving import CONTINUOUS, DISCRETE
from tests.support import tiny, tiny_settings


def resolved(spec, settings):
    return resolve(rle.load_config(settings), spec)


@pytest.mark.parametrize(
    "settings, normalizes",
    [
        ({}, True),
        *(({f"agent.{key}": 5}, False) for key in ("reward_scale", "value_max")),
        ({"agent.value_min": 0}, False),
    ]
    + [({"agent.reward_scale": 5, "agent.normalize_rewards": True}, True), ({"defaults_version": 1}, False)],
)
def test_rewards_are_normalised_unless_the_user_has_chosen_units(settings, normalizes):
    assert resolved(DISCRETE, settings).agent.normalize_rewards is normalizes


@pytest.mark.parametrize(
    "settings, algo",
    [
        ({}, "sac"),
        ({"defaults_version": 1}, "td3"),
        ({"agent.target_noise": 0.1}, "td3"),
        ({"exploration.noise_scale": 0.3}, "td3"),
        ({"exploration.kind": "ornstein_uhlenbeck"}, "td3"),
    ],
)
def test_td3s_own_keys_still_mean_td3(settings, algo):
    assert resolved(CONTINUOUS, settings).agent.algo == algo


@pytest.mark.parametrize(
    "algo, key, value",
    [
        ("sac", "agent.target_noise", 0.1),
        ("dqn", "agent.twin_critics", True),
        ("reinforce", "agent.n_step", 4),
    ],
)
def test_a_setting_that_is_not_read_gets_a_warning_and_no_refusal(tmp_path, caplog, algo, key, value):
    env = "Pendulum-v1" if algo == "sac" else "CartPole-v1"
    rle.Experiment({"env.id": env, "agent.algo": algo}, tmp_path)
    assert not caplog.text
    rle.Experiment({"env.id": env, "agent.algo": algo, key: value}, tmp_path)
    assert f"does not use {key}" in caplog.text


def test_a_stored_config_that_lacks_a_key_gives_the_value_that_the_run_had(tmp_path):
    run = rle.Experiment(tiny("CartPole-v1", overrides={"defaults_version": 1}), tmp_path)
    run.train()
    new_keys = ("defaults_version", "normalize_rewards", "target_every_updates", "final_epsilon")
    lines = (tmp_path / "config.yaml").read_text().splitlines()
    (tmp_path / "config.yaml").write_text(
        "\n".join(line for line in lines if not line.strip().startswith(new_keys))
    )
    assert rle.Experiment(None, tmp_path).config.flat() == run.config.flat()


def test_a_run_keeps_its_values_when_its_preset_and_the_defaults_change(tmp_path, monkeypatch):
    (tmp_path / "presets").mkdir()
    monkeypatch.setattr(presets, "_folder", lambda: tmp_path / "presets")
    preset = tmp_path / "presets" / "mine.yaml"
    preset.write_text(json.dumps(tiny_settings("CartPole-v1")))
    first = rle.Experiment(rle.load_config("mine", {"seed": 3}), tmp_path / "run")
    first.train()

    preset.write_text(
        json.dumps(tiny_settings("CartPole-v1", None, {"network.hidden": [9], "agent.n_step": 7}))
    )
    monkeypatch.setitem(defaults_2._DQN, "agent.learning_rate", 0.123)
    again = rle.Experiment(rle.load_config("mine", {"seed": 3, "train.env_steps": 192}), tmp_path / "run")
    assert again.train()["env_steps"] == 192
    assert again.config.flat() == {**first.config.flat(), "train.env_steps": 192}
    new = rle.Experiment("mine", tmp_path / "new").config
    assert (new.network.hidden, new.agent.learning_rate) == ([9], 0.123)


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
