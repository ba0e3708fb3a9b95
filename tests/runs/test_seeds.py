import json
import re
import shutil
import signal

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.runs.seeds_folder import SeedsFolder, Shared
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from tests.cli.environments import named
from tests.cli.waiting import started, tiny_flags, wait_until
from tests.runs import tables
from tests.runs.outages import SERVED
from tests.runs.walks import AfterRound
from tests.support import checkpoint_values, run_script, tiny

ENV = named("NameTheBit")


def assert_as_if_trained_alone(folder, seed, scratch):
    rle.Experiment(tiny(ENV, "dqn", {"seed": seed}), scratch).train()
    np.testing.assert_equal(checkpoint_values(folder / f"seed_{seed}"), checkpoint_values(scratch))


@pytest.mark.long
def test_seeds_survive_a_failure_resume_and_are_scored_together(command, tmp_path):
    parent = tmp_path / "parent"
    parent.mkdir()
    SeedsFolder(parent).write(Shared([1]))
    (parent / "seed_1").mkdir()
    (parent / "seed_1" / "notes.txt").write_text("in the way")

    done = command("train", f"--model_dir={parent}", "--seeds=1,2", *tiny_flags(ENV))
    assert "1 of 2 seeds failed" in done.error and "notes.txt" in done.error and "train.log" in done.error
    assert done.out == "Seed 2: 160 steps and 8 updates.\n"
    done = command("evaluate", f"--model_dir={parent}", "--episodes=2")
    assert "seed 1: " in done.error and done.out.startswith("seed 2, step 160: return ")

    (parent / "seed_1" / "notes.txt").unlink()
    done = command("train", f"--model_dir={parent}")
    assert done.error is None and done.out.startswith("Seed 1: 160 steps and 8 updates.\nSeed 2: 160 steps")
    assert_as_if_trained_alone(parent, 1, tmp_path / "alone")

    done = command("evaluate", f"--model_dir={parent}", "--episodes=4", "--json")
    one, two, both = map(json.loads, done.out.splitlines())
    assert (one["seed"], two["seed"], both["seeds"], both["episodes"]) == (1, 2, [1, 2], 8)
    assert one["loss"] != two["loss"]
    assert both["return_iqm"] == both["return_mean"] == (one["return_mean"] + two["return_mean"]) / 2

    stored = (parent / "seeds.json").read_text()
    assert "network.hidden" in command("train", f"--model_dir={parent}", "--set=network.hidden=[4]").error
    assert "--seeds" in command("train", f"--model_dir={parent}", "--seed=3").error
    assert "seed_1" in command("evaluate", f"--model_dir={parent}", "--video=a.gif").error
    assert "seed_1" in command("export", f"--model_dir={parent}", f"--export_dir={tmp_path / 'out'}").error
    assert (parent / "seeds.json").read_text() == stored


@pytest.mark.long
def test_a_seeds_warnings_are_shown_but_not_those_of_its_earlier_processes(command, tmp_path):
    SeedsFolder(tmp_path).write(Shared([1]))
    (tmp_path / "seed_1").mkdir()
    (tmp_path / "seed_1" / "train.log").write_text("WARNING: Old news.\n")
    done = command("train", f"--model_dir={tmp_path}", *tiny_flags(ENV, {"train.env_steps": 8}))
    assert "Seed 1: No update was made." in done.err and "Old news" not in done.err


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--seeds=1,1"], "different whole numbers"),
        (["--seeds=1,-2"], "different whole numbers"),
        (["--seeds="], "different whole numbers"),
        (["--seeds=1,2", "--seed=3"], "leave out --seed"),
        (["--seeds=1,2", "--env=CartPol-v1"], "Did you mean CartPole-v1?"),
        (["--seeds=1,2", "--env=CartPole-v1", "--algo=td3"], "needs continuous actions"),
    ],
)
def test_what_every_seed_would_refuse_is_refused_before_any_starts(command, tmp_path, flags, message):
    assert message in command("train", f"--model_dir={tmp_path / 'parent'}", *flags).error
    assert not (tmp_path / "parent").exists()


def test_a_single_run_does_not_become_a_parent(command, cartpole_run, tmp_path):
    shutil.copytree(cartpole_run, tmp_path / "run")
    assert "single run" in command("train", f"--model_dir={tmp_path / 'run'}", "--seeds=1,2").error


def is_unlocked(folder):
    try:
        with RunFolder(folder).locked():
            return True
    except rle.UserError:
        return False


@pytest.mark.long
@pytest.mark.parametrize(
    "on_ray, number, code",
    [(False, signal.SIGINT, 130), (False, signal.SIGKILL, -9), (True, signal.SIGTERM, 143)],
)
def test_seeds_save_and_stop_with_their_parent(tmp_path, on_ray, number, code):
    settings = {
        "train.env_steps": 10**7,
        "checkpoint.every_steps": 0,
        "env.kwargs.pause": 0.002,
        "distributed.parallel_seeds": on_ray,
    }
    first = tmp_path / "seed_1"
    with started("train", f"--model_dir={tmp_path}", "--seeds=1", *tiny_flags(ENV, settings)) as parent:
        wait_until(lambda: (first / "metrics.jsonl").exists() and (first / "metrics.jsonl").stat().st_size)
        parent.send_signal(number)
        assert parent.wait(60) == code
    if number == signal.SIGKILL:
        wait_until(lambda: is_unlocked(first))
    assert is_unlocked(first) and len(Checkpoints(first).steps()) == 1
    assert "Stopped and saved" in (first / "train.log").read_text()


@pytest.mark.long
def test_seeds_on_ray_are_the_same_runs(tmp_path):
    flags = tiny_flags(ENV, {"distributed.parallel_seeds": True})
    done = run_script("train", f"--model_dir={tmp_path / 'parent'}", "--seeds=1,2", *flags)
    assert done.returncode == 0, done.stderr
    for seed in (1, 2):
        assert_as_if_trained_alone(tmp_path / "parent", seed, tmp_path / f"alone_{seed}")


@pytest.mark.long
def test_a_seed_on_ray_has_actors_that_find_the_modules_of_the_working_directory(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gym, tensorflow.compat.v1 as tf\n"
        "def env(): return gym.make(open('id.txt').read())\n"
        "def torso(): return tf.keras.Sequential([tf.keras.layers.Dense(4)])\n"
    )
    (tmp_path / "id.txt").write_text("Pendulum-v1")
    settings = {"network.torso": "mine:torso", "distributed.actors": 1, "distributed.parallel_seeds": True}
    flags = ["--model_dir=parent", "--seeds=1", "--algo=sac", *tiny_flags("mine:env", settings)]
    done = run_script("train", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Seed 1: 160 steps and 8 updates.")


@pytest.mark.long
def test_a_seed_added_from_another_directory_exports_beside_the_others(command, tmp_path, monkeypatch):
    flags = tiny_flags(ENV, {"checkpoint.export_best_to": "served", "eval.every_steps": 160})
    for seed in (1, 2):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        assert command("train", f"--model_dir={tmp_path / 'parent'}", f"--seeds={seed}", *flags).error is None
    exports = sorted(str(path.parent.relative_to(tmp_path)) for path in tmp_path.rglob("policy.json"))
    assert exports == ["1/served/seed_1/1", "1/served/seed_2/1"]

    copy = shutil.copytree(tmp_path / "parent", tmp_path / "copy")
    for arguments in ([f"--model_dir={copy}", "--seeds=3"], [f"--model_dir={copy / 'seed_1'}"]):
        assert "belongs to the run in" in command("train", *arguments).error
    (tmp_path / "parent").rename(tmp_path / "moved")
    assert command("train", f"--model_dir={tmp_path / 'moved'}", "--seeds=1").error is None


@pytest.mark.long
def test_a_seed_is_not_added_on_a_log_that_was_replaced(command, tmp_path):
    log, parent = tmp_path / "offers.csv", tmp_path / "parent"
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps(tables.brief(tables.offers(log, 60)), default=str))
    assert command("train", f"--config={config}", f"--model_dir={parent}", "--seeds=1").error is None
    tables.offers(log, 90)
    assert "the steps in the logs" in str(command("train", f"--model_dir={parent}", "--seeds=2").error)
    assert not (parent / "seed_2").exists()

    # As an earlier release left such a folder.
    rle.Experiment(rle.load_config(config, {"seed": 2}), parent / "seed_2").train()
    SeedsFolder(parent).write(SeedsFolder(parent).read()._replace(seeds=[1, 2]))
    done = command("evaluate", f"--model_dir={parent}", f"--data={log}", "--json")
    assert "not averaged" in done.error and '"seeds"' not in done.out


@pytest.mark.long
def test_seeds_stay_one_experiment(command, tmp_path):
    old, episodes = (
        rle.Experiment(tiny(ENV, "dqn", {"eval.every_steps": 0}), tmp_path / "old"),
        tmp_path / "a.npz",
    )
    old.train()
    old.evaluate(2, record=episodes)
    flags = tiny_flags(ENV, {"train.warm_start_from": old.model_dir, "replay.prefill": f"[{episodes}]"})

    def train(*more):
        return command("train", f"--model_dir={tmp_path / 'parent'}", *more).error

    assert train("--seeds=1", *flags) is None
    assert "agent.learning_rate can change only" in train("--seeds=2", "--set=agent.learning_rate=0.5")
    before = episodes.read_bytes()
    old.evaluate(3, record=episodes)
    assert "replay.prefill" in train("--seeds=2")
    episodes.write_bytes(before)
    assert train("--seeds=2") is None
    assert train("--set=agent.learning_rate=0.5", "--env_steps=170") is None
    assert "changed while this folder's seeds trained" in train("--seeds=3")
    rle.Experiment({"train.env_steps": 170}, old.model_dir).train()
    assert "train.warm_start_from" in train("--seeds=3")


@pytest.mark.long
def test_a_seed_that_is_out_of_time_is_unfinished_and_is_not_averaged_with_a_finished_one(command, tmp_path):
    settings = {"train.max_seconds": 1e-9, "train.log_every_steps": 1}
    done = command("train", f"--model_dir={tmp_path}", "--seeds=1", *tiny_flags(ENV, settings))
    assert done.error is None and "is done" not in done.err and "no better" not in done.err
    assert re.search(r"Seed 1 is unfinished, at step \d+ of 160", done.err)

    rle.Experiment(tiny(ENV, "dqn", {"seed": 2}), tmp_path / "seed_2").train()
    SeedsFolder(tmp_path).write(SeedsFolder(tmp_path).read()._replace(seeds=[1, 2]))
    rle.Experiment({"train.max_seconds": 1e6}, tmp_path / "seed_1").train([AfterRound(1)])  # Past warm-up.
    done = command("evaluate", f"--model_dir={tmp_path}", "--episodes=2", "--json")
    assert "seed 1: It is at step" in done.error and json.loads(done.out.splitlines()[-1])["seeds"] == [2]


@pytest.mark.long
def test_seeds_whose_server_was_down_are_trained_by_the_same_command(command, tmp_path):
    down = tmp_path / "down"
    flags = ["--seeds=1", *tiny_flags(SERVED, {"env.kwargs.down": down})]
    down.write_text("server")
    assert "1 of 1 seeds failed" in command("train", f"--model_dir={tmp_path / 'parent'}", *flags).error
    down.unlink()
    assert "Seed 1: 160 steps" in command("train", f"--model_dir={tmp_path / 'parent'}", *flags).out


def test_a_parent_of_seeds_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "seeds.json").write_text("{}")
    with pytest.raises(rle.UserError, match="several seeds"):
        rle.load_policy(tmp_path)
