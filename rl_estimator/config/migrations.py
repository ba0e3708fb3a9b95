"""Settings as earlier releases wrote them, in today's keys. docs/reference/run-folder.md has the formats."""

from pathlib import Path
from typing import Any, Dict, Mapping, Optional, Tuple

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.record import Settings
from rl_estimator.config.schema import BASE
from rl_estimator.errors import UserError

_VERSION = "defaults_version"  # 0.2.0 wrote 2 for its own defaults and 1 for those of 0.1.0.
_PLAIN_NETWORK = {"network.items": [], "network.history": 0}

FIRST_DEFAULTS_ARE_GONE = (
    "The defaults of release 0.1.0 (defaults_version=1, and the presets in configs/version_1) are only for "
    "runs that began with them. Leave that out, or give such a run's config.yaml as --config."
)


def without_version(values: Mapping[str, Any]) -> Tuple[Dict[str, Any], bool]:
    """The settings of a file or a command, and whether they ask for the first defaults."""
    rest = dict(values)
    version = str(rest.pop(_VERSION, 2))
    if version not in ("1", "2"):
        raise UserError(f"{_VERSION} is no longer a setting. Leave it out.")
    return rest, version == "1"


def implied_by_file(values: Mapping[str, Any]) -> Settings:
    """A config.yaml or best.yaml that release 0.2.0 wrote goes on meaning the run that it meant."""
    return _before_it_was_a_setting(values) if _VERSION in values else {}


def _before_it_was_a_setting(saved: Mapping[str, Any]) -> Settings:
    algorithm = ALGORITHMS.get(saved.get("agent.algo") or "")
    sought_novelty = algorithm is not None and "agent.novelty_bonus" in algorithm.settings
    off = {key: BASE[key] for key in ("agent.one_step_from", "exploration.narrowing", "replay.recency")}
    return {**_PLAIN_NETWORK, **off, **({"agent.novelty_bonus": True} if sought_novelty else {})}


def completed(saved: Settings) -> Settings:
    """A run's saved settings, with the values that it had for keys which did not exist then."""
    algorithm = ALGORITHMS.get(saved.get("agent.algo", ""))
    sampling = {"replay.sampling": algorithm.sampling} if algorithm else {}
    earlier = {**_before_it_was_a_setting(saved), "train.native": "false"}
    return {**BASE, **earlier, **sampling, **with_reading_of_logs(saved)}


def with_reading_of_logs(saved: Settings) -> Settings:
    """Release 0.2.0 cut each episode's last row, and guessed where a log was unclear."""
    return {"data.last_row": "cut", "data.guess": True, **saved} if saved.get("data.files") else saved


def had_first_defaults(saved: Mapping[str, Any]) -> bool:
    """For all the settings that a run of format 1 or 2 saved."""
    return saved.get(_VERSION, 1) == 1


def preset_of_first_release(path: Path) -> Optional[str]:
    """A command that started a stored run may name a file that was in configs/version_1."""
    return path.stem if path.parent.name == "version_1" and not path.exists() else None
