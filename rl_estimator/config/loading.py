"""From presets, files and overrides to a validated Config."""

import copy
import json
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Union

import pydantic

from rl_estimator.config import reading
from rl_estimator.config.defaults import Settings, defaults_for
from rl_estimator.config.schema import KEYS, SECTIONS, Config
from rl_estimator.errors import UserError, suggest

_PACKAGE = Path(__file__).resolve().parent.parent
_OPEN_KEYS = ("env.kwargs", "network.torso_kwargs")

Source = Union[None, str, Path, Config, Mapping[str, Any]]


def presets() -> Dict[str, Path]:
    installed = _PACKAGE / "presets"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: Source = None, overrides: Optional[Mapping[str, Any]] = None) -> Config:
    """Reads a preset's name, a YAML file, a mapping or a Config, and lays `overrides` over it.

    Keys may be dotted (`"train.env_steps"`) or nested.
    """
    chosen: Settings = {}
    places: Dict[str, str] = {}
    if isinstance(source, Config):
        chosen = chosen_settings(source)
    elif isinstance(source, Mapping):
        _merge(chosen, source, "", places)
    elif source is not None:
        path = _find(source)
        values, lines = reading.read_file(path)
        if not isinstance(values, (dict, type(None))):
            raise UserError(f"{path} must hold sections and keys, such as 'train: {{env_steps: 50000}}'.")
        places = {key: f"{path}, line {line}: " for key, line in lines.items()}
        _merge(chosen, values or {}, "", places)
    changes: Settings = {key: chosen[key] for key in _OPEN_KEYS if key in chosen}
    _merge(changes, overrides or {}, "", {})
    places = {key: place for key, place in places.items() if key not in changes}
    return build({**chosen, **changes}, places=places)


def chosen_settings(config: Config) -> Settings:
    return copy.deepcopy(config._chosen) if config._chosen else _set_fields(config)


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
        overrides.pop(key.strip(), None)  # The last mention also comes last.
        overrides[key.strip()] = reading.parse(text, f"--set={key}")[0]
    return overrides


def build(chosen: Settings, images: bool = False, places: Optional[Dict[str, str]] = None) -> Config:
    """The Config with these choices over the defaults that they imply."""
    plain = _validate(chosen, places or {})
    implied = defaults_for(plain.agent.algo or "", plain.network.core, plain.exploration.kind, images)
    config = _validate({**implied, **chosen}, {})
    values = config.flat()
    config._chosen = {key: values[key] for key in chosen}
    return config


def _find(source: Union[str, Path]) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    known = presets()
    if str(source) in known:
        return known[str(source)]
    raise UserError(f"{source} is neither a config file nor a preset.{suggest(path.stem, known)}")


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
            chosen[key] = _plain(value, key) if key in _OPEN_KEYS + ("env.wrappers",) else value
        elif parent in _OPEN_KEYS:
            chosen[parent] = {**(chosen.get(parent) or {}), argument: _plain(value, key)}
        else:
            elsewhere = [known for known in KEYS if known.rpartition(".")[2] == argument]
            hint = (
                f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else suggest(key, KEYS + [*SECTIONS])
            )
            raise UserError(f"{place}{key} is not a setting.{hint or ' See docs/config.md.'}")


def _plain(value: Any, key: str) -> Any:
    """The value as it will read back from config.yaml, so that a resumed run gets the same."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{key} must be plain data (text, finite numbers, lists, mappings), since it is saved with "
            "the run. Pass other objects through env_fn= or torso_fn=."
        ) from None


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
        stop = "" if cause.endswith((".", "?")) else "."
        raise UserError(f"{places.get(key, '')}{key} is {settings.get(key)!r:.80}: {cause}{stop}") from None
