"""From CSV and Parquet files with named columns to a Log. docs/guides/logs.md says how they are read."""

import logging
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.config.data_section import DataConfig
from rl_estimator.data.cells import Cells, open_tables
from rl_estimator.data.columns import Columns
from rl_estimator.data.log import Log, rows_that_are_steps
from rl_estimator.data.ordering import into_episodes
from rl_estimator.data.table_actions import read_actions
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.inputs import part_names
from rl_estimator.specs.labels import NUMBERS, plain

_ONE_COLUMN = ("reward", "episode", "time", "terminated", "truncated", "probability")
_ENDINGS = ("terminated", "terminal", "done", "truncated")

logger = logging.getLogger(__name__)


def read_tables(paths: Sequence[Path], data: DataConfig, spec: Optional[EnvSpec], is_bounded: bool) -> Log:
    """Without `spec`, the spaces come from the columns. `is_bounded` refuses actions beyond its bounds."""
    settings = _settings_by_column(data)
    with open_tables(paths, list(settings)) as cells:
        _require_named_columns(cells, data)
        episode = data.episode or ("episode" if cells.has("episode") else None)
        if episode:
            settings.setdefault(episode, "data.episode")
        _warn_of_unused_endings(cells, settings)
        as_text = [*data.categories, *filter(None, [episode, data.time_format and data.time])]
        cells.load(settings, [name for name in settings if plain(name) in map(plain, as_text)], data.decimal)
        order, bounds, terminated = into_episodes(cells, data, episode)
        columns, is_step = Columns(cells, data.categories, order), rows_that_are_steps(bounds, terminated)
        inputs, observations = _observations(columns, data.observation, spec, len(order))
        space, actions = read_actions(columns, data, is_step, spec.actions if spec else None, is_bounded)
        rewards = columns.numbers(data.reward, is_step, "A reward must be a finite number, with no unit.")
        rewards = rewards.astype(np.float32) + 0
        actions[~is_step], rewards[~is_step] = 0, 0
        probabilities = _probabilities(columns, data.probability, is_step) if data.probability else None
        spec = spec or EnvSpec(inputs, space, tuple(data.observation))
        if spec.mask:
            allowed = spec.actions.allows(observations[spec.mask.name], actions) | ~is_step
            columns.require(allowed, data.action[0], "The row's action_mask forbids that action.")
    return Log(spec, observations, actions, rewards, bounds, terminated, probabilities)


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


def _warn_of_unused_endings(cells: Cells, settings: Dict[str, str]) -> None:
    unused = [name for name in _ENDINGS if cells.has(name) and name not in map(plain, settings)]
    if unused and not {"data.terminated", "data.truncated"} & set(settings.values()):
        logger.warning(
            "The column %s is not used. If it marks where episodes end, name it in data.terminated or "
            "data.truncated.",
            unused[0],
        )


def _observations(
    columns: Columns, names: List[str], spec: Optional[EnvSpec], rows: int
) -> Tuple[Tuple[Input, ...], Arrays]:
    if spec is None:
        texts = [name for name in names if columns.is_text(name)]
    elif any(field.labels for field in spec.inputs):
        texts = [str((field.path or names)[0]) for field in spec.inputs if field.labels]
    else:
        return spec.inputs, _fitted_to(spec.inputs, columns, names, rows)
    numeric = [name for name in names if name not in texts]
    inputs = [Input("observation", "box", (len(numeric),), "float32", NUMBERS if texts else ())] * bool(
        numeric
    )
    observations = _fitted_to(inputs, columns, numeric, rows)
    known = {field.name: field.labels for field in spec.inputs} if spec else {}
    paths = [(name,) * (len(names) > 1) for name in texts]
    for text, path, name in zip(texts, paths, part_names("observation", paths)):
        codes, labels = columns.words(text, known=known.get(name, ()))
        inputs.append(Input(name, "categorical", (), "int64", path, (len(labels),), (0,), labels=labels))
        observations[name] = codes.astype(np.int64)
    return tuple(inputs), observations


def _fitted_to(inputs: Sequence[Input], columns: Columns, names: List[str], rows: int) -> Arrays:
    """The columns fill each input in turn."""
    sizes = [int(np.prod(field.shape)) for field in inputs]
    if sum(sizes) != len(names):
        parts = ", ".join(f"{size} for {field.name}" for field, size in zip(inputs, sizes))
        raise UserError(
            f"data.observation names {len(names)} columns. It needs, in this order: {parts:.500}."
        )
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
        arrays[field.name] = array.reshape(rows, *field.shape)
    return arrays


def _probabilities(columns: Columns, name: str, is_step: np.ndarray) -> np.ndarray:
    remedy = "A probability must be above 0, and at most 1."
    values = columns.numbers(name, is_step, remedy).astype(np.float32)
    columns.require(((values > 0) & (values <= 1)) | ~is_step, name, remedy)
    return values
