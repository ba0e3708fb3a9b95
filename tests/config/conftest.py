import logging

import pytest


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    """`main` takes the package's logger over, which would hide later tests' messages from caplog."""
    logger = logging.getLogger("rl_estimator")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
