"""An export's version folders and its policy.json. No TensorFlow."""

import json
import os
from pathlib import Path
from typing import Any, Dict, List

from rl_estimator.specs import EnvSpec
from rl_estimator.storage.files import DamagedError, require_version

FORMAT_VERSION = 1
DESCRIPTION = "policy.json"
ONNX_MODEL = "model.onnx"


def versions(export_dir: Path) -> List[int]:
    """Lowest first."""
    names = os.listdir(export_dir) if export_dir.is_dir() else []
    return sorted(int(name) for name in names if name.isascii() and name.isdigit() and name == str(int(name)))


def read_description(version_folder: Path) -> Dict[str, Any]:
    path = version_folder / DESCRIPTION
    try:
        description = json.loads(path.read_bytes())
        version = description["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} cannot be read ({error}). Export the policy again.") from None
    require_version(version, FORMAT_VERSION, f"The export in {version_folder}")
    try:
        EnvSpec.from_json(description["spaces"])
        for key, kind in (("format", str), ("state_size", int), ("inputs", dict), ("outputs", dict)):
            if not isinstance(description[key], kind):
                raise TypeError(f"{key} has the wrong type")
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged ({error!r}). Export the policy again.") from None
    return description
