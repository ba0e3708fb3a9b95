"""The algorithms. Each is a Head (see base.py), named in config/algorithms.py."""

import importlib
from typing import Type

from rl_estimator.config.algorithms import ALGORITHMS
from rl_estimator.heads.base import Head


def head_class(algo: str) -> Type[Head]:
    module, name = ALGORITHMS[algo].head.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
