"""What a run on logs takes from them, and how it finds the same steps again."""

import logging
import os
from typing import Any, Dict, Optional

from rl_estimator.config.algorithms import ALGORITHMS, FOR_LOGS, usual_algorithm
from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.log_defaults import far_sight
from rl_estimator.config.schema import Config
from rl_estimator.config.warmup import choices
from rl_estimator.data.log import Log
from rl_estimator.data.log_files import read_again
from rl_estimator.errors import UserError
from rl_estimator.replay.findings import findings
from rl_estimator.replay.store import Store
from rl_estimator.specs import EnvSpec

_ROWS_EXAMINED = 20_000
_NEED_EVALUATIONS = ("train.stop_at_return", "train.patience_evaluations", "checkpoint.export_best_to")

logger = logging.getLogger(__name__)


class LogSource:
    """`is_bounded` says that the spaces came from an environment."""

    def __init__(self, digest: str, is_bounded: bool, log: Optional[Log] = None) -> None:
        self.is_bounded = is_bounded
        self.unused = log  # As planning has read it, until replay takes it.
        self.digest = digest
        self.file_rows = 0  # Known once the log is taken.

    def to_json(self) -> Dict[str, Any]:
        return {"digest": self.digest, "is_bounded": self.is_bounded}

    def take(self, config: Config, spec: EnvSpec, time_limit: Optional[int]) -> Log:
        log, self.unused = self.unused, None
        if log is None:
            log = read_again(config, spec, self.is_bounded, time_limit, self.digest)
        self.file_rows = log.file_rows
        return log


def for_logs(requested: Config, has_environment: bool) -> Config:
    """The user's choices for a run on logs, new or resumed, as that run will take them."""
    chosen = chosen_settings(requested)
    changes: Dict[str, Any] = {}
    if requested.data.files:  # So that the run resumes from any folder.
        changes["data.files"] = [_absolute(path) for path in requested.data.files]
    preset = requested._preset
    is_presets = preset and preset.settings.get("train.env_steps") == requested.train.env_steps
    if "train.env_steps" in chosen and "data.updates" not in chosen and not is_presets:
        raise UserError(
            "A run on logs takes no steps in an environment, so leave out --env_steps. For its length, give "
            f"--set=data.updates={requested.train.env_steps}."
        )
    if not has_environment:
        for key in (key for key in _NEED_EVALUATIONS if chosen.get(key) is not None):
            raise UserError(
                f"{key} goes by evaluations, which need an environment. Give --env, or leave it out."
            )
        changes["eval.every_steps"] = 0
    return load_config(requested, changes)


def with_horizon_for(log: Log, requested: Config, time_limit: Optional[int]) -> Config:
    """The log stands in for warm-up."""
    chosen = chosen_settings(requested)
    if "agent.discount" in chosen or requested.train.warm_start_from:
        return requested
    rows = log.spread_sample(_ROWS_EXAMINED).store_rows()
    store = Store(log.spec, len(rows["age"]), 1)
    store.write(0, rows)
    longest = None if log.terminated.all() else int(log.lengths()[~log.terminated].max())
    found = findings(store, time_limit or longest)
    settings = {key: value for key, value in choices(requested, found).items() if key == "agent.discount"}
    algo = requested.agent.algo or usual_algorithm(log.spec.actions, True)
    settings.update(far_sight(algo, log.lengths().mean(), found.ends_early))
    return load_config(requested, {key: value for key, value in settings.items() if key not in chosen})


def warn_if_unguarded(config: Config) -> None:
    if config.agent.algo in ALGORITHMS and config.agent.algo not in FOR_LOGS:
        logger.warning(
            "%s is made for an environment. On logs it can come to trust actions that they never show, and "
            "then lose heavily. Leave out --algo for one that is made for logs.",
            config.agent.algo,
        )


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))
