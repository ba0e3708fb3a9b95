"""Opens a policy from wherever it is stored. TensorFlow is imported only if that needs it."""

from pathlib import Path
from typing import Any, Callable, Optional, Union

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
from rl_estimator.storage.run_folder import SEEDS_MARKER, PathLike, RunFolder, checked_path


def load_policy(
    path: PathLike, checkpoint: Union[str, int] = "best", torso_fn: Optional[Callable[..., Any]] = None
) -> Policy:
    """Opens an export's version folder, the newest version in an export folder, or a run folder.

    `checkpoint` and `torso_fn` are for run folders; the latter only if the run was trained with one.
    """
    folder = checked_path(path)
    if folder.name == ONNX_MODEL:
        folder = folder.parent
    if RunFolder(folder).exists() or (folder / SEEDS_MARKER).exists():
        from rl_estimator.runs.experiment import Experiment

        return Experiment(None, folder, torso_fn=torso_fn).policy(checkpoint)
    if not any((folder / name).exists() for name in (DESCRIPTION, SAVED_MODEL)):
        if not versions(folder):
            raise UserError(f"{folder} holds neither an export nor a run. Check the path.")
        folder /= str(versions(folder)[-1])
    if checkpoint != "best":
        raise UserError(f"{folder} is an export, which holds one checkpoint. To choose, open the run folder.")
    return open_export(folder)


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
