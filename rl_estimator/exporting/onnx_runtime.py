"""A predictor over model.onnx. No TensorFlow."""

from pathlib import Path
from typing import Sequence

from rl_estimator.acting.words import Predictor
from rl_estimator.arrays import Arrays
from rl_estimator.exporting.description import MAX_GRAPH_BYTES, ONNX_MODEL, require_file
from rl_estimator.importing import import_extra
from rl_estimator.storage.files import DamagedError

_ERRORS_ONLY = 3


def open_onnx(folder: Path) -> Predictor:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _ERRORS_ONLY
    path = folder / ONNX_MODEL
    require_file(path, MAX_GRAPH_BYTES)
    try:
        session = runtime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise DamagedError(f"{path} cannot be loaded ({error!s:.300}). Export it again.") from None
    used = [value.name for value in session.get_inputs()]

    def predict(inputs: Arrays, names: Sequence[str]) -> Arrays:
        return dict(zip(names, session.run(list(names), {name: inputs[name] for name in used})))

    return predict
