import logging
from types import SimpleNamespace

import pytest

import rl_estimator as rle
from rl_estimator.cli.main import main
from tests.support import tiny


@pytest.fixture
def command(capsys):
    """Runs a command in this process, which spares TensorFlow's import. `error` is what it exited with."""
    logger = logging.getLogger("rl_estimator")
    before = logger.handlers, logger.propagate, logger.level

    def run(*arguments):
        error = None
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            error = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(error=error, out=out, err=err)

    yield run
    logger.handlers, logger.propagate = before[:2]
    logger.setLevel(before[2])


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """With checkpoints and evaluations at steps 80 and 160. Tests only read it."""
    folder = tmp_path_factory.mktemp("cartpole")
    rle.Experiment(
        tiny("CartPole-v1", "dqn", {"eval.every_steps": 80, "checkpoint.every_steps": 80}), folder
    ).train()
    return folder
