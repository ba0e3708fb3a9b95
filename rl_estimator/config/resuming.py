"""What a command means for a run that has begun."""

import logging
from typing import Any, Dict, Optional

from rl_estimator.config.loading import build, chosen_settings, load_config
from rl_estimator.config.presets import earlier_preset
from rl_estimator.config.schema import Config, Preset, is_fixed
from rl_estimator.errors import UserError

logger = logging.getLogger(__name__)


def resume_with(stored: Config, requested: Config) -> Config:
    """The stored settings, with the new choices laid over them."""
    before = stored.flat()
    changes = chosen_settings(requested)
    for key in ("agent.algo", "agent.schedule_steps", "exploration.decay_steps", "eval.min_steps"):
        if changes.get(key, "") is None:
            del changes[key]
    refused = [
        f"\n  {key}: {before[key]!r} in the run, {value!r} now"
        for key, value in changes.items()
        if is_fixed(key) and value != before[key]
    ]
    if refused:
        raise UserError(
            f"This run cannot go on with these changes:{''.join(refused)}\n"
            "Leave them out to resume, or give a new --model_dir."
        )
    return build({**before, **changes})


def preset_record(requested: Optional[Config]) -> Optional[Dict[str, Any]]:
    """What a new run stores of the preset that it starts from."""
    preset = requested and requested._preset
    return {"name": preset.name, "settings": preset.settings} if preset else None


def with_preset_as_it_was(
    requested: Config, record: Optional[Dict[str, Any]], defaults_version: int
) -> Config:
    """A preset means to a run what it meant when the run began, however it has been retuned since."""
    preset = requested._preset
    if preset is None:
        return requested
    earlier = earlier_preset(preset.name, defaults_version)
    if record and record["name"] == preset.name:
        then = record["settings"]
    elif earlier:  # A run of release 0.1.0 has no record.
        then = chosen_settings(load_config(earlier))
    else:
        return requested
    if then != preset.settings:
        logger.info("The preset %s has changed since this run began. The run keeps its values.", preset.name)
    return load_config(then, _own_choices(requested, preset))


def _own_choices(config: Config, preset: Preset) -> Dict[str, Any]:
    return {
        key: value
        for key, value in chosen_settings(config).items()
        if key in preset.overridden or (key, value) not in preset.settings.items()
    }
