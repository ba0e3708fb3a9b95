"""From tables with named columns to a Log. docs/reference/tables.md says how they are read."""

import dataclasses
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError
from rl_estimator.offline.allowed import in_order_of_allowed, read_masks, with_allowed
from rl_estimator.offline.cells import Cells, open_tables
from rl_estimator.offline.columns import Columns, unknown_value
from rl_estimator.offline.log import Log, rows_that_are_steps
from rl_estimator.offline.logged_spaces import box_space, choices_among, discrete_space, on_unit_scale
from rl_estimator.offline.table_episodes import ask_about_missing_ids, into_episodes, overlooked_columns
from rl_estimator.offline.table_observations import (
    columns_of_text,
    known_observations,
    new_observations,
    require_fit,
    texts_of_others,
    warn_of_the_unknown,
)
from rl_estimator.offline.unobserved import read_unobserved
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec, NestedActions
from rl_estimator.specs.labels import plain

_ONE_COLUMN = ("reward", "episode", "time", "terminated", "truncated", "probability")
_ACTION_OUTLIERS = {"share": 0.1, "widths": 5}  # An action's extremes become the policy's bounds.


def read_tables(
    tables: Sequence[Any],
    data: DataConfig,
    spec: Optional[EnvSpec],
    is_bounded: bool,
    is_new_run: bool = False,
    keeps_others: bool = False,
) -> Log:
    """Without `spec`, the spaces come from the columns. `is_bounded` refuses actions beyond its bounds."""
    settings = _settings_by_column(data)
    with open_tables(tables, list(settings), data) as cells:
        _require_named_columns(cells, data)
        episode = data.episode or ("episode" if cells.has("episode") else None)
        if episode:
            settings.setdefault(episode, "data.episode")
        named, overlooked = list(settings), overlooked_columns(cells, list(settings))
        overlooked_ids = overlooked.pop("episode", None)
        settings.update({name: f"data.{key}" for key, name in overlooked.items()})
        spelled = [*spelled_columns(data, spec), *overlooked.values(), episode or ""]
        cells.load(settings, spelled)
        texts = [] if spec else [name for name in data.observation if Columns(cells).is_categorical(name)]
        if any(map(cells.has_lost_spellings, texts)):
            spelled += texts
            cells.load(settings, spelled)
        if not episode:
            ask_about_missing_ids(cells, named, overlooked_ids)
        order, bounds, terminated, rewards, stated_returns = into_episodes(cells, episode, overlooked)
        columns, is_step = Columns(cells, order), rows_that_are_steps(bounds, terminated)
        if spec:
            spec = with_allowed(spec, data, may_add_mask=is_new_run and not is_bounded)
            inputs, observations = known_observations(columns, spec, len(order), is_new_run)
        else:
            inputs, observations = new_observations(columns, data.observation, texts, len(order))
        space, actions = read_actions(columns, data, is_step, spec.actions if spec else None, is_bounded)
        actions[~is_step] = 0
        probabilities = _probabilities(columns, data.probability, is_step) if data.probability else None
        if spec:
            spec = dataclasses.replace(spec, inputs=inputs)
            warn_of_the_unknown(spec, observations)
        else:
            spec = with_allowed(EnvSpec(inputs, space, tuple(data.observation)), data, may_add_mask=True)
        if spec.allowed:
            observations[ACTION_MASK] = read_masks(columns, spec, is_step)
        if spec.mask:
            allowed = spec.actions.allows(observations[spec.mask.name], actions) | ~is_step
            source = "columns of data.allowed forbid" if spec.allowed else "action_mask forbids"
            columns.require(allowed, data.action[0], f"The row's {source} that action.")
        others = texts_of_others(columns, spec) if keeps_others else {}
        unobserved = read_unobserved(columns, settings, spelled) if keeps_others and spec.columns else {}
    rows, observations = cells.starts[-1], {field.name: observations[field.name] for field in spec.inputs}
    log = Log(spec, observations, actions, rewards, bounds, terminated, probabilities, rows, stated_returns)
    return log._replace(others=others, unobserved=unobserved)


def spelled_columns(data: DataConfig, spec: Optional[EnvSpec]) -> List[str]:
    """Those in which 007 is not 7. Runs from before "other" read an unnamed category's 007 as 7."""
    texts = columns_of_text(spec, data) if spec else {}
    own = [texts[field.name] for field in (spec.inputs if spec else ()) if field.other]
    return [*data.categories, *own, *([data.time] if data.time and data.time_format else [])]


def _settings_by_column(data: DataConfig) -> Dict[str, str]:
    single = {getattr(data, key): f"data.{key}" for key in _ONE_COLUMN if getattr(data, key)}
    for name in data.observation:
        if plain(name) in map(plain, [*data.action, data.reward]):
            raise UserError(
                f"data.observation holds {name}, which is the action or the reward. A policy cannot see "
                "those before it acts. Leave it out."
            )
    for key, names in ((key, getattr(data, key)) for key in ("observation", "action", "allowed")):
        if len(set(map(plain, names))) < len(names):
            raise UserError(f"data.{key} names a column twice.")
    for name in data.categories:
        if plain(name) not in map(plain, [*data.observation, *data.action]):
            raise UserError(f"data.categories holds {name}, which data.observation and data.action lack.")
    return {
        **dict.fromkeys(data.observation, "data.observation"),
        **dict.fromkeys(data.action, "data.action"),
        **dict.fromkeys(data.allowed, "data.allowed"),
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


def read_actions(
    columns: Columns, data: DataConfig, is_step: np.ndarray, space: Optional[Actions], is_bounded: bool
) -> Tuple[Actions, np.ndarray]:
    """The space, found from the columns unless it is given, and the agent's actions."""
    space = space or in_order_of_allowed(_action_space(columns, data, is_step), data)
    sizes = [len(part.space.sizes or part.space.low) for part in space.parts]
    require_fit(data, "data.action", data.action, space.parts, sizes)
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
