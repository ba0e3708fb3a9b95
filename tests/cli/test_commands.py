import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios

import pytest

import rl_estimator as rle
from rl_estimator.runs.watching import each_checkpoint
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.system.compat import tf
from rl_estimator.system.progress import Progress
from tests.cli.environments import named
from tests.cli.waiting import started, tiny_flags
from tests.runs.walks import AfterRound
from tests.support import ROOT, run_script, tiny

FIXED_KEYS = {"env_steps", "episodes", "return_mean", "return_std", "return_ci95", "length_mean", "loss"}


def test_help_names_the_flags_and_imports_no_tensorflow():
    program = (
        "import sys; from rl_estimator.cli.main import main\n"
        "for name in ('train', 'evaluate', 'export', 'report'): main([name, '--help'])\n"
        "assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for flag in (
        "--seeds",
        "--set",
        "--checkpoint",
        "--video",
        "--record",
        "--data",
        "--export_dir",
        "--out",
    ):
        assert f"  {flag}:" in done.stdout


@pytest.mark.long
def test_set_beats_named_flags_which_beat_the_file_which_beats_the_algorithm(command, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "seed: 1\nenv: {id: CartPole-v1}\nagent: {algo: dqn, n_step: 4}\neval: {every_steps: 0}\n"
        "train: {env_steps: 10, warmup_steps: 100}"
    )
    done = command(
        "train",
        "--set=train.env_steps=30",
        "--env_steps=20",
        "--seed=2",
        "--env=Pendulum-v1",
        "--algo=sac",
        f"--config={tmp_path / 'a.yaml'}",
        f"--model_dir={tmp_path / 'run'}",
    )
    assert done.error is None
    config = rle.load_config(tmp_path / "run" / "config.yaml")
    assert (config.train.env_steps, config.seed, config.env.id) == (30, 2, "Pendulum-v1")
    assert (config.agent.algo, config.agent.n_step, config.exploration.kind) == ("sac", 4, "policy")


def test_train_prints_a_summary_and_on_stderr_only_its_choices_and_progress(tmp_path):
    settings = {"eval.every_steps": 400, "train.xla": True, "train.env_steps": 800, "train.updates": 8}
    flags = tiny_flags("tests.algorithms.test_defaults_learn:Echo", {**settings, "eval.episodes": 20})
    done = run_script("train", f"--model_dir={tmp_path}/a b", *flags)
    assert done.returncode == 0, done.stderr
    trained, best, random, _, evaluate, export = done.stdout.splitlines()
    assert trained.startswith("Trained for 800 steps and 192 updates, in ")
    assert best == "Best checkpoint: step 800, return 17,210 over 20 episodes."
    assert random.startswith("Random actions return ")
    assert evaluate.endswith(f"scripts/evaluate.py '--model_dir={tmp_path}/a b'")
    assert export.endswith("'--export_dir=exports/a b'")
    chosen, *lines = done.stderr.splitlines()
    assert chosen.startswith("Chosen for this task: agent.algo=dqn, ") and "train.updates" not in chosen
    assert len(lines) >= 2 and [line for line in lines if not line.startswith("step ")] == []
    assert lines[-1].startswith("step 800 of 800, ") and lines[-1].endswith("evaluation: 17,210")


def test_help_can_come_before_the_command_and_gives_defaults(command):
    assert "  --episodes: How many to play. Default: 100.\n" in command("help", "evaluate").out


def test_a_finished_run_says_that_it_trains_no_further(command, tmp_path):
    flags = [f"--model_dir={tmp_path}", *tiny_flags("CartPole-v1")]
    assert "already" not in command("train", *flags).err
    assert "already at step 160" in command("train", *flags).err


def test_a_run_is_not_served_as_an_export(command, cartpole_run):
    assert "is a run" in command("serve", f"--export_dir={cartpole_run}", "--port=0").error


@pytest.mark.long
def test_the_fallback_from_xla_names_the_op(tmp_path, caplog):
    def torso():
        def through_python(x):
            return tf.reshape(tf.py_func(abs, [x], tf.float32, stateful=False), [-1, 4])

        return tf.keras.Sequential([tf.keras.layers.Lambda(through_python, input_shape=[4])])

    rle.Experiment(tiny("CartPole-v1", "dqn", {"train.xla": True}), tmp_path, torso_fn=torso).train()
    assert "XLA cannot compile" in caplog.text and "PyFunc" in caplog.text


@pytest.mark.long
def test_a_terminal_gets_one_bar_in_place_of_lines(tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 120, 0, 0))
    with open(terminal, "w", encoding="utf-8") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        rle.Experiment(tiny("CartPole-v1", "dqn", {"eval.every_steps": 80}), tmp_path).train()
        shown = b""
        while select.select([screen], [], [], 0.2)[0]:
            shown += os.read(screen, 65536)
    os.close(screen)
    last = shown.decode().strip().split("\r")[-1]
    assert last.startswith("100%|") and "160/160" in last and "evaluation: " in last
    assert shown.count(b"\n") == 2  # The other says what was chosen.


def test_a_line_gives_no_time_left_before_the_first_step(capsys):
    Progress(1000, 400).show_line({"kind": "eval", "env_steps": 400, "return_mean": 12.5})
    assert capsys.readouterr().err == "step 400 of 1,000, evaluation: 12.5\n"


@pytest.mark.long
def test_evaluate_json_is_all_of_stdout_and_stderr_is_quiet(cartpole_run, tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SDL", "DISPLAY"))
    }
    flags = [f"--model_dir={cartpole_run}", "--episodes=3", "--json", f"--video={tmp_path}/a.gif"]
    with started("evaluate", *flags, env=environment) as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    result = json.loads(out)
    assert FIXED_KEYS <= set(result) and result["episodes"] == 3
    assert result["return_mean"] == result["length_mean"]  # CartPole pays 1 a step.
    assert result["return_ci95"][0] <= result["return_mean"] <= result["return_ci95"][1]
    assert err == ""
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF89a")


def test_a_users_module_that_imports_gym_first_prints_no_notice(tmp_path):
    (tmp_path / "rules.py").write_text("import gym\n\ndef left(observation):\n    return 0\n")
    program = (
        "from rl_estimator.system.importing import import_callable; import_callable('rules:left', 'baseline')"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.long
def test_what_an_environment_prints_stays_out_of_the_results(command, tmp_path):
    rle.Experiment(tiny(named("NameTheBit"), "dqn", {"env.kwargs.chatty": True}), tmp_path).train()
    done = command("evaluate", f"--model_dir={tmp_path}", "--episodes=2", "--json")
    assert json.loads(done.out)["length_mean"] == 8 and "a new episode" in done.err


@pytest.mark.long
def test_checkpoint_all_gives_a_line_for_each(command, cartpole_run):
    flags = ["evaluate", f"--model_dir={cartpole_run}", "--episodes=2"]
    results = [json.loads(line) for line in command(*flags, "--json", "--checkpoint=all").out.splitlines()]
    assert [(result["env_steps"], result["updates"]) for result in results] == [(80, 2), (160, 8)]
    sentence = command(*flags, "--checkpoint=80").out
    assert sentence.startswith(f"step 80: return {results[0]['return_mean']:g} (95% interval")
    assert "80, 160" in command(*flags, "--checkpoint=81").error


@pytest.mark.long
def test_watch_follows_a_live_run_that_prunes_and_ends_with_it(tmp_path):
    settings = {
        "train.env_steps": 640,
        "train.warmup_steps": 32,
        "checkpoint.every_steps": 32,
        "checkpoint.keep": 1,
    }
    run = rle.Experiment(tiny("CartPole-v1", "dqn", settings), tmp_path)
    lines = []

    def let_the_watcher_start(context):
        lines.append(watcher.stdout.readline())

    with started("evaluate", f"--model_dir={tmp_path}", "--watch", "--json", "--episodes=2") as watcher:
        run.train([AfterRound(2, let_the_watcher_start)])  # Step 32 is saved after the first round.
        lines += watcher.stdout.readlines()
        assert watcher.wait() == 0, watcher.stderr.read()
    steps = [json.loads(line)["env_steps"] for line in lines]
    assert steps == sorted(set(steps)) and (steps[0], steps[-1]) == (32, 640)
    assert Checkpoints(tmp_path).steps() == [640]


@pytest.mark.long
def test_a_checkpoint_that_is_pruned_before_its_turn_is_passed_over(tmp_path):
    def settings(total):
        every_round = {"train.warmup_steps": 32, "checkpoint.every_steps": 32}
        return tiny("CartPole-v1", "dqn", {"train.env_steps": total, **every_round})

    def use(step):
        with Checkpoints(tmp_path).borrow(step) as checkpoint:
            if step == 32:  # Of 32, 64 and 96, only the last is then left.
                rle.Experiment(settings(160), tmp_path).train()
            checkpoint.verify()
            return step

    rle.Experiment(settings(96), tmp_path).train()
    assert list(each_checkpoint(tmp_path, use)) == [32, 96]


@pytest.mark.parametrize("name", ["empty", "misspelt"])
@pytest.mark.parametrize(
    "arguments", [["evaluate"], ["evaluate", "--checkpoint=all"], ["export", "--export_dir=exports"]]
)
def test_a_folder_without_a_run_gives_no_score_and_no_export(command, tmp_path, monkeypatch, name, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    done = command(*arguments, f"--model_dir={name}")
    assert f"{tmp_path / name} holds no run" in done.error and done.out == ""
    assert [path.name for path in tmp_path.rglob("*")] == ["empty"]


def test_an_error_is_one_line_and_a_failing_exit_code(tmp_path):
    done = run_script("evaluate", f"--model_dir={tmp_path}/misspelt")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert f"{tmp_path}/misspelt" in done.stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["train"], "--model_dir is required"),
        (["train", "--modeldir=x"], "Did you mean --model_dir?"),
        (["train", "--learning_rate=1"], "Write --set=agent.learning_rate=VALUE."),
        (["train", "--network.core=lstm"], "Write --set=network.core=VALUE."),
        (["train", "--set", "seed=1", "agent.n_step=1"], "its own --set"),
        (["train", "--model_dir=x", "--seed=1,2"], "--seeds=1,2"),
        (["evaluate", "runs/a"], "goes in --model_dir"),
        (["evaluate", "--model_dir=x", "best"], "takes only flags"),
        (["evaluate", "--model_dir=x", "--episodes=0"], "--episodes"),
        (["evaluate", "--model_dir=x", "--watch", "--video=a.gif"], "take one checkpoint"),
        (["evaluate", "--model_dir=x", "--record=config.yaml"], "End its name in .npz"),
        (["report", "--out=a.html"], "at least one run"),
    ],
)
def test_wrong_flags_are_explained(command, arguments, message):
    assert message in command(*arguments).error


@pytest.mark.parametrize("flags", [["--data=log.csv", "--episodes=5"], ["--watch", "--checkpoint=80"]])
def test_evaluate_refuses_a_flag_that_it_would_ignore(command, cartpole_run, flags):
    ignored = flags[1].partition("=")[0]
    assert f"Leave out {ignored}." in command("evaluate", f"--model_dir={cartpole_run}", *flags).error
