"""What an export holds, and what is left when one fails."""

import errno
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import rl_estimator as rle
from rl_estimator.cli.main import main
from rl_estimator.policies import export
from rl_estimator.policies.description import read_description, versions
from rl_estimator.policies.predictors import open_saved_model
from rl_estimator.system.compat import tf
from tests.envs.fakes import Fixed, gym
from tests.policies.shipped import LEARNS, REPLAYS, WORLDS, assert_same, column, replay_policy
from tests.support import cases, checkpoint_values, tiny


def stored_values(version):
    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def with_values(version, values):
    """The SavedModel's predictor, with the variables whose names end so set by hand."""
    model = open_saved_model(version)
    for ending, value in values.items():
        (variable,) = [
            v for v in model.session.graph.get_collection("variables") if v.op.name.endswith(ending)
        ]
        with model.session.graph.as_default():
            variable.load(np.broadcast_to(value, variable.shape.as_list()), model.session)
    return model


def test_the_signature_and_the_description(shipped):
    run = shipped("menu")
    saved, converted = read_description(run.saved_model / "1"), read_description(run.onnx / "1")
    state_size = 1 + 6 * 8 * 3 + 1 + 2 + 2 + 2
    for description in (saved, converted):
        tensors = {**description["inputs"], **description["outputs"]}
        assert {name: (x["dtype"], x["shape"]) for name, x in tensors.items()} == {
            "action_mask": ("bool", [-1, 3]),
            "observation_dish": ("int64", [-1]),
            "observation_flags": ("int8", [-1, 2]),
            "observation_picture": ("uint8", [-1, 6, 8, 3]),
            "observation_table_0": ("int64", [-1, 2]),
            "observation_table_1": ("int32", [-1, 2]),
            "state": ("float32", [-1, state_size]),
            "action": ("int64", [-1]),
            "q_values": ("float32", [-1, 3]),
            "next_state": ("float32", [-1, state_size]),
        }
        assert (description["env_steps"], description["state_size"]) == (160, state_size)
        assert description["config"]["env"]["frame_stack"] == 2
    model = onnx.load(str(run.onnx / "1" / "model.onnx"))
    onnx.checker.check_model(model)
    assert sorted(x.name for x in model.graph.input) == sorted(saved["inputs"])
    assert sorted(x.name for x in model.graph.output) == sorted(saved["outputs"])
    assert sorted(os.listdir(run.onnx / "1")) == ["model.onnx", "policy.json"]


@pytest.mark.long
def test_saved_model_cli_shows_the_signature(shipped):
    tool = os.path.join(os.path.dirname(sys.executable), "saved_model_cli")
    arguments = ["--dir", str(shipped("cue").saved_model / "1"), "--tag_set", "serve"]
    shown = subprocess.run(
        [tool, "show", *arguments, "--signature_def", "serving_default"], capture_output=True, text=True
    )
    assert shown.returncode == 0, shown.stderr
    for line in ("inputs['observation']", "inputs['state']", "outputs['next_state']", "shape: (-1, 34)"):
        assert line in shown.stdout


@pytest.mark.parametrize(
    "name, unwanted",
    [
        ("td3-none", ["target", "critic_1", "updates", "global_step", "count", "variance"]),
        pytest.param("sac-gru", ["target", "log_temperature"], marks=pytest.mark.long),
        pytest.param("rainbow", ["target", "kernel_deviation", "bias_deviation"], marks=pytest.mark.long),
        pytest.param("quantile", ["target", "perturbed", "probe"], marks=pytest.mark.long),
    ],
)
def test_nothing_of_training_is_exported(shipped, name, unwanted):
    run = shipped(name)
    trained, exported = checkpoint_values(run.run), stored_values(run.saved_model / "1")
    ops = open_saved_model(run.saved_model / "1").session.graph.get_operations()
    for word in unwanted:
        assert any(word in key for key in trained), word
        assert not [key for key in (*exported, *(op.name for op in ops)) if word in key]
    for key, value in exported.items():
        assert key.startswith(("online/", "statistics/")) and "adam" not in key.lower()
        np.testing.assert_array_equal(value, trained[key])
    assert not [op.type for op in ops if any(x in op.type for x in ("Iterator", "Apply", "Grad", "Xla"))]


def test_a_forbidden_action_loses_and_actions_count_from_their_start(shipped):
    run = shipped("menu")
    model = with_values(
        run.saved_model / "1",
        {"q/output/kernel": 0, "q/output/bias": [2, 1, 0], "reward/scale": 10, "reward/offset": 5},
    )
    inputs = {name: np.array([x] * 3) for name, x in run.live[0][0]["inputs"].items()}
    inputs["action_mask"] = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]], bool)
    inputs["state"] = rle.load_policy(run.onnx).initial_state(3)
    outputs = model(inputs, ["action", "q_values"])
    assert outputs["action"].tolist() == [-1, 0, 1]
    assert outputs["q_values"].tolist() == [[25, 15, 5]] * 3


@pytest.mark.parametrize("before_tanh, action", [(-50, [0, -1]), (0, [5, 1]), (50, [10, 3])])
def test_actions_are_scaled_to_their_bounds(shipped, before_tanh, action):
    values = {"actor/output/kernel": 0, "actor/output/bias": before_tanh}
    model = with_values(shipped("td3-none").saved_model / "1", values)
    assert model({"observation": np.zeros((1, 2))}, ["action"])["action"].tolist() == [action]


def test_stacks_repeat_the_first_frame_and_never_mix_episodes(tmp_path):
    settings = {"env.frame_stack": 2, "network.normalize_observations": False}
    run = rle.Experiment(tiny(WORLDS + "Steering", "ddpg", settings), tmp_path / "run")
    run.train()
    for format in ("saved_model", "onnx"):
        policy, stacks = rle.load_policy(run.export(tmp_path / "out", format=format, layers=["torso"])), []
        for episode in ([1, 2, 3], [101, 102]):
            state = policy.initial_state()
            for value in episode:
                outputs = policy.predict([value, value], state)
                state = outputs["next_state"]
                stacks.append(outputs["torso"][::2].tolist())
        assert stacks == [[1, 1], [1, 2], [2, 3], [101, 101], [101, 102]]


@pytest.mark.parametrize(
    "env, observation, width, ones",
    cases(
        quick=[("Blackjack-v1", (20, 7, True), 45, [20, 32 + 7, 43 + 1])],
        long=[("FrozenLake-v1", 5, 16, [5])],
    ),
)
def test_plain_integers_become_one_hot_inside(tmp_path, env, observation, width, ones):
    run = rle.Experiment(tiny(env, "dqn"), tmp_path / "run")
    run.train()
    encoded = rle.load_policy(run.export(tmp_path / "out", layers=["torso"])).predict(observation)["torso"]
    assert encoded.tolist() == [float(index in ones) for index in range(width)]


@pytest.mark.long
def test_an_early_checkpoint_keeps_its_own_statistics(tmp_path):
    settings = {**LEARNS, **REPLAYS, "env.kwargs": {"drift": 0.01}, "checkpoint.every_steps": 0}
    run = rle.Experiment(tiny(WORLDS + "Largest", "dqn", settings), tmp_path / "run")
    run.train()
    observations = np.float32(1001 + np.random.default_rng(0).normal(size=(50, 3)))
    early, then = run.policy().predict(observations), checkpoint_values(run.model_dir)
    run = rle.Experiment(rle.load_config(None, {"train.env_steps": 800}), run.model_dir)
    run.train()
    assert np.abs(run.policy().predict(observations)["q_values"] - early["q_values"]).max() > 0.01

    shutil.move(run.export(tmp_path / "out", checkpoint=160), str(tmp_path / "elsewhere"))
    (mean,) = [name for name in then if name.startswith("statistics/") and name.endswith("/mean")]
    assert (checkpoint_values(run.model_dir)[mean] > then[mean] + 2).all()
    shutil.rmtree(run.model_dir)
    np.testing.assert_array_equal(stored_values(tmp_path / "elsewhere")[mean], then[mean])
    policy = rle.load_policy(tmp_path / "elsewhere")
    policy.predict(observations + 500)
    assert_same(policy.predict(observations), early)


@pytest.mark.long
def test_training_exports_each_new_best(tmp_path):
    settings = {
        **LEARNS,
        **REPLAYS,
        "env.wrappers": [{"rl_estimator.envs.tasks:KeepFeatures": {"indices": [0, 2]}}],
        "eval.every_steps": 40,
        "eval.episodes": 10,
        "checkpoint.export_best_to": str(tmp_path / "best"),
    }
    run = rle.Experiment(tiny(WORLDS + "Largest", "dqn", settings), tmp_path / "run")
    run.train()
    lines = map(json.loads, (run.model_dir / "metrics.jsonl").read_text().splitlines())
    scores = [(line["env_steps"], line["return_mean"]) for line in lines if line["kind"] == "eval"]
    bests = [x for index, x in enumerate(scores) if x[1] == max(score for _, score in scores[: index + 1])]
    run.train()  # A resume finds nothing new to export.
    found = [read_description(tmp_path / "best" / str(number)) for number in versions(tmp_path / "best")]
    assert len(found) > 1
    assert [(x["env_steps"], x["evaluation"]["return_mean"]) for x in found] == bests
    assert found[-1]["wrappers"] == settings["env.wrappers"]
    seen = [[1000.5, 999.5]]  # What the wrapped environment gives.
    assert_same(rle.load_policy(tmp_path / "best").predict(seen), run.policy().predict(seen))


def test_the_command_numbers_versions_and_prints_the_path(shipped, tmp_path, capsys):
    run = shipped("dqn-none")
    for name in ("9", "notes"):
        (tmp_path / name).mkdir()
    main(["export", f"--model_dir={run.run}", f"--export_dir={tmp_path}", "--layers=hidden_0"])
    assert capsys.readouterr().out.splitlines()[-1] == str(tmp_path / "10")
    assert sorted(os.listdir(tmp_path)) == [".published", "10", "9", "notes"]
    outputs = replay_policy(tmp_path, run.live)
    assert outputs["hidden_0"].shape == (24, 16)
    assert outputs["action"].tolist() == column(run.live, "action").tolist()


def test_bad_arguments_leave_nothing(shipped, tmp_path):
    run = rle.Experiment(None, shipped("dqn-none").run)
    with pytest.raises(rle.UserError, match="Did you mean hidden_0"):
        run.export(tmp_path / "new" / "out", layers=["hiden_0"])
    with pytest.raises(rle.UserError, match="Did you mean onnx"):
        run.export(tmp_path / "new" / "out", format="onx")
    assert not os.listdir(tmp_path)


def test_a_full_disk_leaves_the_earlier_versions_alone(shipped, tmp_path, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = shipped("dqn-none")
    shutil.copytree(run.saved_model / "1", tmp_path / "1")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(export, "sync", full)
    with pytest.raises(rle.UserError, match="No space left"):
        rle.Experiment(None, run.run).export(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "layer, format, message",
    [
        (lambda x: x + tf.random.normal(tf.shape(x), seed=1), "saved_model", "differs from the checkpoint"),
        (lambda x: x - tf.reduce_mean(x, axis=0), "saved_model", "differs from the checkpoint"),
        (lambda x: tf.reshape(tf.py_func(lambda v: v, [x], x.dtype), [-1, 3]), "saved_model", "calls Python"),
        (lambda x: tf.math.digamma(tf.abs(x) + 1), "onnx", "no counterpart of Digamma"),
    ],
)
def test_a_torso_that_cannot_be_shipped_is_refused(shipped, tmp_path, layer, format, message):
    def torso():
        return tf.keras.Sequential([tf.keras.layers.Lambda(layer)])

    # It has no weights, so it fits the checkpoint of a run that had no torso.
    shutil.copytree(shipped("dqn-none").run, tmp_path / "run")
    identity = json.loads((tmp_path / "run" / "run.json").read_text())
    identity["needs"]["torso_fn"] = True
    del identity["checksum"]
    (tmp_path / "run" / "run.json").write_text(json.dumps(identity))
    with pytest.raises(rle.UserError, match=message):
        rle.Experiment(None, tmp_path / "run", torso_fn=torso).export(tmp_path / "out", format=format)
    assert os.listdir(tmp_path) == ["run"]


def signed_in(env, **_):
    return gym.Wrapper(env)


def test_no_file_of_an_export_holds_the_arguments_for_the_users_code(tmp_path):
    wrapper = f"{__name__}:signed_in"
    settings = {
        "env.kwargs": {"token": "hunter2", "pin": 86420975},
        "env.reset_options": {"token": "hunter2"},
        "eval.env_kwargs": {"token": "hunter2"},
        "env.wrappers": [{wrapper: {"login": {"hunter2": 1}, "tokens": ["hunter2"], "skip": [4, 0.5]}}],
    }
    arguments = tiny(overrides=settings), tmp_path / "run", lambda token, pin: Fixed()
    run, exports = rle.Experiment(*arguments), tmp_path / "exports"
    run.train()
    run.export(exports / "ours")
    parts = rle.EstimatorParts(*arguments)  # In a stock export, the graph describes the policy.
    estimator = tf.estimator.Estimator(parts.model_fn, str(run.model_dir))
    estimator.export_saved_model(str(exports / "stock"), parts.serving_input_receiver_fn)
    held = b"".join(path.read_bytes() for path in exports.rglob("*") if path.is_file())
    assert b"hunter2" not in held and b"86420975" not in held
    for policy in map(rle.load_policy, (exports / "ours", exports / "stock")):
        shown = {"login": "(left out)", "tokens": ["(left out)"], "skip": [4, 0.5]}
        assert policy.description["wrappers"] == [{wrapper: shown}]
        assert "kwargs" not in json.dumps(policy.description)
