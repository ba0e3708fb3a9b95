"""Imports TensorFlow quietly, and holds everything that is private API or differs between 1.15 and 2.15."""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import re
import tempfile
import warnings
from typing import Any, Callable, Dict, Iterator, List, Sequence

from rl_estimator.numpy_version import require_numpy_1

require_numpy_1()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if os.environ.get("CUDA_VISIBLE_DEVICES") is None and not os.path.exists("/dev/nvidiactl"):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Spares the failed search for a driver, and its error line.

# Without LLVM's loop unrolling a round compiles three to five times sooner, and runs as fast.
if "xla_llvm_disable_expensive_passes" not in os.environ.setdefault("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = f"{os.environ['XLA_FLAGS']} --xla_llvm_disable_expensive_passes=true".strip()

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


@contextlib.contextmanager
def _without_lines(*phrases: bytes) -> Iterator[None]:
    """Holds back standard error, then prints all but these lines, which no log level of 2.15 turns off."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            printed.seek(0)
            os.write(2, b"".join(line for line in printed if not any(phrase in line for phrase in phrases)))


@contextlib.contextmanager
def _quick_and_quiet_import() -> Iterator[None]:
    """Holds back the garbage collector, and what 2.15 prints about its own GPU plug-ins while it loads."""
    collects = gc.isenabled()
    gc.disable()
    with _without_lines(b"Unable to register cu"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        finally:
            gc.freeze()  # Or each full collection would walk TensorFlow's half a million objects again.
            if collects:
                gc.enable()


with _quick_and_quiet_import():
    import tensorflow.compat.v1 as tf

if _logger.level in (logging.NOTSET, logging.INFO):
    tf.logging.set_verbosity(tf.logging.WARN)

Tensor = Any
Tensors = Dict[str, Any]

saveable_object: Any = importlib.import_module("tensorflow.python.training.saving.saveable_object")

_config_pb2: Any = importlib.import_module("tensorflow.core.protobuf.config_pb2")
_session_module: Any = importlib.import_module("tensorflow.python.client.session")

IS_TF1 = tf.__version__.startswith("1.")


def session_config(threads: int) -> Any:
    """Fixed thread counts make runs repeat. Grappler costs these graphs more start-up than it saves."""
    config = tf.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1, allow_soft_placement=True
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def fast_callable(session: Any, feeds: Sequence[Any], fetches: Sequence[Any]) -> Callable[..., List[Any]]:
    """`session.run` without its Python or a change of thread. It takes a list, in the feeds' dtypes."""
    options = _config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds], fetch=[tensor.name for tensor in fetches]
    )
    options.run_options.inter_op_thread_pool = -1
    made = session._make_callable_from_options(options)
    run = _session_module.tf_session.TF_SessionRunCallable
    return lambda arrays: run(session._session, made._handle, arrays, None)


def prebuild_steps(session: Any) -> None:
    """Has the Estimator's steps skip the Python of `session.run`, which costs more than a small update.

    Every step must fetch what the first does, and feed nothing. Other calls run as before.
    """
    plain_run = session.run
    step: Any = None

    def run(fetches: Any, *arguments: Any, **keywords: Any) -> Any:
        nonlocal step
        if not (isinstance(fetches, dict) and "caller" in fetches):
            return plain_run(fetches, *arguments, **keywords)
        if step is not None:
            return step()
        results = plain_run(fetches, *arguments, **keywords)  # Its errors say more.
        step = _prebuilt(session, fetches)
        return results

    session.run = run


def _prebuilt(session: Any, fetches: Dict[Any, Any]) -> Callable[[], Dict[Any, Any]]:
    """Each value of `fetches` is a tensor, or a list of tensors and ops. An op's result is None."""
    lists = [value if isinstance(value, list) else [value] for value in fetches.values()]
    ops = [x.name for items in lists for x in items if isinstance(x, tf.Operation)]
    tensors = list({x.name: None for items in lists for x in items if x.name not in ops})
    call = session._make_callable_from_options(_config_pb2.CallableOptions(fetch=tensors, target=ops))
    layout = {
        key: [x.name for x in value] if isinstance(value, list) else value.name
        for key, value in fetches.items()
    }

    def step() -> Dict[Any, Any]:
        found = dict(zip(tensors, call())).get
        return {key: list(map(found, x)) if isinstance(x, list) else found(x) for key, x in layout.items()}

    return step


def keep_freed_memory() -> None:
    """Has glibc reuse a convolution's large temporaries, rather than map and fault them in for each op."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
            mallopt(option, megabytes << 20)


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


def start_xla_quietly(threads: int) -> None:
    """2.15 prints three lines at a process's first compilation. This spends them on a trivial one."""
    if IS_TF1:
        return
    chatter = (b"before absl::InitializeLog", b"Compiled cluster using XLA", b"SetPriority unimplemented")
    with _without_lines(*chatter), tf.Graph().as_default(), contextlib.suppress(tf.errors.OpError):
        number = tf.placeholder(tf.float32, [])
        doubled = xla_compile(lambda x: [x + x], [number])
        with tf.Session(config=session_config(threads)) as session:
            session.run(doubled, {number: 1.0})


def cause_of(error: Any) -> str:
    """The line of an OpError that says what went wrong. 2.15 puts a heading and a traceback before it."""
    cause = re.split(r"^(?:Graph execution error:|Node: '.*')$", error.message, flags=re.MULTILINE)[-1]
    return cause.strip().partition("\n")[0]


def keep_old_values(variables: Sequence[Any]) -> Tensor:
    """A number that depends on these variables as they are now. Have a compiled update return it.

    XLA in 1.15 does not vectorise a loop that overwrites its own input. While an old value is still wanted,
    the new one goes to a fresh buffer instead, which makes Adam and target updates about four times quicker.
    """
    large = [v for v in variables if IS_TF1 and v.dtype == tf.float32 and v.shape.num_elements() >= 1024]
    return tf.add_n([0.0, *(tf.reshape(variable, [-1])[0] for variable in large)])


def forget_graph(graph: Any) -> None:
    """Drops Keras's references to a finished graph, which would keep it and its generators alive."""
    backend = __import__(tf.keras.backend.learning_phase.__module__, fromlist=["_"])
    for name in ("_GRAPH_LEARNING_PHASES", "_GRAPH_VARIABLES", "_GRAPH_TF_OPTIMIZERS"):
        getattr(backend, name, {}).pop(graph, None)
