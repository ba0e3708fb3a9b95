"""A table's columns as an observation's inputs, with what is missing, rare or new in them."""

import dataclasses
import logging
import re
from typing import Any, Dict, List, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError
from rl_estimator.offline.columns import Columns, is_rare
from rl_estimator.offline.questions import ask
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.inputs import dotted, part_names
from rl_estimator.specs.labels import NUMBERS, plain

_ELEMENT = re.compile(r"(\d+\]?|[\W_][xyz])$", re.IGNORECASE)  # As in place[0], place_1 or place_x.
_OUTLIERS = {"share": 0.01, "widths": 100}  # They only widen a scale, so fewer are asked about than actions.
_ROWS_FOR_MEDIAN = 100_000

logger = logging.getLogger(__name__)


def new_observations(
    columns: Columns, names: List[str], texts: List[str], rows: int
) -> Tuple[Tuple[Input, ...], Arrays]:
    """The columns of numbers make one vector, and each of `texts` a category."""
    numeric = [name for name in names if name not in texts]
    inputs, observations = [], {}
    if numeric:
        vector = Input("observation", "box", (len(numeric),), "float32", NUMBERS if texts else ())
        observations = _fitted_to([vector], columns, numeric, rows, may_lack=True)
        inputs.append(_with_stand_ins(vector, observations[vector.name], numeric))
        for name, values in zip(numeric, observations[vector.name].T):
            columns.ask_about_outliers(name, values, **_OUTLIERS)
    paths = [(name,) if len(names) > 1 else () for name in texts]
    for text, path, name in zip(texts, paths, part_names("observation", paths)):
        codes, labels = columns.categories_or_other(text)
        field = Input(
            name, "categorical", (), "int64", path, (len(labels) + 1,), (0,), labels=labels, other=True
        )
        inputs.append(_with_shares(field, codes))
        observations[name] = codes.astype(np.int64)
    return tuple(inputs), observations


def known_observations(
    columns: Columns, spec: EnvSpec, rows: int, is_new_run: bool = False
) -> Tuple[Tuple[Input, ...], Arrays]:
    """For inputs that exist. Only a new run can learn of gaps that they did not have."""
    names, texts = columns.cells.data.observation, columns_of_text(spec, columns.cells.data)
    numeric = [name for name in names if name not in texts.values()]
    fields = [x for x in (spec.observations if spec.allowed else spec.inputs) if not x.labels]
    observations = _fitted_to(fields, columns, numeric, rows, may_lack=is_new_run)
    inputs, rest = [], iter(numeric)
    for field in spec.inputs:
        if field.labels:
            read: Any = columns.categories_or_other if field.other else columns.categories
            observations[field.name] = read(texts[field.name], known=field.labels).codes.astype(np.int64)
            if is_new_run and field.other:
                field = _with_shares(field, observations[field.name])
        elif field in fields:
            own = [name for _, name in zip(range(int(np.prod(field.shape))), rest)]
            if is_new_run and _could_lack(field) and np.isnan(observations[field.name]).any():
                field = _with_stand_ins(field, observations[field.name], own)
        inputs.append(field)
    return tuple(inputs), observations


def columns_of_text(spec: EnvSpec, data: DataConfig) -> Dict[str, str]:
    """By input. A column that this table calls otherwise is found by its place."""
    by_key = {plain(name): name for name in data.observation}
    by_place = dict(zip(spec.columns, data.observation))
    found = {}
    for field in (field for field in spec.inputs if field.labels):
        name = str((field.path or spec.columns or data.observation)[0])
        if plain(name) not in by_key and len(spec.columns) != len(data.observation):
            raise UserError(f"data.observation needs these columns: {', '.join(spec.columns):.500}.")
        found[field.name] = by_key.get(plain(name)) or by_place[name]
    return found


def texts_of_others(columns: Columns, spec: EnvSpec) -> Arrays:
    """By input that has "other": each row's own text, which a user's rule may tell apart."""
    found, names = {}, columns_of_text(spec, columns.cells.data)
    for field in (field for field in spec.inputs if field.other):
        codes, count = columns.cells.codes(names[field.name], as_ids=True)
        found[field.name] = np.array([*columns.cells.texts(count), ""], object)[columns.ordered(codes)]
    return found


def _with_shares(field: Input, codes: np.ndarray) -> Input:
    """With each label's share of these rows, if too few of them are "other" to learn what that means."""
    *counts, others = np.bincount(codes, minlength=field.sizes[0])
    is_needed = is_rare(others, len(codes)) and not field.is_embedded
    return dataclasses.replace(
        field, fill=tuple(np.divide(counts, sum(counts)).tolist()) if is_needed else ()
    )


def warn_of_the_unknown(spec: EnvSpec, observations: Arrays) -> None:
    """For a later table: where it has more than a few values of which the run's log taught nothing."""
    for field in (field for field in spec.inputs if field.fill):
        values = observations[field.name]
        counts = [np.sum(values == len(field.labels))] if field.labels else np.isnan(values).sum(axis=0)
        for index, (name, count) in enumerate(zip(spec.columns_of(field), counts)):
            if index not in field.gaps and not is_rare(count, len(values)):
                what = "a category that is new" if field.labels else "no number"
                logger.warning(
                    "%s of %s rows have %s in %s. The policy has not learned what that means, and takes it "
                    "for a usual value.",
                    *(f"{count:,}", f"{len(values):,}", what, name),
                )


def _could_lack(field: Input) -> bool:
    return field.kind == "box" and len(field.shape) == 1 and field.dtype in ("float32", "float64")


def _with_stand_ins(field: Input, array: np.ndarray, names: List[str]) -> Input:
    """A warm start keeps the stand-ins and flags that its weights know."""
    fill, gaps = [], list(field.gaps)
    for index, (name, values) in enumerate(zip(names, array.T)):
        present = values[~np.isnan(values)]
        if not len(present):
            raise UserError(f"The column {name} has no number in any row. Leave it out of data.observation.")
        fill.append(float(np.median(present[:: len(present) // _ROWS_FOR_MEDIAN + 1])))
        if not is_rare(len(values) - len(present), len(values)):
            gaps.append(index)
    return dataclasses.replace(field, fill=field.fill or tuple(fill), gaps=tuple(sorted(set(gaps))))


def _fitted_to(
    inputs: Sequence[Input], columns: Columns, names: List[str], rows: int, may_lack: bool
) -> Arrays:
    """The columns fill each input in turn."""
    sizes = [int(np.prod(field.shape)) for field in inputs]
    require_fit(columns.cells.data, "data.observation", names, inputs, sizes)
    arrays, rest = {}, iter(names)
    for field, size in zip(inputs, sizes):
        array = np.empty((rows, size), field.dtype)
        for index, name in zip(range(size), rest):
            values = columns.numbers(name, may_lack=field.takes_missing or (may_lack and _could_lack(field)))
            values += 0  # -0 becomes 0.
            array[:, index] = values
            if array.dtype.kind != "f":
                columns.require(array[:, index] == values, name, f"{field.name} is of type {field.dtype}.")
            else:  # A log's digest is of its bytes, and NaN has many.
                array[np.isnan(values), index] = np.nan
            if field.sizes or field.kind == "binary":
                low, count = (field.start[index], field.sizes[index]) if field.sizes else (0, 2)
                remedy = f"{field.name} runs from {low} to {low + count - 1}."
                columns.require((values >= low) & (values < low + count), name, remedy)
            del values  # Or it would be held beside the next column.
        arrays[field.name] = array.reshape(rows, *field.shape)
    return arrays


def require_fit(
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
