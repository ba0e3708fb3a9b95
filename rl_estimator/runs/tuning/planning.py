"""Lays a command over what a study's folder already holds, and refuses here what every trial would."""

import json
import logging
import numbers
from typing import Any, Dict, Optional

from rl_estimator.config.default_spaces import default_space
from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.resolving import MAX_EVAL_EPISODES
from rl_estimator.config.resuming import preset_record, with_preset_as_it_was
from rl_estimator.config.schema import Config
from rl_estimator.config.search_space import SpaceSource, as_plain, load_space
from rl_estimator.errors import UserError
from rl_estimator.plans.planning import plan_new
from rl_estimator.storage.study_folder import MOST_RERUNS, MOST_TRIALS, Study

_WHERE_IT_RUNS = ("distributed.parallel_seeds", "distributed.address")
_NAMING_CODE = ("env.id", "env.wrappers", "agent.algo", "network.torso", "train.callbacks")
_LIMITS = {
    "trials": (2, MOST_TRIALS),
    "finalists": (1, MOST_TRIALS),
    "reruns": (2, MOST_RERUNS),
    "episodes": (1, MAX_EVAL_EPISODES),
    "parallel": (1, MOST_TRIALS),
}

logger = logging.getLogger(__name__)


def checked_count(name: str, value: Any) -> Optional[int]:
    low, high = _LIMITS[name]
    if value is not None and not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise UserError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
    return None if value is None else int(value)


def plan(
    stored: Optional[Study], requested: Config, space: Optional[SpaceSource], options: Dict[str, Any]
) -> Study:
    """`options` are fields of the Study. Those that are None stay as they were."""
    options = {name: value for name, value in options.items() if value is not None}
    if stored is None or (has_nothing_to_lose(stored) and requested.env.id):
        return _afresh(requested, space, options)
    study = _resumed(stored, requested, space, options)
    if has_nothing_to_lose(study):
        study.trials = []
    study.total = max(study.total, len(study.trials))
    study.reruns = [rerun for rerun in study.reruns if rerun.state != "failed"]  # They get another try.
    return study


def has_nothing_to_lose(study: Study) -> bool:
    """Such a study starts anew, so that a corrected command or a mended environment can use its folder."""
    return all(trial.state == "failed" for trial in study.trials)


def _resolved(config: Config) -> Config:
    if not config.env.id:
        raise UserError("Trials are scored in an environment, and none is named. Give --env or --config.")
    for key in _NAMING_CODE:
        if "__main__:" in json.dumps(config.flat()[key]):
            raise UserError(f"{key} names __main__, which a trial's process cannot import. Use a module.")
    return plan_new(config).config


def _afresh(requested: Config, source: Optional[SpaceSource], options: Dict[str, Any]) -> Study:
    config = _resolved(requested)
    space = default_space(config) if source is None else load_space(source, config)
    # All other defaults follow from these, for each trial and later for best.yaml, in the same way.
    budget = "data.updates" if config.learns_from_logs else "train.env_steps"
    pinned = {key: config.flat()[key] for key in ("defaults_version", "agent.algo", budget)}
    settings = {**chosen_settings(requested), **pinned}
    study = Study(settings=settings, preset=preset_record(requested), space=as_plain(space), **options)
    if study.prune and not 0 < config.eval.every_steps < config.train.env_steps:
        logger.info("No trial is evaluated before its end, so none is pruned. See eval.every_steps.")
    return study


def _resumed(
    stored: Study, requested: Config, source: Optional[SpaceSource], options: Dict[str, Any]
) -> Study:
    config = _resolved(load_config(stored.settings))
    before = {**config.flat(), **stored.settings, "episodes": stored.episodes}
    chosen = chosen_settings(with_preset_as_it_was(requested, stored.preset, config.defaults_version))
    moved = {key: chosen.pop(key) for key in _WHERE_IT_RUNS if key in chosen}
    if chosen.get("agent.algo", "") is None:
        del chosen["agent.algo"]
    now = {**chosen, "episodes": options.get("episodes", stored.episodes)}
    if source is not None:
        before["space"], now["space"] = stored.space, as_plain(load_space(source, config))
    refused = [
        f"\n  {key}: {before[key]!r} in the study, {value!r} now"
        for key, value in now.items()
        if value != before[key]
    ]
    if refused:
        raise UserError(
            f"New trials could not be compared with this study's after these changes:{''.join(refused)}\n"
            "Leave them out to resume, or give a new --model_dir."
        )
    return stored.model_copy(update={**options, "settings": {**stored.settings, **moved}})
