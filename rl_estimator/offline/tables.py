"""From CSV and Parquet files with named columns to a Log. docs/guides/logs.md says how they are read."""

import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError
from rl_estimator.offline.cells import Cells, open_tables
from rl_estimator.offline.columns import Columns, unknown_value
from rl_estimator.offline.log import Log, ask, rows_that_are_steps
from rl_estimator.offline.logged_spaces import box_space, choices_among, discrete_space, on_unit_scale
from rl_estimator.offline.table_episodes import ask_about_missing_ids, into_episodes, overlooked_columns
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec, Input, NestedActions
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.inputs import dotted, part_names
from rl_estimator.specs.labels import NUMBERS, plain

_ONE_COLUMN = ("reward", "episode", "time", "terminated", "truncated", "probability")
_ELEMENT = re.compile(r"(\d+\]?|[\W_][xyz])$", re.IGNORECASE)  # As in place[0], place_1 or place_x.
# An action's extremes become the policy's bounds, while an observation's only widen its scale.
_ACTION_OUTLIERS = {"share": 0.1, "widths": 5}
_OBSERVATION_OUTLIERS = {"share": 0.01, "widths": 100}


def read_tables(paths: Sequence[Path], data: DataConfig, spec: Optional[EnvSpec], is_bounded: bool) -> Log:
    """Without `spec`, the spaces come from the columns. `is_bounded` refuses actions beyond its bounds."""
    settings = _settings_by_column(data)
    with open_tables(paths, list(settings), data) as cells:
        _require_named_columns(cells, data)
        episode = data.episode or ("episode" if cells.has("episode") else None)
        if episode:
            settings.setdefault(episode, "data.episode")
        named, overlooked = list(settings), overlooked_columns(cells, list(settings))
        overlooked_ids = overlooked.pop("episode", None)
        settings.update({name: f"data.{key}" for key, name in overlooked.items()})
        spelled = [*data.categories, *overlooked.values(), episode or "", data.time_format and data.time]
        keys = {plain(name) for name in spelled if name}
        cells.load(settings, [name for name in settings if plain(name) in keys])
        if not episode:
            ask_about_missing_ids(cells, named, overlooked_ids)
        order, bounds, terminated, rewards, stated_returns = into_episodes(cells, episode, overlooked)
        columns, is_step = Columns(cells, order), rows_that_are_steps(bounds, terminated)
        inputs, observations = _observations(columns, data.observation, spec, len(order))
        space, actions = _actions(columns, data, is_step, spec.actions if spec else None, is_bounded)
        actions[~is_step] = 0
        probabilities = _probabilities(columns, data.probability, is_step) if data.probability else None
        spec = spec or EnvSpec(inputs, space, tuple(data.observation))
        if spec.mask:
            allowed = spec.actions.allows(observations[spec.mask.name], actions) | ~is_step
            columns.require(allowed, data.action[0], "The row's action_mask forbids that action.")
    rows = cells.starts[-1]
    return Log(spec, observations, actions, rewards, bounds, terminated, probabilities, rows, stated_returns)


def _settings_by_column(data: DataConfig) -> Dict[str, str]:
    single = {getattr(data, key): f"data.{key}" for key in _ONE_COLUMN if getattr(data, key)}
    for name in data.observation:
        if plain(name) in map(plain, [*data.action, data.reward]):
            raise UserError(
                f"data.observation holds {name}, which is the action or the reward. A policy cannot see "
                "those before it acts. Leave it out."
            )
    for key, names in (("observation", data.observation), ("action", data.action)):
        if len(set(map(plain, names))) < len(names):
            raise UserError(f"data.{key} names a column twice.")
    for name in data.categories:
        if plain(name) not in map(plain, [*data.observation, *data.action]):
            raise UserError(f"data.categories holds {name}, which data.observation and data.action lack.")
    return {
        **dict.fromkeys(data.observation, "data.observation"),
        **dict.fromkeys(data.action, "data.action"),
        **single,
    }


def _require_named_columns(cells: Cells, data: DataConfig) -> None:
    missing = [key for key in ("observation", "action") if not getattr(data, key)]
    if missing:
        file = cells.files[0]
        flags = " and ".join(f"--set='data.{key}=[NAME, ...]'" for key in missing)
        raise UserError(
            f"Say which columns of {file.path} to use, with {flags}. An observation is what was known "
            f"before the action. The columns are: {', '.join(file.names):.1000}."
        )


def _observations(
    columns: Columns, names: List[str], spec: Optional[EnvSpec], rows: int
) -> Tuple[Tuple[Input, ...], Arrays]:
    if spec is None:
        texts = [name for name in names if columns.is_categorical(name)]
    elif any(field.labels for field in spec.inputs):
        texts = [str((field.path or names)[0]) for field in spec.inputs if field.labels]
    else:
        return spec.inputs, _fitted_to(spec.inputs, columns, names, rows)
    numeric = [name for name in names if name not in texts]
    vector = Input("observation", "box", (len(numeric),), "float32", NUMBERS if texts else ())
    inputs = [vector] if numeric else []
    observations = _fitted_to(inputs, columns, numeric, rows)
    for index, name in enumerate([] if spec else numeric):
        columns.ask_about_outliers(name, observations[vector.name][:, index], **_OBSERVATION_OUTLIERS)
    known = {field.name: field.labels for field in spec.inputs} if spec else {}
    paths = [(name,) if len(names) > 1 else () for name in texts]
    for text, path, name in zip(texts, paths, part_names("observation", paths)):
        codes, labels = columns.categories(text, known=known.get(name, ()))
        inputs.append(Input(name, "categorical", (), "int64", path, (len(labels),), (0,), labels=labels))
        observations[name] = codes.astype(np.int64)
    return tuple(inputs), observations


def _fitted_to(inputs: Sequence[Input], columns: Columns, names: List[str], rows: int) -> Arrays:
    """The columns fill each input in turn."""
    sizes = [int(np.prod(field.shape)) for field in inputs]
    _require_fit(columns.cells.data, "data.observation", names, inputs, sizes)
    arrays, rest = {}, iter(names)
    for field, size in zip(inputs, sizes):
        array = np.empty((rows, size), field.dtype)
        for index, name in zip(range(size), rest):
            values = columns.numbers(name)
            values += 0  # -0 becomes 0.
            array[:, index] = values
            if array.dtype.kind != "f":
                columns.require(array[:, index] == values, name, f"{field.name} is of type {field.dtype}.")
            if field.sizes or field.kind == "binary":
                low, count = (field.start[index], field.sizes[index]) if field.sizes else (0, 2)
                remedy = f"{field.name} runs from {low} to {low + count - 1}."
                columns.require((values >= low) & (values < low + count), name, remedy)
            del values  # Or it would be held beside the next column.
        arrays[field.name] = array.reshape(rows, *field.shape)
    return arrays


def _require_fit(
    data: DataConfig, setting: str, names: List[str], parts: Sequence[Any], sizes: List[int]
) -> None:
    """Columns fill the parts in order, so none may bear the name of another part than its own."""
    order = ", ".join(f"{size} for {part.name}" for part, size in zip(parts, sizes))
    if sum(sizes) != len(names):
        raise UserError(f"{setting} names {len(names)} columns. It needs, in this order: {order:.500}.")
    by_name: Dict[str, List[Any]] = {}
    for part in (part for part in parts if any(isinstance(key, str) for key in part.path)):
        for alias in (part.name, dotted(part.path), *(key for key in part.path[-1:] if isinstance(key, str))):
            by_name.setdefault(_letters(alias), []).append(part)
    for name, own in zip(names, (part for part, size in zip(parts, sizes) for _ in range(size))):
        namesakes = by_name.get(_letters(name)) or by_name.get(_letters(_ELEMENT.sub("", name)))
        if namesakes and own not in namesakes:
            question = (
                f"{setting} puts the column {name} into {own.name}, though it is named like "
                f"{namesakes[0].name}. List the columns in this order: {order:.500}. If the order is right, "
                "rename the column."
            )
            ask(data, UserError(question))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name)) or name


def _actions(
    columns: Columns, data: DataConfig, is_step: np.ndarray, space: Optional[Actions], is_bounded: bool
) -> Tuple[Actions, np.ndarray]:
    """The space, found from the columns unless it is given, and the agent's actions."""
    space = space or _action_space(columns, data, is_step)
    sizes = [len(part.space.sizes or part.space.low) for part in space.parts]
    _require_fit(data, "data.action", data.action, space.parts, sizes)
    encoded, names = [], iter(data.action)
    for part, size in zip(space.parts, sizes):
        array = np.empty((len(is_step), size), np.int32 if part.space.sizes else np.float32)
        for index, name in zip(range(size), names):
            if part.space.sizes:
                array[:, index] = _choices(columns, name, is_step, part.space.values_of(index))
            else:
                bounds = part.space.low[index], part.space.high[index]
                array[:, index] = _continuous(columns, name, is_step, *bounds, is_bounded)
        encoded.append(array)
    return space, space.join(encoded)


def _action_space(columns: Columns, data: DataConfig, is_step: np.ndarray) -> Actions:
    """Columns of one kind make one array. Several kinds make a Dict, with a part for each column."""
    choices: List[Any] = []
    ranges: List[Any] = []
    for name in data.action:
        may_be_text = data.action_kind != "continuous" or columns.is_named_categorical(name)
        if may_be_text and columns.is_categorical(name, is_step, flags_too=True):
            choices.append(columns.categories(name, is_step).labels)
            ranges.append(None)
        else:
            values = columns.numbers(name, is_step)
            choices.append(choices_among(values, data.action_kind, data, f"The column {name}"))
            ranges.append((values.min(), values.max()))
            if not choices[-1]:
                columns.ask_about_outliers(name, values, needed=is_step, **_ACTION_OUTLIERS)
    if all(choices) and (all(ranges) or not any(ranges)):
        return discrete_space(choices, (len(choices),) if len(choices) > 1 else ())
    if all(ranges) and all(len(own or ()) < 2 for own in choices):  # A constant is of either kind.
        return box_space(ranges, (len(ranges),))
    parts = [
        discrete_space([own], ()) if own else box_space([ends], ()) for own, ends in zip(choices, ranges)
    ]
    space = NestedActions(tuple(parts), tuple(data.action))
    if any(part.name == ACTION_MASK for part in space.parts):
        raise UserError("The column of actions called mask would be taken for action_mask. Rename it.")
    return space


def _choices(columns: Columns, name: str, is_step: np.ndarray, known: Any) -> np.ndarray:
    if isinstance(known[0], str):
        return columns.categories(name, is_step, known).codes
    values, known = columns.numbers(name, is_step), np.array(known)
    codes = np.searchsorted(known[:-1], values).astype(np.min_scalar_type(len(known)))
    columns.require((known[codes] == values) | ~is_step, name, unknown_value(known.tolist()))
    return codes


def _continuous(
    columns: Columns, name: str, is_step: np.ndarray, low: float, high: float, is_bounded: bool
) -> np.ndarray:
    values = on_unit_scale(columns.numbers(name, is_step), low, high)
    if not is_bounded:
        return values
    remedy = f"The environment's action runs from {low:g} to {high:g}."
    columns.require((np.abs(values) <= 1.001) | ~is_step, name, remedy)
    return np.clip(values, -1, 1)


def _probabilities(columns: Columns, name: str, is_step: np.ndarray) -> np.ndarray:
    remedy = "A probability must be above 0, and at most 1."
    values = columns.numbers(name, is_step, remedy).astype(np.float32)
    columns.require(((values > 0) & (values <= 1)) | ~is_step, name, remedy)
    return values
