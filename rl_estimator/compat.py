"""Imports TensorFlow quietly, and holds everything that is private API or differs between 1.15 and 2.15."""

import logging
import os
import warnings
from typing import Any, Callable, Dict, List, Sequence

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if os.environ.get("CUDA_VISIBLE_DEVICES") is None and not os.path.exists("/dev/nvidiactl"):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Spares the failed search for a driver, and its error line.

_NOISE = (
    "is deprecated",
    "will be removed in a future version",
    "made no steps",
    "does not include params",
    "not passed to Estimator",
    "Input graph does not use tf.data",
    "TensorFlow will not use",
)


def _is_news(record: logging.LogRecord) -> bool:
    return not any(phrase in record.getMessage() for phrase in _NOISE)


_logger = logging.getLogger("tensorflow")
_logger.addFilter(_is_news)
_logger.propagate = False

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import tensorflow.compat.v1 as tf

if tf.logging.get_verbosity() in (logging.NOTSET, logging.INFO):
    tf.logging.set_verbosity(tf.logging.WARN)

Tensor = Any
Tensors = Dict[str, Any]

IS_TF1 = tf.__version__.startswith("1.")


def session_config(threads: int) -> Any:
    """Fixed thread counts make runs repeat. Grappler costs these graphs more start-up than it saves."""
    config = tf.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1, allow_soft_placement=True
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def fast_callable(session: Any, feeds: Sequence[Any], fetches: Sequence[Any]) -> Callable[..., List[Any]]:
    """`session.run` without its Python overhead or a change of thread. Arrays must have the feeds' dtypes."""
    from tensorflow.core.protobuf import config_pb2

    options = config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds], fetch=[tensor.name for tensor in fetches]
    )
    options.run_options.inter_op_thread_pool = -1
    return session._make_callable_from_options(options)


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


def xla_compile(computation: Callable[..., List[Any]], inputs: Sequence[Any]) -> List[Any]:
    return tf.xla.experimental.compile(computation, list(inputs))


def was_set_by_keras(variable: Any) -> bool:
    """True once `set_weights` or `load_weights` has given this variable a value in the default session."""
    return getattr(variable, "_keras_initialized", False)


def forget_graph(graph: Any) -> None:
    """Drops Keras's references to a finished graph, which would keep it and its generators alive."""
    backend = __import__(tf.keras.backend.learning_phase.__module__, fromlist=["_"])
    for name in ("_GRAPH_LEARNING_PHASES", "_GRAPH_VARIABLES", "_GRAPH_TF_OPTIMIZERS"):
        getattr(backend, name, {}).pop(graph, None)
