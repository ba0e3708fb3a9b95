"""Opens an export as a Policy. TensorFlow is imported only if that needs it."""

from pathlib import Path
from typing import Any, Sequence

from rl_estimator.errors import UserError
from rl_estimator.policies.description import (
    DESCRIPTION,
    MAX_GRAPH_BYTES,
    ONNX_MODEL,
    SAVED_MODEL,
    read_description,
    require_file,
    versions,
)
from rl_estimator.policies.policy import Policy, Predictor
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.files import DamagedError
from rl_estimator.system.importing import import_extra

_ERRORS_ONLY = 3


def version_folder(path: Path) -> Path:
    """The one that `path` is, or is the model of, or else the newest in it."""
    folder = path.parent if path.name == ONNX_MODEL else path
    if any((folder / name).exists() for name in (DESCRIPTION, SAVED_MODEL)):
        return folder
    if not versions(folder):
        raise UserError(f"{folder} holds neither an export nor a run. Check the path.")
    return folder / str(versions(folder)[-1])


def open_export(folder: Path) -> Policy:
    """Opens a version folder. Unlike a run folder, it never leads to the import of a user's module."""
    if (folder / SAVED_MODEL).exists() and not (folder / DESCRIPTION).exists():
        return _sessions(folder).open_stock_export(folder)
    description = read_description(folder)
    if description["format"] == "c":
        raise UserError(
            f"{folder} holds C source, for you to build into a program of your own. To load or serve the "
            "policy, export it as saved_model or onnx."
        )
    if description["format"] == "onnx":
        return Policy(open_onnx(folder), description)
    return Policy(_sessions(folder).open_saved_model(folder), description)


def _sessions(folder: Path) -> Any:
    try:
        from rl_estimator.policies import predictors
    except ImportError as error:
        raise UserError(
            f"{folder} is a SavedModel, and TensorFlow did not import ({error}). "
            "Install it, or export with --format=onnx."
        ) from None
    return predictors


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
