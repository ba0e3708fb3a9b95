"""Catches a NumPy that TensorFlow was not built for, before TensorFlow fails on it at length."""

import shlex
import sys

import numpy as np

from rl_estimator.errors import UserError


def require_numpy_1() -> None:
    if not np.__version__.startswith("1."):
        raise UserError(
            f"NumPy {np.__version__} is installed, and this TensorFlow needs NumPy 1. Another package has "
            f'probably upgraded it. Go back with: {shlex.quote(sys.executable)} -m pip install "numpy<2"'
        )
