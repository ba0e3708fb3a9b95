"""Predictors that run in TensorFlow: over a checkpoint, and over a SavedModel."""

import threading
from pathlib import Path
from typing import Any, Dict, Sequence, Tuple

from rl_estimator.compat import Tensors, fast_callable, session_config, tf
from rl_estimator.exporting.description import MAX_GRAPH_BYTES, SAVED_MODEL, require_file
from rl_estimator.exporting.widening import as_computed
from rl_estimator.specs import Arrays
from rl_estimator.storage.files import DamagedError


class SessionPredictor:
    """Safe to call from several threads."""

    def __init__(self, session: Any, inputs: Tensors, outputs: Tensors) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self._callables: Dict[Tuple[str, ...], Any] = {}
        self._lock = threading.Lock()
        self.session = session  # After the callables, so that it outlives them when this object is freed.

    def __call__(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        key = tuple(dict.fromkeys(names))
        with self._lock:
            if key not in self._callables:
                fetches = [as_computed(self.outputs[name]) for name in key]
                self._callables[key] = fast_callable(self.session, list(self.inputs.values()), fetches)
        return dict(zip(key, self._callables[key]([inputs[name] for name in self.inputs])))


def open_saved_model(folder: Path, threads: int = 1) -> SessionPredictor:
    require_file(folder / SAVED_MODEL, MAX_GRAPH_BYTES)
    session = tf.Session(graph=tf.Graph(), config=session_config(threads))
    try:
        with session.graph.as_default():
            signature = tf.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
    except (OSError, ValueError, KeyError, RuntimeError, tf.errors.OpError) as error:
        cause = str(getattr(error, "message", error)).strip().partition("\n")[0]
        raise DamagedError(
            f"The SavedModel in {folder} cannot be loaded ({cause}). Export it again."
        ) from None
    inputs, outputs = (
        {name: session.graph.get_tensor_by_name(info.name) for name, info in infos.items()}
        for infos in (signature.inputs, signature.outputs)
    )
    return SessionPredictor(session, inputs, outputs)
