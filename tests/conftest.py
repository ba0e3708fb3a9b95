import functools
import logging
import os
import shutil
from types import SimpleNamespace

import pytest

import rl_estimator as rle
from rl_estimator.cli.main import main
from rl_estimator.system.process_setup import set_up_process
from tests.support import tiny

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

set_up_process()  # As the commands do. tests/trainer/test_guest.py checks what happens without it.


@pytest.fixture(autouse=True)
def _own_logger():
    """A command takes the package's logger over, which would hide later tests' messages from caplog."""
    logger = logging.getLogger("rl_estimator")
    yield
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Compiled code goes there, and not into the user's home."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def command(capsys):
    """Runs a command in this process, which spares TensorFlow's import. `error` is what it exited with."""

    def run(*arguments):
        error = None
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            error = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(error=error, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """With checkpoints and evaluations at steps 80 and 160. Tests only read it."""
    folder = tmp_path_factory.mktemp("cartpole")
    settings = {"eval.every_steps": 80, "checkpoint.every_steps": 80}
    rle.Experiment(tiny("CartPole-v1", "dqn", settings), folder).train()
    return folder


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """Gives a trained and exported run by name. Tests must not change it."""
    from tests.policies.shipped import Shipped

    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shipped"
    root.mkdir(exist_ok=True)
    return functools.lru_cache(None)(functools.partial(Shipped, root))


@pytest.fixture(scope="session")
def twin_folder(tmp_path_factory):
    from tests.runs.walks import experiment

    folder = tmp_path_factory.mktemp("twin")
    experiment(folder).train()
    return folder


@pytest.fixture(scope="session")
def twin(twin_folder):
    """How the walk of tests/runs/walks.py ends if nothing disturbs it."""
    from tests.runs.walks import everything

    return everything(twin_folder)


@pytest.fixture(scope="session")
def stopped_original(tmp_path_factory):
    from tests.runs.walks import AfterRound, experiment

    folder = tmp_path_factory.mktemp("stopped")
    experiment(folder).train(hooks=[AfterRound(2)])
    return folder


@pytest.fixture
def stopped(stopped_original, tmp_path):
    """That run stopped inside an episode, with checkpoints at steps 70 (the best), 80 and 96."""
    return shutil.copytree(stopped_original, tmp_path / "run")


@pytest.fixture(scope="session")
def shop_run(tmp_path_factory):
    """Of tests/runs/shop.py, with a validation period and metrics of its own. Tests only read it."""
    from tests.runs.shop import shop_settings

    folder = tmp_path_factory.mktemp("shop")
    rle.Experiment(shop_settings(), folder).train()
    return folder
