"""Which versions of an export folder are being served."""

import logging
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.policies.description import DESCRIPTION, versions
from rl_estimator.policies.opening import open_export
from rl_estimator.policies.policy import Policy
from rl_estimator.specs import EnvSpec

logger = logging.getLogger(__name__)


class Version(NamedTuple):
    number: int
    policy: Optional[Policy]  # None if it did not load, or was let go.
    error: str = ""
    files: Any = None  # The folder as it was at the last attempt.


class Versions:
    """Holds the `count` highest versions that load. One thread calls `refresh`; any may read `known`."""

    def __init__(self, export_dir: Path, count: int) -> None:
        self._folder = export_dir
        self._count = count
        self.known: List[Version] = []  # Highest first. Replaced whole, so a request sees one state.
        self.reading: Optional[Path] = None  # The folder that `refresh` is busy with.
        if (export_dir / DESCRIPTION).exists():
            raise UserError(f"{export_dir} is one version. Give the folder above it as --export_dir.")
        try:
            self.refresh()
        except OSError as error:
            raise UserError(f"Cannot read {export_dir}: {error.strerror}.") from None
        if not self.known:
            raise UserError(
                f"{export_dir} holds no numbered version that loads. Check the path, or export there first."
            )

    def refresh(self) -> None:
        self.reading = self._folder
        try:
            self._refresh()
        finally:
            self.reading = None

    def _refresh(self) -> None:
        before = {version.number: version for version in self.known}
        after: Dict[int, Version] = {}
        serving = 0
        for spelled in reversed(versions(self._folder)):
            number = int(spelled)
            if serving < self._count:
                after[number] = self._updated(number, self._folder / str(spelled), before.get(number))
                serving += after[number].policy is not None
            elif number in before:
                after[number] = Version(number, None, before[number].error)
        if not serving:  # An emptied or unmounted folder is no reason to stop answering.
            kept = {number: version for number, version in before.items() if version.policy}
            if not kept:
                return
            after.update(kept)
        self.known = [after[number] for number in sorted(after, reverse=True)]

    def _updated(self, number: int, folder: Path, before: Optional[Version]) -> Version:
        """A folder is tried again whenever its files change, so a slow copy is taken up once it is whole."""
        self.reading = folder
        files = _listing(folder)
        if before and before.files == files:
            return before
        try:
            policy = open_export(folder)
            _try_out(policy)
        except Exception as error:  # Whatever is wrong with it, the others go on serving.
            cause = str(error) if isinstance(error, UserError) else f"{error!r:.300}"
            logger.warning("Version %d did not load: %s", number, cause)
            if before and before.policy:
                return before._replace(files=files)
            return Version(number, None, cause, files)
        if before and before.policy and before.policy.description != policy.description:
            logger.warning(
                "Version %d was replaced by another policy. Clients that hold this version get the new one "
                "in mid-episode. Give a new policy a new number, as export does.",
                number,
            )
        logger.info("Loaded version %d (%s).", number, policy.description["format"])
        return Version(number, policy, "", files)


def _listing(folder: Path) -> List[Tuple[Path, int, int]]:
    try:
        return sorted((path, path.stat().st_size, path.stat().st_ctime_ns) for path in folder.rglob("*"))
    except OSError:  # It is being changed.
        return []


def _try_out(policy: Policy) -> None:
    """One call shows that the model fits its description, and spares the first client the warm-up."""
    inputs = {"state": policy.initial_state(1)} if policy.state_size else {}
    for field in EnvSpec.from_json(policy.description["spaces"]).inputs:
        value = np.reshape(field.start, field.shape) if field.start else field.kind == "mask"
        inputs[field.name] = np.full((1, *field.shape), value, field.dtype)
    inputs.update({name: np.array(labels[:1]) for name, labels in policy.labels.items()})
    for name, array in policy.predict_inputs(inputs).items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UserError(f"Its {name} is not finite.")
