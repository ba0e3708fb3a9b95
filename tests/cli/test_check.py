"""`rl-estimator check`."""

import subprocess
import sys

import pytest

from tests.runs import tables
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr("rl_estimator.runs.examination._MOST_STEPS", 330)


def checked(command, *flags):
    done = command("check", *flags)
    return done.error, " ".join(done.out.split())


def test_a_sound_environment_is_described(command):
    error, text = checked(command, "--env=tests.envs.simulators:Plain")
    assert error is None and text.endswith("Warnings: 0.")
    for words in (
        "float32 [2]: numbers, standardised",
        "2 choices",
        "30 played, of 11 steps",
        "Random return",
    ):
        assert words in text


@pytest.mark.parametrize(
    "name, words",
    [
        ("Licensed", "A second one failed. OSError: the licence is in use Remedy:"),
        ("SharedWorld", "Two disturb each other. Remedy:"),
        ("Unrepeatable", "it differed from the first observation on. Remedy:"),
        ("OutOfBounds", "observation[1] reached 11, outside its bounds -5 to 5. Remedy:"),
        ("vector", "It holds 2 environments"),
    ],
)
def test_each_finding_comes_with_its_remedy(command, name, words):
    error, text = checked(command, f"--env=tests.envs.simulators:{name}")
    assert error is None and words in text


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--env=tests.envs.fakes:Process", "--set=env.kwargs.fault=nan"], "reward is nan"),
        (["--env=CartPole-v1", "--algo=td3"], "needs continuous actions"),
        ([], "No environment is set"),
    ],
)
def test_what_would_stop_training_is_an_error(command, flags, words):
    assert words in checked(command, *flags)[0]


def test_a_misspelt_metric_and_a_limit_that_the_rule_breaks_are_named(command):
    settings = ["--set=env.info_metrics={taken: mean, takn: sum}", "--set=train.limits={taken: 0.5}"]
    rule = "--baseline=tests.runs.test_limits:takes_all"
    error, text = checked(command, "--env=tests.runs.limited:Offers", rule, *settings)
    assert error is None and "No step's info gave takn. Remedy:" in text
    assert "It breaks the limit of 0.5 on taken." in text


def test_a_table_is_read_and_described(command, tmp_path):
    tables.offers(tmp_path / "log.csv", 50)
    flags = [f"--data={tmp_path / 'log.csv'}", "--set=data.action=offer"]
    error, text = checked(command, *flags, "--set=data.observation=[region, age]")
    assert error is None and "The log has 50 episodes" in text and "region is one of" in text
    assert "write [region,age]" in checked(command, *flags, "--set=data.observation=region,age")[0]


def test_it_runs_without_tensorflow():
    program = "import sys; sys.modules['tensorflow'] = None; from rl_estimator.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "check", "--config=dqn_cartpole"], cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0 and b"steps a second" in done.stdout
