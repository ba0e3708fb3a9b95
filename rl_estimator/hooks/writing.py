"""A full or read-only disk, as a message, also where TensorFlow does the writing."""

from pathlib import Path
from typing import ContextManager

from rl_estimator.compat import tf
from rl_estimator.storage import files


def writing_to(path: Path) -> ContextManager[None]:
    return files.writing_to(path, also=(tf.errors.OpError,))
