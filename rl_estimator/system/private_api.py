"""All that we use of TensorFlow's private API. Each use is the same on 1.15 and 2.15."""

import contextlib
import functools
import importlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence

from rl_estimator.system.compat import tf

saveable_object: Any = importlib.import_module("tensorflow.python.training.saving.saveable_object")

_config_pb2: Any = importlib.import_module("tensorflow.core.protobuf.config_pb2")
_deprecation: Any = importlib.import_module("tensorflow.python.util.deprecation")
_ops: Any = importlib.import_module("tensorflow.python.framework.ops")
_session_module: Any = importlib.import_module("tensorflow.python.client.session")


def fast_callable(session: Any, feeds: Sequence[Any], fetches: Sequence[Any]) -> Callable[..., List[Any]]:
    """`session.run` without its Python or a change of thread. It takes a list, in the feeds' dtypes.

    Ops among the fetches are run, and give no result.
    """
    options = _config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds],
        fetch=[item.name for item in fetches if not isinstance(item, tf.Operation)],
        target=[item.name for item in fetches if isinstance(item, tf.Operation)],
    )
    options.run_options.inter_op_thread_pool = -1
    made = session._make_callable_from_options(options)
    # The session frees the handle. The callable's own finaliser fails if it runs as Python exits.
    handle, made._handle = made._handle, None
    run = _session_module.tf_session.TF_SessionRunCallable
    return lambda arrays: run(session._session, handle, arrays, None)


def prebuild_steps(session: Any) -> None:
    """Has the Estimator's steps skip the Python of `session.run`, which costs more than a small update.

    A step that fetches what the one before did is run by a callable, whichever hooks ask. Anything else
    runs as before: a first step, whose errors say more that way, and one with feeds or options.
    """
    plain_run = session.run
    last: Any = None
    step: Optional[Callable[[], Any]] = None

    def run(fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        nonlocal last, step
        if not _is_step(fetches) or feed_dict or (options and options.ByteSize()):
            return plain_run(fetches, feed_dict, options, run_metadata)
        if fetches != last:
            last, step = _copied(fetches), None
            return plain_run(fetches, feed_dict, options, run_metadata)
        step = step or _prebuilt(session, last) or (lambda: plain_run(last))
        return step()

    session.run = run


def wrap_steps(session: Any, around: Callable[[Callable[[], Any]], Any]) -> None:
    """`around` gets each of the Estimator's steps as a function to call, and returns what that gives."""
    inner = session.run

    def run(fetches: Any, *more: Any, **named: Any) -> Any:
        call = functools.partial(inner, fetches, *more, **named)
        return around(call) if _is_step(fetches) else call()

    session.run = run


def _is_step(fetches: Any) -> bool:
    return isinstance(fetches, dict) and "caller" in fetches


def _copied(fetches: Any) -> Any:
    if type(fetches) is dict:
        return {key: _copied(value) for key, value in fetches.items()}
    return type(fetches)(map(_copied, fetches)) if type(fetches) in (list, tuple) else fetches


def _prebuilt(session: Any, fetches: Any) -> Optional[Callable[[], Any]]:
    """None unless `fetches` are plain dicts, lists and tuples of tensors, variables and ops."""
    tensors: Dict[str, int] = {}
    ops: List[str] = []

    def picker(item: Any) -> Callable[[List[Any]], Any]:
        if type(item) is dict:
            by_key = {key: picker(value) for key, value in item.items()}
            return lambda results: {key: pick(results) for key, pick in by_key.items()}
        if type(item) in (list, tuple):
            kind, picks = type(item), [picker(value) for value in item]
            return lambda results: kind([pick(results) for pick in picks])
        element = session.graph.as_graph_element(item)
        if isinstance(element, tf.Operation):
            ops.append(element.name)
            return lambda results: None
        place = tensors.setdefault(element.name, len(tensors))
        return lambda results: results[place]

    try:
        pick_all = picker(fetches)
    except TypeError:
        return None
    call = session._make_callable_from_options(_config_pb2.CallableOptions(fetch=list(tensors), target=ops))
    return lambda: pick_all(call())


@contextlib.contextmanager
def without_deprecation_checks() -> Iterator[None]:
    """They inspect a signature for each op that is made, which is a tenth of the time to build a graph."""
    before, _deprecation._PRINT_DEPRECATION_WARNINGS = _deprecation._PRINT_DEPRECATION_WARNINGS, False
    try:
        yield
    finally:
        _deprecation._PRINT_DEPRECATION_WARNINGS = before


def saving_listeners(saver_hook: Any) -> List[Any]:
    """The Estimator hands `train`'s listeners to a CheckpointSaverHook through this list."""
    return saver_hook._listeners


def is_stock_evaluator(listener: Any) -> bool:
    """Whether this is the listener through which `train_and_evaluate` evaluates and exports."""
    return hasattr(getattr(listener, "_evaluator", None), "is_final_export_triggered")


def make_next_export_final(listener: Any) -> None:
    """By itself it waits for TrainSpec's `max_steps`, and skips a checkpoint that it has seen."""
    evaluator = listener._evaluator
    if not evaluator.is_final_export_triggered:
        evaluator._max_training_steps, evaluator._previous_ckpt_path = -1, None
        listener._timer.reset()


def on_close(session: Any, then: Callable[[], None]) -> None:
    plain_close = session.close

    def close() -> None:
        session.close = plain_close
        plain_close()
        then()

    session.close = close


def config_of(session: Any) -> Any:
    return session._config


def graphs_in_use() -> List[Any]:
    """A live list of the graphs whose Estimator calls this thread is inside of."""
    return _ops._default_graph_stack.stack


def forget_graph(graph: Any) -> None:
    """Drops Keras's references to a finished graph, which would keep it and its generators alive."""
    backend = __import__(tf.keras.backend.learning_phase.__module__, fromlist=["_"])
    for name in ("_GRAPH_LEARNING_PHASES", "_GRAPH_VARIABLES", "_GRAPH_TF_OPTIMIZERS"):
        getattr(backend, name, {}).pop(graph, None)
