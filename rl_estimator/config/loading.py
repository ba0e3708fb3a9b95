"""From presets, files and overrides to a validated Config."""

import json
import os
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Tuple, Union

import pydantic

from rl_estimator.config import reading
from rl_estimator.config.defaults import defaults_for
from rl_estimator.config.other_names import our_name_for
from rl_estimator.config.presets import earlier_preset, find_config, preset_name
from rl_estimator.config.schema import KEYS, SECTIONS, Config, Preset
from rl_estimator.config.situation import Settings, Situation
from rl_estimator.errors import UserError, suggest
from rl_estimator.specs import EnvSpec

_OPEN_KEYS = (
    "env.kwargs",
    "env.reset_options",
    "env.info_metrics",
    "eval.env_kwargs",
    "network.torso_kwargs",
    "agent.head_kwargs",
)

Source = Union[None, str, Path, Config, Mapping[str, Any]]


def load_config(source: Source = None, overrides: Optional[Mapping[str, Any]] = None) -> Config:
    """Reads a preset's name, a YAML file, a mapping or a Config, and lays `overrides` over it.

    Keys may be dotted (`"train.env_steps"`) or nested.
    """
    chosen: Settings = {}
    places: Dict[str, str] = {}
    preset = None
    if isinstance(source, Config):
        chosen, preset = chosen_settings(source), source._preset
    elif isinstance(source, Mapping):
        _merge(chosen, source, "", places)
    elif source is not None:
        path = find_config(source)
        name = preset_name(path)
        if name is not None:
            path = earlier_preset(name, (overrides or {}).get("defaults_version")) or path
        chosen, places = _read(path)
        preset = None if name is None else Preset(name, chosen_settings(build(chosen, places=places)), [])
    changes: Settings = {key: chosen[key] for key in _OPEN_KEYS if key in chosen}
    _merge(changes, overrides or {}, "", {})
    places = {key: place for key, place in places.items() if key not in changes}
    config = build({**chosen, **changes}, places=places)
    _require_storable(config)
    given = {**chosen, **changes} if isinstance(source, Mapping) else changes
    was_named = isinstance(source, Config) and source._names_export_folder
    config._names_export_folder = was_named or given.get("checkpoint.export_best_to") is not None
    if preset is not None:
        overridden = {*preset.overridden, *changes}.difference(_OPEN_KEYS)
        config._preset = preset._replace(overridden=sorted(overridden))
    return config


def load_stored(source: Union[Path, Mapping[str, Any]]) -> Config:
    """Reads settings that a run wrote. Release 0.1.0 wrote no `defaults_version`."""
    chosen, places = _read(source) if isinstance(source, Path) else (chosen_settings(load_config(source)), {})
    return build({"defaults_version": 1, **chosen}, places=places)


def _read(path: Path) -> Tuple[Settings, Dict[str, str]]:
    """A file's settings, and where each stands."""
    values, lines = reading.read_file(path)
    if not isinstance(values, (dict, type(None))):
        raise UserError(f"{path} must hold sections and keys, such as 'train: {{env_steps: 50000}}'.")
    places = {key: f"{path}, line {line}: " for key, line in lines.items()}
    _refuse_two_spellings(values or {}, lines, path)
    chosen: Settings = {}
    _merge(chosen, values or {}, "", places)
    return chosen, places


def chosen_settings(config: Config) -> Settings:
    """The choices that give this Config again, also after `model_copy` or after `resolve`."""
    chosen = _set_fields(config) if config._chosen is None else config._chosen
    # A Config that was constructed directly holds the schema's defaults, and none that its choices imply.
    expected = (Config() if config._chosen is None else build(chosen)).flat()
    values = config.flat()
    found = {key: value for key, value in values.items() if key in chosen or value != expected[key]}
    if config._chosen is None or found.keys() == chosen.keys():
        return found
    # A value that now counts as a choice may imply other defaults than this Config has.
    implied = build(found).flat()
    return {key: value for key, value in values.items() if key in found or value != implied[key]}


def _set_fields(config: Config) -> Settings:
    """What was passed to a Config that was constructed directly."""
    chosen: Settings = {}
    _merge(chosen, config.model_dump(exclude_unset=True), "", {})
    return chosen


def parse_assignments(assignments: List[str]) -> Settings:
    """Turns `section.key=VALUE` texts into overrides."""
    overrides: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set={assignment} has no value. Write --set=section.key=VALUE.")
        joined = next((known for known in KEYS if f",{known}=" in text.replace(" ", "")), None)
        if joined:
            raise UserError(f"--set={key.strip()} also holds {joined}. Give each setting its own --set.")
        overrides.pop(key.strip(), None)  # The last mention also comes last.
        overrides[key.strip()] = reading.parse(text, f"--set={key}")[0]
    return overrides


def build(
    chosen: Settings, spec: Optional[EnvSpec] = None, places: Optional[Dict[str, str]] = None
) -> Config:
    """The Config with these choices over the defaults that they imply."""
    implied = defaults_for(Situation(_validate(chosen, places or {}), chosen, spec))
    config = _validate({**implied, **chosen}, {})
    values = config.flat()
    config._chosen = {key: values[key] for key in chosen}
    return config


def _refuse_two_spellings(values: Dict[str, Any], lines: reading.Lines, path: Path) -> None:
    for key in values:
        section, _, name = key.partition(".")
        if isinstance(values.get(section), dict) and name in values[section]:
            raise UserError(
                f"{path}, line {lines.get(key, 1)}: {key} is set twice, dotted and nested. Keep one."
            )


def _require_storable(config: Config) -> None:
    """A run whose config.yaml cannot be read could never be resumed or exported."""
    values = config.flat()
    if any(values[key] for key in (*_OPEN_KEYS, "env.wrappers", "replay.prefill")):
        try:
            reading.require_readable(config.model_dump(), "The run's config.yaml")
        except UserError as error:
            raise UserError(f"{error} Keep large data in a file, and pass its path.") from None


def _merge(chosen: Settings, values: Mapping[str, Any], prefix: str, places: Dict[str, str]) -> None:
    for name, value in values.items():
        key = f"{prefix}{name}"
        parent, _, argument = key.rpartition(".")
        place = places.get(key, "")
        if key in SECTIONS:
            if not isinstance(value, (Mapping, type(None))):
                example = next(iter(SECTIONS[key].model_fields))
                raise UserError(f"{place}{key} is a section. Set its keys, such as {key}.{example}.")
            _merge(chosen, value or {}, f"{key}.", places)
        elif key in KEYS:
            if key in _OPEN_KEYS and not isinstance(value, (Mapping, type(None))):
                raise UserError(f"{place}{key} is {value!r:.80}. Write a mapping, such as {{name: value}}.")
            chosen[key] = _plain(value, place + key) if key in _OPEN_KEYS + ("env.wrappers",) else value
        elif parent in _OPEN_KEYS:
            chosen[parent] = {**(chosen.get(parent) or {}), argument: _plain(value, place + key)}
        else:
            raise UserError(f"{place}{key} is not a setting.{_hint(key)}")


def _hint(key: str) -> str:
    name = key.rpartition(".")[2]
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == name]
    if elsewhere and not our_name_for(name):
        return f" Did you mean {' or '.join(elsewhere)}?"
    return our_name_for(name) or suggest(key, KEYS + [*SECTIONS]) or " See docs/reference/config.md."


def _plain(value: Any, key: str) -> Any:
    """The value as it will read back from config.yaml, so that a resumed run gets the same."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_as_data))
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise UserError(
            f"{key} must be plain data (text, finite numbers, lists, mappings), since it is saved with "
            "the run. Pass other objects through env_fn= or torso_fn=."
        ) from None


def _as_data(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def _validate(settings: Settings, places: Dict[str, str]) -> Config:
    nested: Dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2])
        cause = problem["msg"].replace("Value error, ", "").replace("Input should", "it should")
        if problem["type"] == "string_type" and settings.get(key) is not None:
            cause = "it should be text. Put it in quotes"
        stop = "" if cause.endswith((".", "?")) else "."
        raise UserError(f"{places.get(key, '')}{key} is {settings.get(key)!r:.80}: {cause}{stop}") from None
