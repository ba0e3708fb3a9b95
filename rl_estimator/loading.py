"""Opens a policy from wherever it is stored. TensorFlow is imported only if that needs it."""

from typing import Any, Callable, Optional, Union

from rl_estimator.acting.policy import Policy
from rl_estimator.errors import UserError
from rl_estimator.exporting.description import DESCRIPTION, ONNX_MODEL, read_description, versions
from rl_estimator.storage.run_folder import PathLike, RunFolder, checked_path


def load_policy(
    path: PathLike, checkpoint: Union[str, int] = "best", torso_fn: Optional[Callable[..., Any]] = None
) -> Policy:
    """Opens an export's version folder, the newest version in an export folder, or a run folder.

    `checkpoint` and `torso_fn` are for run folders; the latter only if the run was trained with one.
    """
    folder = checked_path(path)
    if folder.name == ONNX_MODEL:
        folder = folder.parent
    if RunFolder(folder).exists():
        from rl_estimator.experiment import Experiment

        return Experiment(None, folder, torso_fn=torso_fn).policy(checkpoint)
    if not (folder / DESCRIPTION).exists():
        if not versions(folder):
            raise UserError(f"{folder} holds neither an export nor a run. Check the path.")
        folder /= str(versions(folder)[-1])
    description = read_description(folder)
    if description["format"] == "onnx":
        from rl_estimator.exporting.onnx_runtime import open_onnx

        return Policy(open_onnx(folder), description)
    from rl_estimator.exporting.sessions import open_saved_model

    return Policy(open_saved_model(folder), description)
