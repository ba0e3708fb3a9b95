"""What is being served changes only for a better checkpoint, or at the user's word."""

import json
import shutil

import pytest

import rl_estimator as rle
from rl_estimator.policies.description import versions
from rl_estimator.runs.publishing import BestPublisher
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.system.compat import tf
from tests.cli.waiting import tiny_flags
from tests.runs.walks import AfterRound, checkpoints, experiment, metrics


class Run:
    """Real checkpoint folders, whose exports are only noted."""

    def __init__(self, path, setting, is_named=False):
        self.path, self.setting, self.exported = path, str(setting), []
        path.mkdir(parents=True)
        self.resume(is_named)

    def resume(self, is_named=False):
        self.publisher = BestPublisher(self.path, self.setting, self._export, is_named)
        self.publisher.catch_up()

    def save_best(self, step, score, publish=True, **more):
        best = {"env_steps": step, "return_mean": score, **more}
        facts = {"best": best, "parts": [], "config": {"checkpoint": {"export_best_to": self.setting}}}
        Checkpoints(self.path).commit(
            step, lambda folder: (folder / "weights").write_text("1"), facts, 3, has_weights=True
        )
        if publish:
            self.publisher.offer(best)

    def _export(self, folder, step):
        (folder / str(len(self.exported) + 1)).mkdir(parents=True)
        self.exported.append((folder, step))

    @property
    def steps(self):
        return [step for _, step in self.exported]


@pytest.fixture
def run(tmp_path, monkeypatch):
    home = tmp_path / "project"
    home.mkdir()
    monkeypatch.chdir(home)
    run = Run(home / "run", "served")
    run.save_best(10, 1.0)
    run.save_best(20, 5.0)
    return run


@pytest.mark.parametrize("recorded", ["kept", "deleted", "damaged"])
def test_a_resume_does_not_undo_a_rollback(run, recorded):
    shutil.rmtree("served/2")
    if recorded != "kept":
        record = run.path / "export_best_to.json"
        record.unlink() if recorded == "deleted" else record.write_text("{")
    run.resume()
    assert run.steps == [10, 20]
    run.save_best(30, 6.0)
    assert run.steps == [10, 20, 30]


def test_after_the_best_is_lost_nothing_worse_is_published(run, caplog):
    (checkpoints(run.path)[-1] / "weights").write_text("2")
    run.resume()
    Checkpoints(run.path).resume(lambda checkpoint: checkpoint, keep=3)
    run.resume()
    run.save_best(30, 2.0)
    assert run.steps == [10, 20] and "Step 30 (return 2) is not exported" in caplog.text
    run.save_best(40, 5.0)
    assert run.steps == [10, 20, 40]


def test_a_lower_score_is_published_only_if_it_was_held_against_the_published_one(run):
    run.save_best(30, 4.9, highest_return=5.0)
    run.save_best(40, 4.8, publish=False, highest_return=5.0)
    run.resume()
    run.save_best(50, 4.6, highest_return=4.7)
    assert run.steps == [10, 20, 30, 40]


def test_a_resume_from_another_directory_catches_up_in_the_same_folder(run, tmp_path, monkeypatch):
    run.save_best(30, 6.0, publish=False)
    monkeypatch.chdir(tmp_path)
    run.resume()
    assert run.exported[-1] == (tmp_path / "project" / "served", 30)


def test_without_a_record_another_directory_is_refused_and_the_remedy_works(run, tmp_path, monkeypatch):
    (run.path / "export_best_to.json").unlink()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rle.UserError, match="full path"):
        run.resume()
    run.setting = str(tmp_path / "project" / "served")
    run.resume()
    assert run.steps == [10, 20]


def test_a_copied_project_publishes_to_its_own_folder(run, tmp_path):
    run.path = shutil.copytree(tmp_path / "project", tmp_path / "copy") / "run"
    run.resume()
    run.save_best(30, 6.0)
    assert run.exported[2:] == [(tmp_path / "copy" / "served", 30)]


def test_a_folder_that_the_user_names_anew_gets_the_best(run, tmp_path):
    run.setting = str(tmp_path / "other")
    run.resume()
    assert run.exported[2:] == [(tmp_path / "other", 20)]


@pytest.mark.parametrize("is_named", [False, True], ids=["bare", "by the first command"])
def test_a_copy_is_refused_and_the_original_goes_on(run, is_named):
    original = run.path
    run.path = shutil.copytree(original, original.with_name("copy"))
    with pytest.raises(rle.UserError, match=f"belongs to the run in {original}.*delete .*owner.json"):
        run.resume(is_named)
    run.path = original
    run.resume()
    run.save_best(30, 6.0)
    assert run.steps == [10, 20, 30]


@pytest.mark.parametrize("across_disks", [False, True])
def test_a_moved_run_stays_the_owner(run, tmp_path, across_disks):
    original, run.path = run.path, tmp_path / "moved"
    if across_disks:
        shutil.copytree(original, run.path)
        shutil.rmtree(original)
    else:
        original.rename(run.path)
    run.resume()
    run.save_best(30, 6.0)
    assert run.exported[2:] == [(tmp_path / "project" / "served", 30)]


def test_of_a_renamed_run_and_its_copy_the_renamed_one_is_the_owner(run):
    renamed, copy = run.path.with_name("renamed"), run.path.with_name("copy")
    run.path.rename(renamed)
    run.path = shutil.copytree(renamed, copy)
    with pytest.raises(rle.UserError, match="belongs to the run"):
        run.resume()
    run.path = renamed
    run.resume()


def test_the_remedy_hands_the_folder_to_a_copy(run, caplog):
    original, first = run.path, run.publisher
    run.path = shutil.copytree(original, original.with_name("copy"))
    (original.parent / "served" / ".published" / "owner.json").unlink()
    with pytest.raises(rle.UserError, match="a copy or the original"):
        run.resume()
    run.resume(is_named=True)
    first.offer({"env_steps": 30, "return_mean": 9.0})
    run.save_best(40, 6.0)
    assert run.steps == [10, 20, 40] and "publishes no more" in caplog.text
    run.path = original
    with pytest.raises(rle.UserError, match="belongs to the run in .*copy"):
        run.resume()


def test_a_backup_that_is_put_back_publishes_nothing_worse(run, tmp_path):
    backup = shutil.copytree(run.path, tmp_path / "backup")
    run.save_best(30, 9.0)
    shutil.rmtree(run.path)
    shutil.copytree(backup, run.path)
    run.resume()
    run.save_best(40, 6.0)
    assert run.steps == [10, 20, 30]


def test_a_new_run_in_the_owners_place_is_not_the_owner(run):
    shutil.rmtree(run.path)
    with pytest.raises(rle.UserError, match="belongs to the run"):
        Run(run.path, "served")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_run_of_an_earlier_release_is_the_owner_unless_that_is_in_doubt(run, release):
    served, record = run.path.parent / "served", run.path / "export_best_to.json"
    shutil.rmtree(served / ".published")
    shutil.rmtree(served / "2")
    old = {key: json.loads(record.read_text())[key] for key in ("setting", "folder", "from_run", "newest")}
    record.unlink() if release == "0.1.0" else record.write_text(json.dumps({"format_version": 1, **old}))
    with pytest.raises(rle.UserError, match="holds exports that this run did not publish"):
        Run(run.path.with_name("new"), "served")
    for place in ["copy"] if release == "0.1.0" else ["copy", "trials/further/down"]:
        copy = shutil.copytree(run.path, run.path.parent / place)
        with pytest.raises(rle.UserError, match="a copy or the original"):
            BestPublisher(copy, "served", None)
        shutil.rmtree(copy)
    run.resume()
    run.save_best(30, 6.0)
    assert run.steps == [10, 20, 30] and json.loads(record.read_text())["format_version"] == 2


@pytest.mark.long
def test_a_copy_or_a_reused_config_publishes_only_at_the_users_word(command, tmp_path):
    first, served = tmp_path / "first", tmp_path / "served"
    setting = f"--set=checkpoint.export_best_to={served}"
    flags = tiny_flags("CartPole-v1", {"eval.every_steps": 32, "train.env_steps": 32})
    assert command("train", f"--model_dir={first}", *flags, setting).error is None
    copy, reused = shutil.copytree(first, tmp_path / "copy"), f"--config={first / 'config.yaml'}"
    for arguments in (
        [f"--model_dir={copy}", "--env_steps=64"],
        [f"--model_dir={tmp_path / 'new'}", reused],
        [f"--model_dir={tmp_path / 'warm'}", reused, f"--set=train.warm_start_from={first}"],
        [f"--model_dir={tmp_path / 'seeds'}", reused, "--seeds=1"],
    ):
        assert f"belongs to the run in {first}" in str(command("train", *arguments).error)
    with pytest.raises(rle.UserError, match="belongs to the run"):
        rle.Experiment(rle.Experiment(None, first).config, tmp_path / "python").train()
    assert command("train", f"--model_dir={copy}", "--set=checkpoint.export_best_to=null").error is None
    assert versions(served) == [1]
    done = command("train", f"--model_dir={tmp_path / 'new'}", reused, "--seed=1", setting)
    assert "takes over" in done.err and versions(served) == [1, 2]


@pytest.mark.parametrize("damage", ["model.ckpt.index", "manifest.json", "all"])
def test_export_takes_no_other_checkpoint_for_a_lost_best(stopped, tmp_path, damage):
    best = checkpoints(stopped)[0]
    shutil.rmtree(best) if damage == "all" else (best / damage).write_text("damaged")
    with pytest.raises(rle.UserError, match="step 70, is damaged or missing.*--checkpoint: 80, 96"):
        rle.Experiment(None, stopped).export(tmp_path / "served")
    assert not (tmp_path / "served").exists()


@pytest.mark.long
def test_a_lost_best_is_chosen_anew(stopped, caplog):
    shutil.rmtree(checkpoints(stopped)[0])
    best = experiment(stopped).train()["best"]
    assert best["env_steps"] > 96 and "at step 70, is lost" in caplog.text


@pytest.mark.long
def test_the_best_is_scored_again_when_rewards_have_changed(tmp_path, caplog):
    def paying(reward):
        return lambda env, result: (result[0], reward, *result[2:])

    run, served = tmp_path / "run", tmp_path / "served"
    settings = {"checkpoint.export_best_to": str(served), "eval.every_steps": 80}
    experiment(run, settings, on_step=paying(100)).train(hooks=[AfterRound(2)])
    best = experiment(run, settings, on_step=paying(1)).train()["best"]
    assert "at step 80, was scored again: its return is 13, and was 1,300" in caplog.text
    assert [line["return_mean"] for line in metrics(run, "eval")] == [1300, 13]
    assert (best["env_steps"], best["return_mean"]) == (160, 13) and versions(served) == [1, 2]


def torso():
    return tf.keras.Sequential([tf.keras.layers.Dense(4), tf.keras.layers.BatchNormalization()])


@pytest.mark.long
@pytest.mark.parametrize(
    "algo, settings",
    [
        ("dqn", {"network.core": "lstm", "env.frame_stack": 2}),
        ("dqn", {"exploration.kind": "noisy_net"}),
        ("ddpg", {"exploration.kind": "parameter_noise"}),
        ("sac", {"network.torso": f"{__name__}:torso"}),
        ("reinforce", {}),
    ],
)
def test_an_unchanged_run_gets_the_same_score_again(tmp_path, caplog, algo, settings):
    continuous = algo in ("ddpg", "sac")
    before = experiment(tmp_path, settings, algo, continuous=continuous).train()["best"]
    experiment(tmp_path, {**settings, "train.env_steps": 170}, algo, continuous=continuous).train()
    assert before and metrics(tmp_path, "eval")[-1]["env_steps"] == 170
    assert "scored again" not in caplog.text
