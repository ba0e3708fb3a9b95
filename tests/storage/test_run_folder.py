import json
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.policies import export as exporting
from rl_estimator.policies.description import read_description
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from tests.runs.walk import Walk
from tests.runs.walks import AfterRound, checkpoints, contents, everything, experiment, metrics, saved_steps


def test_a_second_trainer_is_refused_while_the_first_goes_on(stopped, twin):
    def start_another(context):
        with pytest.raises(UserError, match="Another trainer is running"):
            experiment(stopped).train()

    hook = AfterRound(1, start_another)
    experiment(stopped).train(hooks=[hook])
    assert hook.rounds == 2 and everything(stopped) == twin


def test_a_forked_process_does_not_keep_the_lock(tmp_path):
    context = multiprocessing.get_context("fork")
    started = context.Event()
    with RunFolder(tmp_path).locked():
        simulator = context.Process(target=lambda: started.set() or time.sleep(60))
        simulator.start()
    try:
        assert started.wait(60)
        with RunFolder(tmp_path).locked():
            assert simulator.is_alive()
    finally:
        simulator.kill()
        simulator.join()


@pytest.mark.long
def test_an_export_outlives_the_pruning_of_its_checkpoint(stopped, tmp_path, monkeypatch):
    export = exporting.export

    def train_on_then_export(*arguments):
        experiment(stopped, {"checkpoint.keep": 1}).train()
        assert 96 not in saved_steps(stopped)
        return export(*arguments)

    monkeypatch.setattr(exporting, "export", train_on_then_export)
    path = rle.Experiment(None, stopped).export(tmp_path / "export", "latest")
    assert read_description(Path(path))["env_steps"] == 96


def test_changes_that_cannot_be_honoured_are_refused_by_key(stopped):
    before = contents(stopped)
    changes = {"network.hidden": [9], "env.id": "CartPole-v1", "agent.algo": "reinforce", "eval.episodes": 3}
    with pytest.raises(UserError) as refusal:
        rle.Experiment(changes, stopped).train()
    assert "network.hidden: [8] in the run, [9] now" in str(refusal.value)
    assert [key in str(refusal.value) for key in changes] == [True, True, True, False]
    with pytest.raises(UserError, match="spaces have changed"):
        experiment(stopped, continuous=True).train()
    assert contents(stopped) == before


def test_the_runs_own_config_file_may_be_edited_only_as_far_as_flags_could(stopped, twin):
    path = stopped / "config.yaml"
    text = path.read_text()
    path.write_text(text.replace("env_steps: 160", "env_steps: 500"))
    assert rle.Experiment(None, stopped).config.train.env_steps == 500
    path.write_text(text.replace("capacity: 100", "capacity: 200"))
    with pytest.raises(UserError, match="(?s)replay.capacity: 100 in the run, 200 now.*Delete that file"):
        rle.Experiment(None, stopped)
    path.unlink()
    rle.Experiment(None, stopped, env_fn=Walk).train()
    assert everything(stopped) == twin and path.read_text() == text


@pytest.mark.parametrize(
    "name, text",
    [
        ("thesis.tex", "years of work"),
        ("checkpoint", 'model_checkpoint_path: "model.ckpt-5"'),
        ("checkpoints/100-1/weights", "another program's"),
        ("run.json", '{"status": "COMPLETED"}'),
        ("run.json", '{"format_version": 1}'),
    ],
)
def test_a_folder_with_someone_elses_files_is_left_alone(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="left alone|holds no run"):
        experiment(tmp_path).train()
    assert contents(tmp_path) == {name: text.encode()}


def test_a_moved_copy_with_an_odd_name_resumes_and_spares_the_original_and_added_files(stopped, twin):
    before = contents(stopped)
    copy = shutil.copytree(stopped, stopped.with_name("copy"))
    added = ["notes.txt", "replay/mine.npz", "checkpoints/mine.partial", "events.out.tfevents.1.mine"]
    for name in added:
        (copy / name).write_text("mine")
    moved = stopped.with_name("größe 実験\u3000№1 100%d 'a' \"b\" {c} @2 #:")
    copy.rename(moved)
    experiment(moved).train()
    assert everything(moved) == twin and contents(stopped) == before
    assert all((moved / name).read_text() == "mine" for name in added)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?", "a\\b", "a\nb", os.fsdecode(b"\xff")])
def test_a_path_that_tensorflow_would_misread_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="would misread"):
        experiment(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("newer", ["run", "checkpoint"])
def test_a_newer_format_is_refused_by_name(stopped, newer):
    path = stopped / "run.json" if newer == "run" else checkpoints(stopped)[-1] / "manifest.json"
    stored = json.loads(path.read_text())
    version = stored["format_version"] + 1
    path.write_text(json.dumps({**stored, "format_version": version}))
    before = contents(stopped)
    with pytest.raises(UserError, match=f"The {newer} .* has format version {version}.*Upgrade"):
        experiment(stopped).train()
    assert contents(stopped) == before


@pytest.mark.long
def test_the_best_score_survives_a_restart_and_pruning(tmp_path):
    envs = {}

    def five_and_then_nine(env, result):
        """By the steps of training, since the first evaluation also plays random and constant actions."""
        training = envs.setdefault("first to step", env)
        return env.evaluating and (result[0], 5 if training.steps < 80 else 9, True, False, {})

    def three_but_nine_for_the_best(env, result):
        """The best plays again, after the resumed run's first evaluation."""
        return env.evaluating and (result[0], (3, 9, 3)[env.steps - 1], True, False, {})

    settings = {
        "eval.every_steps": 40,
        "eval.episodes": 1,
        "checkpoint.keep": 1,
        "checkpoint.every_steps": 10,
    }
    experiment(tmp_path, settings, on_step=five_and_then_nine).train(hooks=[AfterRound(2)])
    result = experiment(tmp_path, settings, on_step=three_but_nine_for_the_best).train()
    assert [line["return_mean"] for line in metrics(tmp_path, "eval")] == [5, 9, 3, 3]
    assert (result["best"]["env_steps"], result["best"]["return_mean"]) == (80, 9)
    assert saved_steps(tmp_path) == [80, 160]
    with Checkpoints(tmp_path).borrow("best") as best:
        assert best.env_steps == 80


def test_the_export_of_the_best_is_made_up_for_after_a_kill_and_made_once(stopped, tmp_path):
    settings = {"checkpoint.export_best_to": str(tmp_path / "best"), "train.env_steps": 70}
    for _ in range(2):
        experiment(stopped, settings).train()
    assert sorted(os.listdir(tmp_path / "best")) == [".published", "1"]
    assert read_description(tmp_path / "best" / "1")["env_steps"] == 70
