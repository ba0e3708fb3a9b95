"""Opens a policy from wherever it is stored. TensorFlow is imported only if that needs it."""

from typing import Any, Callable, Optional, Union

from rl_estimator.errors import UserError
from rl_estimator.policies.opening import open_export, version_folder
from rl_estimator.policies.policy import Policy
from rl_estimator.storage.run_folder import PathLike, RunFolder


def load_policy(
    path: PathLike, checkpoint: Union[str, int] = "best", torso_fn: Optional[Callable[..., Any]] = None
) -> Policy:
    """Opens an export's version folder, the newest version in an export folder, or a run folder.

    `checkpoint` and `torso_fn` are for run folders; the latter only if the run was trained with one.
    """
    run = RunFolder(path)
    if run.holds_runs():
        from rl_estimator.runs.experiment import Experiment

        return Experiment(None, run.path, torso_fn=torso_fn).policy(checkpoint)
    folder = version_folder(run.path)
    if checkpoint != "best":
        raise UserError(f"{folder} is an export, which holds one checkpoint. To choose, open the run folder.")
    if torso_fn is not None:
        raise UserError(f"{folder} is an export, which holds its own torso. Leave out torso_fn.")
    return open_export(folder)
