"""Opens an export as a Policy. TensorFlow is imported only if that needs it."""

from pathlib import Path
from typing import Any

from rl_estimator.acting.policy import Policy
from rl_estimator.errors import UserError
from rl_estimator.exporting.description import (
    DESCRIPTION,
    ONNX_MODEL,
    SAVED_MODEL,
    read_description,
    versions,
)
from rl_estimator.exporting.onnx_runtime import open_onnx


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
    if description["format"] == "onnx":
        return Policy(open_onnx(folder), description)
    return Policy(_sessions(folder).open_saved_model(folder), description)


def _sessions(folder: Path) -> Any:
    try:
        from rl_estimator.exporting import sessions
    except ImportError as error:
        raise UserError(
            f"{folder} is a SavedModel, and TensorFlow did not import ({error}). "
            "Install it, or export with --format=onnx."
        ) from None
    return sessions
