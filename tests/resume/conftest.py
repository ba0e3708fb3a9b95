import logging
import shutil

import pytest

from tests.resume.runs import AfterRound, everything, experiment


@pytest.fixture(autouse=True)
def _messages_reach_caplog(monkeypatch):
    """A command that another test ran in this process has given the logger a handler of its own."""
    logger = logging.getLogger("rl_estimator")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setattr(logger, "handlers", [])


@pytest.fixture(scope="session")
def twin_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twin")
    experiment(folder).train()
    return folder


@pytest.fixture(scope="session")
def twin(twin_folder):
    """How the run ends if nothing disturbs it."""
    return everything(twin_folder)


@pytest.fixture(scope="session")
def stopped_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    experiment(folder).train(hooks=[AfterRound(2)])
    return folder


@pytest.fixture
def stopped(stopped_original, tmp_path):
    """That run stopped inside an episode, with checkpoints at steps 70 (the best), 80 and 96."""
    return shutil.copytree(stopped_original, tmp_path / "run")
