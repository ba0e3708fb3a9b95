import functools
import os

import pytest


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """Gives a trained and exported run by name. Tests must not change it."""
    from tests.shipping.shipped import Shipped

    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shipped"
    root.mkdir(exist_ok=True)
    return functools.lru_cache(None)(functools.partial(Shipped, root))
