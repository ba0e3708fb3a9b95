import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.system.compat import tf
from tests.runs.walk import SignalAt, Walk
from tests.runs.walks import AfterRound, contents, everything, experiment, metrics, saved_steps
from tests.support import ROOT, cases


def test_a_run_that_a_hook_stopped_resumes_with_no_settings(stopped, twin, caplog):
    assert saved_steps(stopped) == [70, 80, 96]
    result = rle.Experiment(None, stopped, env_fn=Walk).train()
    assert (result["env_steps"], result["updates"]) == (160, 8)
    assert everything(stopped) == twin
    assert "not exact" not in caplog.text


def test_a_hook_that_raises_mid_round_commits_nothing(stopped):
    def leave(context):
        raise StopIteration  # The Estimator takes this for a normal end, though the weights have moved on.

    with pytest.raises(UserError, match="middle of a round.*request_stop"):
        experiment(stopped).train(hooks=[AfterRound(1, leave)])
    assert saved_steps(stopped)[-1] == 120


def test_other_periods_of_evaluation_logging_and_saving_give_the_same_weights(tmp_path, twin):
    periods = {"eval.every_steps": 33, "train.log_every_steps": 7, "checkpoint.every_steps": 0}
    experiment(tmp_path, periods).train()
    assert everything(tmp_path)["variables"] == twin["variables"]


@pytest.mark.long
def test_another_seed_gives_other_weights(tmp_path, twin):
    experiment(tmp_path, {"seed": 1}).train()
    found = everything(tmp_path)["variables"]
    assert all(found[name] != value for name, value in twin["variables"].items() if "kernel" in name)


@pytest.mark.long
def test_epsilon_carries_on_from_half_way_without_a_second_warm_up(tmp_path):
    settings = {
        "exploration.initial_epsilon": 1,
        "exploration.final_epsilon": 0.1,
        "exploration.decay_steps": 1000,
        "train.env_steps": 1000,
        "train.warmup_steps": 100,
        "train.collect_steps": 100,
        "train.log_every_steps": 250,
        "eval.every_steps": 0,
        "checkpoint.every_steps": 0,
    }
    with pytest.raises(SystemExit):
        experiment(tmp_path / "run", settings, on_step=SignalAt(signal.SIGTERM, 500)).train()
    assert saved_steps(tmp_path / "run") == [500]
    experiment(tmp_path / "run", settings).train()
    lines = metrics(tmp_path / "run")
    assert [(line["env_steps"], line["updates"]) for line in lines] == [
        (250, 4),
        (500, 10),
        (750, 14),
        (1000, 20),
    ]
    assert [line["epsilon"] for line in lines] == pytest.approx([0.775, 0.55, 0.325, 0.1])
    experiment(tmp_path / "twin", settings).train()
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")


@pytest.mark.parametrize(
    "algo, settings",
    cases(
        quick=[
            pytest.param("dqn", {"network.core": "gru", "env.frame_stack": 2}, id="memory"),
        ],
        long=[
            pytest.param("sac", {"train.overlap": True, "train.log_every_steps": 64}, id="overlap"),
            pytest.param(
                "dqn",
                {"train.overlap": True, "network.core": "lstm", "env.num_envs": 3},
                id="overlap with memory",
            ),
            pytest.param("reinforce", {"env.num_envs": 3, "replay.capacity": 1000}, id="reinforce"),
            pytest.param(
                "td3", {"exploration.kind": "ornstein_uhlenbeck", "env.num_envs": 3}, id="drifting noise"
            ),
            pytest.param(
                "ddpg", {"exploration.kind": "parameter_noise", "env.num_envs": 2}, id="parameter noise"
            ),
            pytest.param("sac", {}, id="sac"),
            pytest.param(
                "dqn", {"exploration.kind": "noisy_net", "agent.distribution": "c51"}, id="noisy layers"
            ),
            pytest.param("dqn", {"network.core": "gtrxl", "env.num_envs": 2}, id="gtrxl"),
            pytest.param(
                "reinforce", {"network.core": "lstm", "replay.capacity": 1000}, id="reinforce with memory"
            ),
            pytest.param("td3", {"train.xla": True}, id="xla"),
            pytest.param("sac", {"train.native": True, "env.num_envs": 3}, id="native"),
            pytest.param(
                "dqn",
                {
                    "train.native": True,
                    "train.overlap": True,
                    "network.core": "lstm",
                    "replay.prioritized": True,
                },
                id="native with memory and overlap",
            ),
            pytest.param(
                "ddpg", {"train.native": True, "exploration.kind": "parameter_noise"}, id="native noise"
            ),
        ],
    ),
)
def test_every_kind_of_state_survives_a_stop_inside_episodes(tmp_path, algo, settings):
    walk = {"continuous": algo in ("ddpg", "td3", "sac")}
    step = 110 // settings.get("env.num_envs", 1)
    with pytest.raises(SystemExit):
        experiment(tmp_path / "run", settings, algo, on_step=SignalAt(signal.SIGTERM, step), **walk).train()
    for name in ("run", "twin"):
        experiment(tmp_path / name, settings, algo, **walk).train()
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")


@pytest.mark.long
def test_kills_at_random_moments(tmp_path):
    flags = ["--kills=4", "--kinds", "reinforce", "--env_steps=1200", "--seed=1", f"--out={tmp_path / 'out'}"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.operations.kills", *flags], cwd=ROOT, check=True, timeout=600
    )
    runs = json.loads((tmp_path / "out").read_text())["kinds"]["reinforce"]["TensorFlow"]["runs"]
    assert sum(len(run["resumed_from"]) for run in runs) == 4
    assert all(run["same_metrics"] and not run["differing_variables"] for run in runs)


@pytest.mark.long
def test_a_finished_run_is_left_alone_and_goes_on_with_a_larger_total(stopped, twin):
    experiment(stopped).train()
    before = contents(stopped)
    assert experiment(stopped).train()["env_steps"] == 160
    assert contents(stopped) == before

    run = rle.Experiment({"train.env_steps": 200}, stopped, env_fn=Walk)
    result = run.train()
    assert (result["env_steps"], result["updates"]) == (200, 10)
    assert run.config.agent.schedule_steps == 160
    assert everything(stopped)["lines"][: len(twin["lines"])] == twin["lines"]
    assert rle.Experiment(None, stopped).config.train.env_steps == 200


@pytest.mark.long
def test_without_saved_replay_the_run_says_so_and_warms_up_again(tmp_path, caplog):
    settings = {"checkpoint.save_replay": False, "train.env_steps": 170}
    experiment(tmp_path, settings).train(hooks=[AfterRound(2)])
    assert not (tmp_path / "replay").exists()
    result = experiment(tmp_path, settings).train()
    assert "warms up again" in caplog.text
    assert result["updates"] == 6  # Rounds at steps 64 and 96, and after 64 more at 160.


def jitter(env, result):
    return (result[0] + np.random.default_rng().random(2).astype(np.float32), *result[1:])


@pytest.mark.parametrize(
    "settings, disturb, reason, replayed",
    [
        ({"checkpoint.rebuild_episodes": False}, None, "are not rebuilt", 0),
        pytest.param(
            {"checkpoint.rebuild_limit_steps": 4}, None, "rebuild_limit_steps", 0, marks=pytest.mark.long
        ),
        ({}, jitter, "did not come out the same", 5),
    ],
    ids=["turned off", "too long", "not reproducible"],
)
def test_an_episode_that_is_not_rebuilt_is_cut(
    stopped, tmp_path, caplog, settings, disturb, reason, replayed
):
    settings = {**settings, "train.env_steps": 100, "eval.every_steps": 0}
    if "checkpoint.rebuild_limit_steps" in settings:  # The limit decides what is saved.
        stopped = tmp_path / "limited"
        experiment(stopped, settings).train(hooks=[AfterRound(2)])
    taken = []

    def count(env, result):
        taken.append(env.age)
        return disturb and disturb(env, result)

    experiment(stopped, settings, on_step=count).train()
    assert "not exact" in caplog.text and reason in caplog.text
    assert taken == [*range(1, replayed + 1), 1, 2, 3, 4]
    rows = everything(stopped)["replay"]["store"]["rows"]["parts"]
    # 96 steps and 8 first observations fill positions 0 to 103, in a ring of 101.
    ages = b"".join(rows["age"][position % 101] for position in range(102, 106))
    assert np.frombuffer(ages, np.int32).tolist() == [4, 5, 0, 1]
    assert set(rows["terminated"].values()) == {bytes(1)}


@pytest.mark.long
def test_a_torso_with_dropout_is_announced_and_a_changed_torso_is_refused(tmp_path, caplog):
    def torso(width):
        layers = tf.keras.layers
        return lambda: tf.keras.Sequential([layers.Dense(width, name="first"), layers.Dropout(0.5)])

    experiment(tmp_path, torso_fn=torso(4)).train(hooks=[AfterRound(1)])
    assert "not be bit for bit" in caplog.text
    with pytest.raises(UserError, match=r"first/kernel: \[2, 4\] in the run, \[2, 5\] now"):
        experiment(tmp_path, torso_fn=torso(5)).train()
    assert saved_steps(tmp_path) == [40, 64]


@pytest.mark.parametrize("algo", ["dqn", "sac"])
@pytest.mark.long
def test_a_total_that_cuts_through_a_step_of_three_environments_goes_on_exactly(tmp_path, algo):
    def train(folder, env_steps):
        pinned = {"agent.schedule_steps": 200, "exploration.decay_steps": 50, "eval.every_steps": 0}
        settings = {**pinned, "env.num_envs": 3, "train.env_steps": env_steps}
        experiment(tmp_path / folder, settings, algo, continuous=algo == "sac").train()
        return {**everything(tmp_path / folder), "lines": None}  # A run logs a line at its end.

    train("extended", 100)
    assert train("extended", 200) == train("straight", 200)
