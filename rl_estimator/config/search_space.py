"""The settings that a study searches, and the values that each may take."""

import json
import os
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, Tuple, Union

from rl_estimator.algorithms import algorithm_named
from rl_estimator.algorithms.record import Range, Space
from rl_estimator.config import yaml_text
from rl_estimator.config.loading import checked_settings
from rl_estimator.config.resolving import ignored_settings
from rl_estimator.config.schema import SECTIONS, Config
from rl_estimator.config.types import truth
from rl_estimator.errors import UserError, as_text, number

_LEARNING_SECTIONS = ("agent", "network", "exploration", "replay")
_OTHER_LEARNING_KEYS = (
    "env.frame_stack",
    "env.num_envs",
    "env.omit",
    "train.warmup_steps",
    "train.collect_steps",
    "train.updates",
    "train.batch_size",
)
_WITH_ARGUMENTS = ("env.kwargs", "network.torso_kwargs", "agent.head_kwargs")
_DECIDE_WHAT_IS_READ = {"agent.algo", "agent.optimizer", "exploration.kind"}
_FORMS = "Write a list of choices, such as [1, 3, 5], or a range, such as {low: 1e-4, high: 1e-2, log: true}."


Values = Union[Range, List[Any]]
SpaceSource = Union[str, "os.PathLike[str]", Mapping[str, Any]]


def default_space(config: Config) -> Space:
    """What a study searches when the user gives no space. `config` is resolved."""
    hidden = config.network.hidden
    layers = {tuple(max(1, int(width * factor)) for width in hidden) for factor in (0.5, 1, 2)}
    space: Space = {
        "agent.learning_rate": Range(1e-4, 1e-2, log=True),
        "agent.discount": [0.9, 0.95, 0.98, 0.99, 0.995],
        "network.hidden": [list(widths) for widths in sorted(layers)],
        **algorithm_named(config.agent.algo or "").search_space(config.flat()),
    }
    if config.train.warm_start_from:  # The old weights fix it.
        del space["network.hidden"]
    unread = _unread_keys(space, config)
    return {key: values for key, values in space.items() if key not in unread and len(values) > 1}


def load_space(source: SpaceSource, config: Config) -> Space:
    """Reads a YAML file or a mapping, and refuses what no trial on `config` could use."""
    origin, entries, places = "The space", source, {}
    if not isinstance(source, Mapping):
        origin = os.fspath(source)
        entries, lines = yaml_text.read_file(Path(origin).expanduser())
        places = {key: f"{origin}, line {line}: " for key, line in lines.items()}
    found = list(_dotted(entries, "")) if isinstance(entries, Mapping) else []
    if not found:
        raise UserError(f"{origin} must name settings and their values, such as 'agent.n_step: [1, 3, 5]'.")
    space: Space = {}
    for key, entry in found:
        try:
            if key in space:
                raise UserError(f"{key} is named twice, dotted and nested. Keep one.")
            space[key] = _values(key, entry)
            _require_searchable(key, config)
        except UserError as error:
            # YAML reads [0,9, 0,99] as four whole numbers.
            has_commas = isinstance(entry, list) and 0 in entry and all(type(x) is int for x in entry)
            hint = " Write decimals with a point, not a comma." if has_commas else ""
            raise UserError(f"{places.get(key, '')}{error}{hint}") from None
    unread = [] if _DECIDE_WHAT_IS_READ & set(space) else _unread_keys(space, config)
    if unread:
        raise UserError(
            f"{places.get(unread[0], '')}A run of {config.agent.algo} with exploration.kind="
            f"{config.exploration.kind} does not use {unread[0]}. Leave it out of the space."
        )
    return space


def _unread_keys(space: Space, config: Config) -> List[str]:
    """Those that a run of the resolved `config` would ignore."""
    return [
        key
        for key, values in space.items()
        if any(ignored_settings(checked_settings({key: value}), config) for value in _extremes(values))
    ]


def as_plain(space: Space) -> Dict[str, Any]:
    """As a user would write it."""
    return {key: dict(v._asdict()) if isinstance(v, Range) else v for key, v in space.items()}


def stored_space(plain: Dict[str, Any]) -> Space:
    """The reverse of `as_plain`."""
    return {key: _values(key, entry) for key, entry in plain.items()}


def value_in(settings: Mapping[str, Any], key: str) -> Any:
    """From flat settings. The key may also name one argument, as `agent.head_kwargs.NAME` does."""
    parent, _, argument = key.rpartition(".")
    return settings[key] if key in settings else settings[parent].get(argument)


def in_words(values: Values) -> str:
    if isinstance(values, Range):
        scale = ", on a log scale" if values.log else ""
        return f"{number(values.low)} to {number(values.high)}{scale}"
    return "one of " + ", ".join(map(as_text, values))


def _dotted(entries: Mapping[str, Any], prefix: str) -> Iterator[Tuple[str, Any]]:
    for name, entry in entries.items():
        key = f"{prefix}{name}"
        if (key in SECTIONS or key in _WITH_ARGUMENTS) and isinstance(entry, (Mapping, type(None))):
            yield from _dotted(entry or {}, f"{key}.")
        else:
            yield key, entry


def _extremes(values: Values) -> List[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def _values(key: str, entry: Any) -> Values:
    def checked(value: Any) -> Any:
        return value_in(checked_settings({key: value}), key)

    if key in SECTIONS:
        raise UserError(f"{key} is a section. Name its keys, each with its values.")
    if isinstance(entry, list) and entry:
        choices = [checked(value) for value in entry]
        if len({json.dumps(choice, sort_keys=True) for choice in choices}) < len(choices):
            raise UserError(f"{key} has a choice twice. Each item is one choice, as in [[64], [64, 64]].")
        return choices
    if not isinstance(entry, Mapping) or not {"low", "high"} <= set(entry) <= set(Range._fields):
        raise UserError(f"{key} is {entry!r:.80}. {_FORMS}")
    low, high, log = checked(entry["low"]), checked(entry["high"]), truth(entry.get("log", False))
    if not {type(low), type(high)} <= {int, float}:
        raise UserError(f"A range takes numbers, and {key} is not one. List its choices, as in [a, b].")
    if not isinstance(log, bool):
        raise UserError(f"{key} has log: {log!r:.80}. Write true or false.")
    if low >= high:
        raise UserError(f"{key} runs from {low} to {high}. Put low below high.")
    if log and low <= 0:
        raise UserError(f"{key} starts at {low}, which a log scale cannot. Raise low, or leave out log.")
    return Range(low, high, log)


def _require_searchable(key: str, config: Config) -> None:
    """Trials can be compared only while the task, the budget and the scoring stay the same."""
    parent, _, argument = key.rpartition(".")
    if parent == "env.kwargs":
        if argument not in config.eval.env_kwargs:
            raise UserError(
                f"{key} would change the task on which trials are scored. To vary it in training alone, "
                f"fix it for scoring with eval.env_kwargs.{argument}."
            )
    elif key.partition(".")[0] not in _LEARNING_SECTIONS and key not in _OTHER_LEARNING_KEYS:
        raise UserError(
            f"{key} cannot be searched, since it is not a setting of how the agent learns. "
            "Leave it out of the space, and set it for all trials."
        )
