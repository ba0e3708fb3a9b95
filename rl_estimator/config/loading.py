"""From presets, files and overrides to the user's choices, checked and kept as they were given."""

import json
import os
from pathlib import Path
from typing import Any, Collection, Dict, List, Mapping, Optional, Tuple, Union

import pydantic

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.defaults import defaults_for
from rl_estimator.algorithms.record import Settings, Situation
from rl_estimator.config import migrations, yaml_text
from rl_estimator.config.other_names import our_name_for
from rl_estimator.config.schema import BASE, KEYS, SECTIONS, Config, Origin, nested
from rl_estimator.errors import UserError, suggest

# Each holds a mapping, whose entries can also be set one by one.
_OPEN_KEYS = (
    "env.kwargs",
    "env.reset_options",
    "env.info_metrics",
    "train.limits",
    "eval.env_kwargs",
    "network.torso_kwargs",
    "agent.head_kwargs",
)

Source = Union[None, str, Path, Config, Mapping[str, Any]]
Places = Dict[str, str]  # For each key, the file and line that an error begins with.


_PACKAGE = Path(__file__).resolve().parent.parent


def load_config(source: Source = None, overrides: Optional[Mapping[str, Any]] = None) -> Config:
    """Reads a preset's name, a YAML file, a mapping or a Config, and lays `overrides` over it.

    Keys may be dotted (`"train.env_steps"`) or nested.
    """
    chosen, places, origin = _read(source)
    overrides, asks_for_first_defaults = migrations.without_version(overrides or {})
    changes: Settings = {key: chosen[key] for key in _OPEN_KEYS if key in chosen}
    _merge(changes, overrides, "", {})
    chosen = _checked({**chosen, **changes}, {key: at for key, at in places.items() if key not in changes})
    _require_storable(chosen)
    # A user's head is asked only once the task is known, so that reading settings imports nothing.
    algorithm = ALGORITHMS.get(chosen.get("agent.algo") or "")
    run = Situation({**BASE, **chosen}, chosen, algorithm.sampling if algorithm else "replay")
    config = make_config({**defaults_for(algorithm, run), **chosen}, given=chosen)
    named = chosen if isinstance(source, Mapping) else changes
    config._origin = origin._replace(
        names_export_folder=origin.names_export_folder or bool(named.get("checkpoint.export_best_to")),
        overridden=sorted({*origin.overridden, *changes}.difference(_OPEN_KEYS)) if origin.preset else [],
        asks_for_first_defaults=origin.asks_for_first_defaults or asks_for_first_defaults,
    )
    return config


def make_config(settings: Settings, given: Collection[str] = KEYS) -> Config:
    """With these values, and base values for the rest. Those of the `given` keys count as choices."""
    config = _validated({**BASE, **settings}, {})
    for key in set(KEYS).difference(given):
        section, _, name = key.rpartition(".")
        (getattr(config, section) if section else config).model_fields_set.remove(name)
    return config


def checked_settings(values: Mapping[str, Any]) -> Settings:
    """Nested or dotted values, by dotted key and in the schema's types."""
    return _checked(_read(values)[0], {})


def read_settings(path: Path) -> Settings:
    return _checked(*_read_file(path)[:2])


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
        overrides[key.strip()] = yaml_text.parse(text, f"--set={key}")[0]
    return overrides


def as_assignments(settings: Settings) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()
    )


def _read(source: Source) -> Tuple[Settings, Places, Origin]:
    if isinstance(source, Config):
        return source.choices(), {}, source._origin
    if source is None or isinstance(source, Mapping):
        return _dotted(source or {}, {})
    retired = migrations.preset_of_first_release(Path(source))
    path = find_config(retired or source)
    chosen, places, origin = _read_file(path)
    name = preset_name(path)
    if name is not None:
        origin = Origin(name, _checked(chosen, places), asks_for_first_defaults=bool(retired))
    return chosen, places, origin


def _read_file(path: Path) -> Tuple[Settings, Places, Origin]:
    values, lines = yaml_text.read_file(path)
    if not isinstance(values, (dict, type(None))):
        raise UserError(f"{path} must hold sections and keys, such as 'train: {{env_steps: 50000}}'.")
    values = values or {}
    for key in values:
        section, _, name = key.partition(".")
        if isinstance(values.get(section), dict) and name in values[section]:
            raise UserError(
                f"{path}, line {lines.get(key, 1)}: {key} is set twice, dotted and nested. Keep one."
            )
    chosen, places, origin = _dotted(values, {key: f"{path}, line {line}: " for key, line in lines.items()})
    return {**migrations.implied_by_file({**values, **chosen}), **chosen}, places, origin


def _dotted(values: Mapping[str, Any], places: Places) -> Tuple[Settings, Places, Origin]:
    values, asks_for_first_defaults = migrations.without_version(values)
    chosen: Settings = {}
    _merge(chosen, values, "", places)
    return chosen, places, Origin(asks_for_first_defaults=asks_for_first_defaults)


def _merge(chosen: Settings, values: Mapping[str, Any], prefix: str, places: Places) -> None:
    for name, value in values.items():
        key = f"{prefix}{name}"
        parent, path = ".".join(key.split(".")[:2]), key.split(".")[2:]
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
        elif parent in ("env.info_metrics", "train.limits"):  # No value is a mapping: a dot is in the name.
            chosen[parent] = {**(chosen.get(parent) or {}), ".".join(path): value}
        elif parent in _OPEN_KEYS:
            chosen[parent] = _with_entry(chosen.get(parent), path, _plain(value, place + key), place + key)
        else:
            raise UserError(f"{place}{key} is not a setting.{_hint(key)}")


def _with_entry(mapping: Any, path: List[str], value: Any, key: str) -> Dict[str, Any]:
    """A copy with the entry at this path set, and all others kept."""
    if not isinstance(mapping, (Mapping, type(None))):
        raise UserError(f"{key} leads into {mapping!r:.80}, which is no mapping. Set that argument whole.")
    if len(path) > yaml_text.MAX_DEPTH:
        raise UserError(f"{key:.80} is nested deeper than the limit of {yaml_text.MAX_DEPTH} levels.")
    entries, (name, *inner) = dict(mapping or {}), path
    return {**entries, name: _with_entry(entries.get(name), inner, value, key) if inner else value}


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


def _require_storable(chosen: Settings) -> None:
    """A run whose config.yaml cannot be read could never be resumed or exported."""
    if any(chosen.get(key) for key in (*_OPEN_KEYS, "env.wrappers", "replay.prefill")):
        try:
            yaml_text.require_readable(nested({**BASE, **chosen}), "The run's config.yaml")
        except UserError as error:
            raise UserError(f"{error} Keep large data in a file, and pass its path.") from None


def _checked(settings: Settings, places: Places) -> Settings:
    return _validated(settings, places)._given()


def _validated(settings: Settings, places: Places) -> Config:
    try:
        return Config.model_validate(nested(settings))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2])
        cause = problem["msg"].replace("Value error, ", "").replace("Input should", "it should")
        if problem["type"] == "string_type" and settings.get(key) is not None:
            cause = "it should be text. Put it in quotes"
        stop = "" if cause.endswith((".", "?")) else "."
        raise UserError(f"{places.get(key, '')}{key} is {settings.get(key)!r:.80}: {cause}{stop}") from None


def presets() -> Dict[str, Path]:
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def find_config(source: Union[str, Path]) -> Path:
    """A file, or else the preset of that name."""
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) and not path.is_dir():  # A pipe will do.
        return path
    known = presets()
    if str(source) in known:
        return known[str(source)]
    raise UserError(f"{source} is neither a config file nor a preset.{suggest(path.stem, known)}")


def preset_name(path: Path) -> Optional[str]:
    """None for a file of the user's own."""
    return path.stem if path.resolve().parent == _folder() else None


def _folder() -> Path:
    installed = _PACKAGE / "presets"
    return installed if installed.is_dir() else _PACKAGE.parent / "configs"
