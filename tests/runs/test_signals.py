import os
import signal
import subprocess
import time

import pytest

from tests.runs.walk import SignalAt
from tests.runs.walks import contents, everything, experiment, metrics, saved_steps
from tests.support import cases, script_command, tiny_settings


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    "number, raised, step, evaluating, saved_at",
    cases(
        quick=[(signal.SIGINT, KeyboardInterrupt, 20, False, 20)],
        long=[(signal.SIGTERM, SystemExit, 5, True, 70)],
    ),
    ids=["ctrl-c in warm-up", "sigterm in evaluation"],
)
def test_a_signal_saves_and_leaves_no_worker(tmp_path, twin, number, raised, step, evaluating, saved_at):
    folder, pids = tmp_path / "run", tmp_path / "pids"
    pids.mkdir()
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        experiment(folder, {"env.workers": True}, on_step=SignalAt(number, step, evaluating, pids)).train()
    assert signal.getsignal(number) == handler
    assert saved_steps(folder)[-1] == saved_at and not metrics(folder, "eval")
    workers = [int(path.name) for path in pids.iterdir()]
    # Evaluation adds its own, and the two that show whether instances disturb each other.
    assert len(workers) == 1 + 3 * evaluating and not any(map(is_alive, workers))
    experiment(folder, {"env.workers": False}).train()
    assert everything(folder) == twin


@pytest.mark.long
def test_a_signal_on_the_last_step_leaves_the_last_round_and_evaluation_to_the_resume(stopped, twin):
    with pytest.raises(SystemExit):
        experiment(stopped, on_step=SignalAt(signal.SIGTERM, 5 + 64)).train()  # Five steps are rebuilt.
    assert saved_steps(stopped)[-1] == 160 and everything(stopped)["counters"]["updates"] == 6
    experiment(stopped).train()
    assert everything(stopped) == twin


def test_a_signal_does_not_wait_for_episodes_to_be_rebuilt(stopped):
    before, taken, send = contents(stopped), [], SignalAt(signal.SIGTERM, 2)
    with pytest.raises(SystemExit) as stop:
        experiment(stopped, on_step=lambda env, result: taken.append(1) or send(env, result)).train()
    assert stop.value.code == 143 and len(taken) == 2
    assert contents(stopped) == before


def test_a_second_ctrl_c_leaves_an_environment_that_hangs(stopped):
    def hang(env, result):
        if env.steps == 10:
            for _ in range(2):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.01)
            pytest.fail("The second Ctrl-C was only noted.")

    with pytest.raises(KeyboardInterrupt):
        experiment(stopped, on_step=hang).train()
    assert saved_steps(stopped) == [70, 80, 96]


@pytest.mark.long
@pytest.mark.parametrize("number, code", [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_the_command_saves_and_exits_with_the_signals_code(tmp_path, number, code):
    settings = {"train.env_steps": 10**9, "train.xla": False, "env.workers": True, "env.num_envs": 2}
    settings = tiny_settings("CartPole-v1", "dqn", {**settings, "checkpoint.every_steps": 0})
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    command = script_command("train", f"--model_dir={tmp_path}", *flags)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            log = tmp_path / "metrics.jsonl"
            while trainer.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.05)
            trainer.send_signal(number)
            errors = trainer.communicate(timeout=60)[1]  # Workers hold this pipe too, so they have left.
        finally:
            trainer.kill()
    assert trainer.returncode == code and "Traceback" not in errors
    assert f"Stopped and saved at step {saved_steps(tmp_path)[-1]:,}." in errors
