"""Studies that train, in processes of their own. benchmarks/decisions/tuning.py runs two of full size."""

import json
import signal

import numpy as np
import psutil
import pytest

import rl_estimator as rle
from rl_estimator.runs.jobs import Job, pool_for
from rl_estimator.runs.planning import plan_new
from rl_estimator.runs.tuning.study import _plan
from rl_estimator.runs.tuning.study_folder import Study, StudyFolder, Trial
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system import processes
from tests.cli.environments import named
from tests.cli.waiting import started, tiny_flags, wait_until
from tests.runs.outages import SERVED
from tests.support import checkpoint_values, run_script, tiny, tiny_settings

ENV = named("NameTheBit")


def test_a_study_keeps_the_defaults_that_its_first_trial_had(tmp_path):
    folder, settings = StudyFolder(tmp_path), {"env.id": "CartPole-v1", "agent.algo": "dqn"}
    folder.write(Study(settings=settings, space={}, trials=[Trial(changes={}, state="finished", score=0)]))
    then = plan_new(rle.load_config(settings)).with_settings({"agent.n_step": 7, "checkpoint.keep": 1})
    RunFolder(folder.trial(0)).write(then.config, then.identity())
    assert _plan(folder, rle.load_config(), None, {}).settings == {**settings, "agent.n_step": 7}


@pytest.mark.long
def test_a_lagging_trial_stops_at_its_evaluation_and_stays_stopped(tmp_path):
    from rl_estimator.runs.tuning.trial import train_and_score

    def attempt(name, rivals_reach):
        trials = 5 * [Trial(changes={}, state="finished", score=0, curve=[(40, rivals_reach)])]
        StudyFolder(tmp_path).write(Study(settings={}, space={}, trials=trials))
        settings = tiny_settings(ENV, "dqn", {"train.warmup_steps": 32, "eval.every_steps": 40})
        arguments = {"episodes": 2, "rivals": str(tmp_path)}
        ending = train_and_score(Job("", str(tmp_path / name), settings, "", arguments))
        return ending["state"], max(Checkpoints(tmp_path / name).steps())

    assert attempt("behind", 9) == attempt("behind", 9) == ("pruned", 80)  # 8 is the most that it can earn.
    assert attempt("ahead", 0) == ("finished", 160)


def test_a_control_run_on_sound_settings_is_scored(tmp_path):
    from rl_estimator.runs.tuning.stages import _FOR_THE_CONTROL
    from rl_estimator.runs.tuning.trial import train_and_score

    job = Job(
        "", str(tmp_path), tiny_settings(ENV, "dqn", _FOR_THE_CONTROL), "", {"episodes": 2, "rivals": None}
    )
    assert train_and_score(job)["state"] == "finished"


def test_as_many_run_at_once_as_there_are_cores_for(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(12), raising=False)
    for threads, at_once, expected in ((1, None, 12), (4, None, 3), (1, 2, 2)):
        with pool_for(rle.load_config({"train.threads": threads}), at_once) as pool:
            assert pool.size == expected


@pytest.mark.long
def test_a_study_survives_a_failed_trial_and_a_kill_and_its_best_yaml_repeats_the_winner(tmp_path):
    """A replay of 2 steps is refused. The untuned learning rate is too small to learn with."""
    study, space = tmp_path / "study", tmp_path / "space.yaml"
    space.write_text("agent.learning_rate: [0.03]\nreplay.capacity: [2, 1000]\n")
    settings = {
        "agent.learning_rate": 1e-9,
        "agent.discount": 0,
        "train.env_steps": 640,
        "train.updates": 16,
        "checkpoint.every_steps": 160,
        "env.kwargs.pause": 0.002,
    }
    flags = [
        f"--model_dir={study}",
        f"--space={space}",
        "--trials=3",
        "--reruns=2",
        *tiny_flags(ENV, settings),
    ]
    cut = study / "reruns" / "trial_0" / "seed_1101"
    with started("tune", *flags) as parent:
        wait_until(lambda: Checkpoints(cut).steps() or parent.poll() is not None)
        everyone = [psutil.Process(parent.pid), *processes.descendants([parent.pid])]
        processes.send(everyone, signal.SIGKILL)
    assert max(Checkpoints(cut).steps()) < 640

    done = run_script("tune", f"--model_dir={study}", "--json")
    assert done.returncode == 0 and " tries " not in done.stderr, done.stderr
    result = json.loads(done.stdout)
    (failed,) = [trial for trial in result["trials"] if trial["state"] == "failed"]
    assert "replay.capacity cannot hold" in failed["failure"] and "train.log" in failed["failure"]
    assert result["winner_return_mean"] == 8 and result["untuned_return_mean"] < 6

    won = study / "reruns" / f"trial_{result['winner']}" / "seed_1101"
    for folder, config in ((won, result["best_config"]), (cut, tiny(ENV, None, settings))):
        alone = tmp_path / folder.parent.name
        rle.Experiment(rle.load_config(config, {"seed": 1101}), alone).train()
        np.testing.assert_equal(checkpoint_values(folder), checkpoint_values(alone))


@pytest.mark.long
@pytest.mark.parametrize("cause", ["server", "disk"])
def test_an_outage_after_the_first_trial_stops_the_study_and_spends_nothing(tmp_path, cause):
    study, down = tmp_path / "study", tmp_path / "down"
    flags = [f"--model_dir={study}", "--trials=2", "--reruns=2", "--parallel=1", "--json"]
    flags += tiny_flags(SERVED, {"env.kwargs.down": down})
    with started("tune", *flags) as parent:
        next(line for line in parent.stderr if line.startswith("Trial 0 scores"))
        down.write_text(cause)
        assert "No trial is lost" in parent.stderr.read() and parent.wait(60) == 1
    assert not (study / "best.yaml").exists()
    down.unlink()
    done = run_script("tune", *flags)
    assert [trial["state"] for trial in json.loads(done.stdout)["trials"]] == ["finished"] * 2


@pytest.mark.long
def test_on_sigterm_the_running_trial_saves_and_has_not_failed(tmp_path):
    settings = {"train.env_steps": 10**7, "checkpoint.every_steps": 0, "env.kwargs.pause": 0.002}
    metrics = tmp_path / "trials" / "0" / "metrics.jsonl"
    with started("tune", f"--model_dir={tmp_path}", "--parallel=1", *tiny_flags(ENV, settings)) as parent:
        wait_until(lambda: metrics.exists() and metrics.stat().st_size)
        parent.terminate()
        assert parent.wait(60) == 143 and "The same command resumes." in parent.stderr.read()
    assert [trial.state for trial in StudyFolder(tmp_path).read().trials] == ["unfinished"]
    assert len(Checkpoints(metrics.parent).steps()) == 1


@pytest.mark.long
def test_trials_on_ray_are_the_same_runs(tmp_path):
    flags = ["--trials=2", "--reruns=2", "--json", *tiny_flags(ENV, {"distributed.parallel_seeds": True})]
    done = run_script("tune", f"--model_dir={tmp_path / 'study'}", *flags)
    assert done.returncode == 0, done.stderr
    trial = json.loads(done.stdout)["trials"][1]
    rle.Experiment(tiny(ENV, None, {**trial["changes"], "seed": 1000}), tmp_path / "alone").train()
    np.testing.assert_equal(
        checkpoint_values(tmp_path / "study/trials/1"), checkpoint_values(tmp_path / "alone")
    )
