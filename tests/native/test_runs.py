"""A run in C learns and acts as its twin in TensorFlow does, and keeps to its path."""

import json
import logging

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.model import paths
from rl_estimator.native import runner
from rl_estimator.system.compat import tf
from tests.algorithms.test_learning import write_log
from tests.model.graphs import Rounds, plan, random_batch
from tests.native.sanitizers import run_sanitized
from tests.policies.shipped import RUNS, WORLDS
from tests.runs.tables import brief, write
from tests.runs.test_guided_start import pointer
from tests.runs.walks import AfterRound, checkpoints, everything, experiment
from tests.support import checkpoint_values, tiny

IN_C = {"acting": True, "learning": True}
IN_TENSORFLOW = {"acting": False, "learning": False}
# With a small epsilon, Adam makes a whole step of a gradient that is nothing but rounding.
STEADY = {"agent.adam_epsilon": 1e-3, "agent.learning_rate": 0.003, "train.xla": False}
ITEMS = "tests.model.item_tasks:"

TWINS = {
    **{
        name: RUNS[name]
        for name in "dqn-none dqn-lstm dqn-gtrxl td3-none td3-gru sac-none menu planes".split()
    },
    **{name: RUNS[name] for name in "taxi rainbow quantile residual ppo-gru ppo-steering".split()},
    "ddpg": (WORLDS + "Steering", "ddpg", {"agent.optimizer": "rmsprop", "replay.prioritized": True}),
    "discrete sac": (WORLDS + "Planes", "sac", {"agent.optimizer": "adamw"}),
    "munchausen": (WORLDS + "Menu", "dqn", {"agent.munchausen": True, "agent.optimizer": "sgd"}),
    "history": (WORLDS + "Steering", "sac", {"network.history": 2}),
    "items": (ITEMS + "Cheapest", "dqn", {}),
    "ppo on items": (ITEMS + "Orders", "ppo", {}),
    "guided dqn": (None, "dqn", {**pointer("largest", "masked"), "train.baseline_weight": 1}),
    "guided sac": (None, "sac", {**pointer("both", "hybrid"), "train.baseline_weight": 1}),
    "guided ppo": (None, "ppo", {**pointer("dial", "continuous"), "train.baseline_weight": 1}),
    "batch norm": (WORLDS + "Largest", "dqn", {"network.torso": "tests.model.test_rounds:batch_norm_torso"}),
}
ON_LOGS = [name for name, algorithm in ALGORITHMS.items() if algorithm.is_for_logs]


def path_of(folder):
    return json.loads((checkpoints(folder)[-1] / "manifest.json").read_text())["content"]["path"]


def assert_agree(found, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 2e-4, 2e-5, False, name)


def assert_twins(folder, make_config, path):
    for native in (True, False):
        assert rle.Experiment(make_config({**STEADY, "train.native": native}), folder / str(native)).train()[
            "updates"
        ]
    assert (path_of(folder / "True"), path_of(folder / "False")) == (path, IN_TENSORFLOW)
    assert_agree(checkpoint_values(folder / "True"), checkpoint_values(folder / "False"))


@pytest.mark.long
@pytest.mark.parametrize("name", TWINS)
def test_a_short_run_ends_with_the_weights_of_its_twin(tmp_path, name):
    """Sampled actions are the same too, since C draws TensorFlow's numbers."""
    env, algo, settings = TWINS[name]
    few = {"train.updates": 4, "train.batch_size": 16, "network.hidden": [16, 16]}
    assert_twins(tmp_path, lambda more: tiny(env, algo, {**settings, **few, **more}), IN_C)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["dqn-lstm", "td3-none", "sac-none", "rainbow", "planes", "items", "ppo-gru"]
)
def test_rounds_and_acting_stay_inside_their_memory(tmp_path, monkeypatch, name):
    env, algo, settings = TWINS[name]
    programs, translate = [], runner.translate
    monkeypatch.setattr(runner, "translate", lambda *x: programs.append(translate(*x)) or programs[-1])
    odd = {"train.native": True, "train.updates": 1, "train.batch_size": 19, "network.hidden": [33, 16]}
    rle.Experiment(tiny(env, algo, {**settings, **odd}), tmp_path / "run").train()
    assert len(programs) >= 2 and any(program.written() for program in programs)
    for program in programs:
        run_sanitized(program, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("algo", ON_LOGS)
def test_so_does_one_on_a_log(tmp_path, algo):
    log = write_log(tmp_path / "log.csv", "discrete" not in ALGORITHMS[algo].actions, 0.5)
    assert_twins(tmp_path, lambda more: brief(log, **{"agent.algo": algo, **more}), IN_C)


@pytest.mark.long
def test_so_does_one_on_a_table_with_gaps_and_many_categories_and_it_exports(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        [f"town {n % 120}", random.normal() if n % 7 else "", random.integers(3), random.normal()]
        for n in range(4800)
    ]
    path = write(tmp_path / "log.csv", ["town", "age", "offer", "reward"], rows)
    log = {"data": {"files": [path], "observation": ["town", "age"], "action": ["offer"]}}
    assert_twins(tmp_path, lambda more: brief(log, **more), IN_C)
    run = rle.Experiment(None, tmp_path / "True")
    assert any(field.is_embedded for field in run.policy().spec.inputs)
    run.export(tmp_path / "c", format="c")  # It holds the C against the checkpoint.


@pytest.mark.long
def test_an_update_on_whole_episodes_agrees_where_its_size_is_fixed():
    found = []
    for native in (True, False):
        config, spec = plan("reinforce", {**STEADY, "train.native": native})
        features = random_batch(config, spec, 2, 24)
        rounds = Rounds(config, spec, features)
        assert any(op.type == "PyFunc" for op in rounds.session.graph.get_operations()) == native
        found.append({**rounds.run(features), **rounds.values()})
    assert_agree(*found)


def test_every_algorithm_is_among_those():
    assert {*(algo for _, algo, _ in TWINS.values()), *ON_LOGS, "reinforce"} == set(ALGORITHMS)


@pytest.mark.long
def test_a_run_resumes_on_its_path_whatever_auto_would_now_choose(tmp_path, monkeypatch, caplog):
    experiment(tmp_path / "twin", {"train.native": True}).train()
    with monkeypatch.context() as patched:
        patched.setattr(paths, "_UPDATES_THAT_REPAY_COMPILING", 1)
        experiment(tmp_path / "run", {"train.native": "auto"}).train(hooks=[AfterRound(2)])
    experiment(tmp_path / "run", {"train.native": "auto"}).train()
    assert path_of(tmp_path / "run") == IN_C and "not exact" not in caplog.text
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")


def lines_about_c(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING and " C" in r.getMessage()]


def test_without_a_compiler_a_run_says_so_and_is_the_plain_one(tmp_path, monkeypatch, caplog, twin):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    experiment(tmp_path / "run", {"train.native": True}).train()
    (line,) = lines_about_c(caplog)
    assert "there is no C compiler" in line and "\n" not in line
    assert path_of(tmp_path / "run") == IN_TENSORFLOW and everything(tmp_path / "run") == twin


@pytest.mark.long
def test_a_resume_warns_if_it_must_leave_its_path(tmp_path, monkeypatch, caplog):
    experiment(tmp_path, {"train.native": True}).train(hooks=[AfterRound(2)])
    monkeypatch.setenv("CC", "false")  # It starts, and fails.
    assert experiment(tmp_path, {"train.native": "auto"}).train()["updates"] == 8
    (line,) = lines_about_c(caplog)
    assert "the C compiler failed" in line and "The resume is not exact" in line
    assert path_of(tmp_path) == IN_TENSORFLOW


@pytest.mark.long
@pytest.mark.parametrize(
    "make_layer, op, acts_in_c",
    [
        (lambda layers: layers.Lambda(lambda x: tf.asinh(x)), "Asinh", False),
        (lambda layers: layers.Dropout(0.1), "RandomUniform", True),
    ],
)
def test_an_unknown_op_is_named_and_left_to_tensorflow(tmp_path, caplog, make_layer, op, acts_in_c):
    def torso():
        return tf.keras.Sequential([tf.keras.layers.Dense(4), make_layer(tf.keras.layers)])

    config = tiny("CartPole-v1", "dqn", {"train.native": True, "train.xla": True})
    assert rle.Experiment(config, tmp_path, torso_fn=torso).train()["updates"] == 8
    (line,) = lines_about_c(caplog)
    assert op in line and path_of(tmp_path) == {"acting": acts_in_c, "learning": False}


@pytest.mark.long
@pytest.mark.parametrize("env, algo", [("CartPole-v1", "dqn"), ("Pendulum-v1", "sac")])
def test_divergence_still_stops_a_run(tmp_path, env, algo):
    config = tiny(env, algo, {"train.native": True, "agent.learning_rate": 1e30})
    with pytest.raises(rle.UserError, match="diverged"):
        rle.Experiment(config, tmp_path).train()


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({}, IN_C),
        ({"train.env_steps": 2000}, IN_TENSORFLOW),
        ({"train.threads": 2}, {"acting": True, "learning": False}),
        ({"train.env_steps": 20_000, "train.updates": 1}, {"acting": True, "learning": False}),
    ],
)
def test_auto_compiles_where_it_pays(settings, expected):
    choice = paths.PathChoice(rle.load_config(None, settings))
    for part in expected:
        choice.attempt(part, object)
    assert choice.taken == expected
