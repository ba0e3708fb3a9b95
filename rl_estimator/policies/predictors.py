"""Predictors that run in TensorFlow: over a checkpoint, and over a SavedModel."""

import json
import threading
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Tuple

import rl_estimator
from rl_estimator.model import named_tensors
from rl_estimator.model.named_tensors import POLICY_FACTS
from rl_estimator.model.sessions import session_config
from rl_estimator.policies.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    MAX_GRAPH_BYTES,
    SAVED_MODEL,
    require_file,
)
from rl_estimator.policies.policy import Policy
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.files import DamagedError
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.private_api import fast_callable
from rl_estimator.system.process_setup import without_noise

_WIDER = {"float16": tf.float32, "uint16": tf.int32}
_WIDENED = "widened_"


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
                fetches = [_as_computed(self.outputs[name]) for name in key]
                self._callables[key] = fast_callable(self.session, list(self.inputs.values()), fetches)
        return dict(zip(key, self._callables[key]([inputs[name] for name in self.inputs])))


def describe(
    format: str,
    predictor: SessionPredictor,
    facts: Dict[str, Any],
    env_steps: Optional[int] = None,
    evaluation: Optional[Dict[str, Any]] = None,
) -> Dict[str, Any]:
    """The content of policy.json. `facts` are the run's `spaces` and `config`."""

    def signature(tensors: Tensors) -> Dict[str, Any]:
        return {
            name: {
                "dtype": tensor.dtype.name,
                "shape": [-1, *(size or -1 for size in tensor.shape.as_list()[1:])],
                "tensor": name if format == "onnx" else tensor.name,
            }
            for name, tensor in sorted(tensors.items())
        }

    state = predictor.inputs.get("state")
    return {
        "format_version": FORMAT_VERSION,
        "format": format,
        "written_by": {"rl_estimator": rl_estimator.__version__, "tensorflow": tf.__version__},
        "env_steps": env_steps,
        "evaluation": evaluation,
        "state_size": 0 if state is None else int(state.shape[1]),
        "inputs": signature(predictor.inputs),
        "outputs": signature(predictor.outputs),
        "spaces": facts["spaces"],
        "wrappers": facts["config"]["env"]["wrappers"],
        "config": facts["config"],
    }


def open_stock_export(folder: Path) -> Policy:
    """What an Estimator or its exporters wrote from our `model_fn`. Its graph stands in for policy.json."""
    session = open_saved_model(folder).session
    facts = session.graph.get_collection(POLICY_FACTS)
    if not facts:
        raise DamagedError(f"{folder} has no {DESCRIPTION}. Export the policy again, with rl_estimator.")
    # Not the signature's tensors: its input may be a serialised tf.Example.
    tensors = named_tensors.lookup(session.graph, "policy")
    predictor = SessionPredictor(session, tensors["inputs"], tensors["outputs"])
    return Policy(predictor, describe("saved_model", predictor, json.loads(facts[0])))


@without_noise()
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


def widened(tensor: Tensor) -> Tensor:
    """The same values, in a type that TensorFlow Serving's REST API can write."""
    wider = _WIDER.get(tensor.dtype.name)
    return tensor if wider is None else tf.cast(tensor, wider, _WIDENED + tensor.op.name)


def _as_computed(tensor: Tensor) -> Tensor:
    """In Python an action keeps its space's type: gym's `contains` refuses a wider one."""
    is_widened = tensor.op.type == "Cast" and tensor.op.name.startswith(_WIDENED)
    return tensor.op.inputs[0] if is_widened else tensor
