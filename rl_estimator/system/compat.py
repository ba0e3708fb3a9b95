"""Imports TensorFlow, and holds what differs between 1.15 and 2.15."""

import re
import warnings
from typing import Any, Dict

from rl_estimator.system.importing import require_numpy_1
from rl_estimator.system.process_setup import quick_and_quiet_import

require_numpy_1()
with quick_and_quiet_import(), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import tensorflow.compat.v1 as tf

Tensor = Any
Tensors = Dict[str, Any]

IS_TF1 = tf.__version__.startswith("1.")


def plain_dataset_options() -> Any:
    """No autotuning or rewrites: they add threads, and on 2.15 a prefetch."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    if IS_TF1:
        options.experimental_optimization.autotune = False
    else:
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
    return options


def cause_of(error: Any) -> str:
    """The line of an OpError that says what went wrong. 2.15 puts a heading and a traceback before it."""
    cause = re.split(r"^(?:Graph execution error:|Node: '.*')$", error.message, flags=re.MULTILINE)[-1]
    return cause.strip().partition("\n")[0]
