"""What each release stored must open whole in this one. `store.py` makes an archive."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

import rl_estimator as rle
from tests.released.store import PLACEHOLDER, RUNS, memories, outputs, relocate
from tests.support import cases

HERE = Path(__file__).parent
DELETED_KEYS = {"defaults_version"}
# 0.2.0 left a cut episode's last reward out of a table's return, and two of its losses were wrong.
_MENDED_LOSSES = ("sac_discrete", "td3_bc_episode_file")
# Its small networks drew their actions with NumPy's random numbers, and now draw with TensorFlow's.
_OTHER_DRAWS = ("reinforce", "sac_in_warmup", "ppo_before_a_round")
_MENDED_SCORES = {
    "cql_episodes": ("return_", "discounted_return"),
    "iql_paid_at_the_end": ("return_", "discounted_return"),
    "sac_discrete": ("loss", "td_error"),
}


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Works inside a release's archive, and gives what that release made of it."""

    def enter(release):
        with zipfile.ZipFile(HERE / f"{release}.zip") as archive:
            archive.extractall(tmp_path)
        relocate(tmp_path, PLACEHOLDER, str(tmp_path.resolve()))
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(HERE)
        return None if release == "0.1.0" else json.loads(Path("expected.json").read_text())

    return enter


def assert_outputs(policy, expected, observation=None):
    found = outputs(policy, observation)
    assert "action" in found  # A checkpoint also gives its layers.
    for name, value in found.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(value, expected[name], rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            assert value == expected[name]


def assert_settings(folder, expected):
    expected = {key: value for key, value in expected.items() if key not in DELETED_KEYS}
    found = rle.Experiment(None, folder).config.flat()
    assert {key: found[key] for key in expected} == expected


def assert_standing(folder, expected, observation=None):
    assert_settings(folder, expected["settings"])
    assert_outputs(rle.Experiment(None, folder).policy("latest"), expected["outputs"], observation)


def assert_scores(found, expected):
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, rel=1e-3, abs=1e-5), key


def settings_in(config_file):
    settings = {}
    for name, section in yaml.safe_load(Path(config_file).read_text()).items():
        if isinstance(section, dict):
            settings.update({f"{name}.{key}": value for key, value in section.items()})
        elif name != "format_version":
            settings[name] = section
    return settings


@pytest.mark.parametrize("name", cases(quick=["bc_labels"], long=RUNS))
def test_a_run_opens_evaluates_and_exports(unpack, name):
    case = unpack("0.2.0")[name]
    stored, observation = case["stored"], case["observation"]
    assert_standing(f"{name}/run", stored, observation)

    run = rle.Experiment(None, f"{name}/run")
    scores = {key: x for key, x in case["scores"].items() if not key.startswith(_MENDED_SCORES.get(name, ()))}
    assert_scores(run.evaluate(data=case["log"], checkpoint="latest"), scores)
    if run.config.env.id:
        played = run.evaluate(episodes=2, checkpoint="latest")
        assert played["return_mean"] == pytest.approx(case["scores"]["return_mean"], rel=1e-3)

    for export in (run.export("new_export", "latest"), *(f"{name}/{format}" for format in case["exports"])):
        assert_outputs(rle.load_policy(export), stored["outputs"], observation)


@pytest.mark.parametrize("name", cases(quick=["dqn_in_warmup", "first_defaults", "cql_episodes"], long=RUNS))
def test_the_command_that_started_a_run_takes_it_where_its_release_did(unpack, command, name):
    case = unpack("0.2.0")[name]
    assert command(*case["command"], *case["further"]).error is None
    if name in _MENDED_LOSSES + _OTHER_DRAWS:
        assert_settings(f"{name}/run", case["resumed"]["settings"])
    else:
        assert_standing(f"{name}/run", case["resumed"], case["observation"])


_REUSED = ["ddpg", "first_defaults", "first_preset", "td3_by_its_keys", "ppo", "cql_episodes"]


@pytest.mark.parametrize("name", cases(quick=[], long=_REUSED))
def test_the_config_file_of_a_run_resumes_it_and_starts_another(unpack, command, name):
    case = unpack("0.2.0")[name]
    shutil.copy(f"{name}/run/config.yaml", "copy.yaml")
    assert command("train", "--model_dir=new", "--config=copy.yaml").error is None
    assert_settings("new", case["stored"]["settings"])

    assert command("train", f"--model_dir={name}/run", "--config=copy.yaml", *case["further"]).error is None
    assert_standing(f"{name}/run", case["resumed"], case["observation"])


@pytest.mark.long
def test_a_run_goes_on_publishing_its_best(unpack, command):
    case = unpack("0.2.0")["published"]
    assert command(*case["command"], *case["further"]).error is None
    assert len(os.listdir("published/best")) == case["versions"]
    assert_outputs(rle.load_policy("published/best"), case["newest"])


@pytest.mark.long
def test_a_folder_of_seeds_resumes_and_takes_another_seed(unpack, command):
    case = unpack("0.2.0")["seeds"]
    assert command("evaluate", "--model_dir=seeds", "--episodes=2").error is None
    assert command("train", "--model_dir=seeds", *case["flags"]).error is None
    for seed, expected in case["resumed"].items():
        assert expected["settings"]["exploration.kind"] == "policy"  # So it goes on with other draws.
        assert_settings(f"seeds/{seed}", expected["settings"])
    run = rle.Experiment(None, "seeds/seed_2")
    assert_outputs(rle.load_policy(run.export("new", "latest")), outputs(run.policy("latest"), None))

    assert command("train", "--model_dir=seeds", "--seeds=3").error is None
    assert_settings("seeds/seed_3", {**expected["settings"], "seed": 3})


@pytest.mark.parametrize("name", cases(quick=[], long=["finished_study", "unfinished_study"]))
def test_a_study_ends_as_it_did_in_its_release(unpack, command, name):
    case = unpack("0.2.0")["studies"]
    tuned = command("tune", f"--model_dir={name}", *case["flags"], "--json")
    assert tuned.error is None
    result = json.loads(tuned.out)
    for key in ("trials", "changes", "winner", "seeds", "gain_mean"):
        assert result[key] == case["result"][key], key
    for run, expected in case["runs"].items():
        assert_standing(f"{name}/{run}", expected)
    assert command("report", name, "--out=study.html").error is None
    assert command("train", "--model_dir=best", f"--config={name}/best.yaml").error is None


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_both_experience_memories_open_and_train_on(unpack, release):
    unpack(release)
    folder = Path("memories").resolve()
    visits, replay, train = memories(folder)
    assert visits.read(range(4))["visits"].tolist() == [3] * 4
    assert replay.read(range(1, 5))["x"].tolist() == [2, 3, 4, 5]
    assert replay.add({"x": [6]}).tolist() == [5]
    train(2)
    assert memories(folder)[0].read(range(4))["visits"].tolist() == [5] * 4


# The archive of 0.1.0 does not hold the choices that started its runs.
_CARTPOLE, _PENDULUM = {"env.id": "CartPole-v1"}, {"env.id": "Pendulum-v1", "env.max_episode_steps": 50}
FIRST_RUNS = {
    "dqn": {**_CARTPOLE, "network.core": "gru", "replay.prioritized": True},
    "td3": {**_PENDULUM, "network.layer_norm": True, "exploration.kind": "ornstein_uhlenbeck"},
    "sac": {**_PENDULUM, "agent.algo": "sac", "env.num_envs": 2},
    "reinforce": {**_CARTPOLE, "agent.algo": "reinforce", "train.warmup_steps": 0, "train.updates": 1},
    "gtrxl": {**_CARTPOLE, "network.core": "gtrxl", "agent.reward_scale": 0.1},
}
_SHORT = ["--env_steps=100", "--set=eval.episodes=1", "--set=replay.capacity=2000"]
FIRST_COMMANDS = {
    "preset": ["--config=ddpg_pendulum", *_SHORT, "--set=agent.discount=0.9"],
    "bare": ["--env=Pendulum-v1", *_SHORT],
    "seeds": ["--config=dqn_cartpole", *_SHORT, "--seeds=1,2"],
}


@pytest.mark.parametrize("name", cases(quick=["dqn"], long=FIRST_RUNS))
def test_a_run_of_the_first_release_opens_with_its_export_and_episodes_and_goes_on(unpack, name):
    unpack("0.1.0")
    expected = json.loads(Path(name, "expected.json").read_text())
    assert_settings(f"{name}/run", expected["settings"])
    run = rle.Experiment(rle.load_config(FIRST_RUNS[name]), f"{name}/run")

    for policy in (run.policy(), rle.load_policy(f"{name}/export")):
        assert_outputs(policy, expected["outputs"])
    assert_scores(run.evaluate(data=f"{name}/episodes.npz"), expected["logged"])

    longer = rle.Experiment({"train.env_steps": 224}, f"{name}/run")
    assert longer.train()["updates"] == expected["updates"]
    assert_outputs(longer.policy("latest"), expected["later_outputs"])


@pytest.mark.parametrize("name", cases(quick=["preset"], long=FIRST_COMMANDS))
def test_a_command_of_the_first_release_resumes_its_run_with_the_values_that_it_had(unpack, command, name):
    """A seed that is added gets them too."""
    unpack("0.1.0")
    runs = {f"seeds/seed_{seed}": seed for seed in (2, 3)} if name == "seeds" else {name: 0}
    before = settings_in(f"{min(runs)}/config.yaml")
    more = ["--env_steps=120", *["--seeds=2,3"] * (name == "seeds")]
    assert command("train", f"--model_dir={name}", *FIRST_COMMANDS[name], *more).error is None
    for run, seed in runs.items():
        assert_settings(
            run, {**before, "train.env_steps": 120, "seed": seed, "agent.normalize_rewards": False}
        )


@pytest.mark.long
def test_a_config_file_of_the_first_release_starts_a_run_with_its_values(unpack, command):
    unpack("0.1.0")
    assert command("train", "--model_dir=new", "--config=td3/run/config.yaml").error is None
    assert_settings("new", {**settings_in("td3/run/config.yaml"), "agent.normalize_rewards": False})
