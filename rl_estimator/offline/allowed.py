"""`data.allowed`: a table's columns that say which actions a row allowed, as an action mask."""

import dataclasses
import logging
import re
from typing import Any, List, Optional, Sequence

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.errors import UserError
from rl_estimator.offline.columns import Columns
from rl_estimator.offline.logged_spaces import discrete_space
from rl_estimator.offline.questions import ask
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec, Input
from rl_estimator.specs.labels import label_key

logger = logging.getLogger(__name__)


def with_allowed(spec: EnvSpec, data: DataConfig, may_add_mask: bool) -> EnvSpec:
    """With the columns of `data.allowed` in the order of the actions' choices."""
    if not data.allowed:
        if spec.allowed:
            raise UserError("This run needs to know which actions each row allowed. Give data.allowed.")
        return spec
    if not spec.actions.choice_counts:
        raise UserError(
            "data.allowed needs actions that are choices, and these are continuous. Leave it out."
        )
    if spec.mask is None and not may_add_mask:
        raise UserError(
            "This run's spaces have no action mask, so it cannot keep to data.allowed. Leave that out, give "
            "the environment a mask, or train on the table alone."
        )
    choices = spec.actions.choices
    if spec.mask and spec.mask.shape != (len(choices),):
        raise UserError("data.allowed has a column for each choice, and this mask is by combination.")
    mask = () if spec.mask else (Input(ACTION_MASK, "mask", (len(choices),), "bool"),)
    return dataclasses.replace(spec, inputs=(*spec.inputs, *mask), allowed=tuple(_ordered(choices, data)))


def in_order_of_allowed(actions: Actions, data: DataConfig) -> Actions:
    """Actions that are words take the order of their columns, in which a caller will send its mask."""
    if not data.allowed or len(actions.choice_counts) != 1 or getattr(actions, "dtype", "") != "string":
        return actions
    places = [_choice_named(name, actions.choices) for name in data.allowed]
    if not _names_each_once(places, actions.choices):
        return actions
    return discrete_space([tuple(actions.choices[place] for place in places if place is not None)], ())


def read_masks(columns: Columns, spec: EnvSpec, is_step: np.ndarray) -> np.ndarray:
    """A row that is no step may leave the cells empty, and then allows every action."""
    masks = np.ones((len(is_step), len(spec.allowed)), bool)
    for index, name in enumerate(spec.allowed):
        is_given = is_step if is_step.all() else is_step | ~columns.ordered(columns.cells.is_missing(name))
        masks[:, index] = columns.flags(name, is_given) | ~is_given
    allows_any = spec.actions.allows_any(masks)
    columns.require(allows_any | ~is_step, spec.allowed[0], "The row allows no action. Allow at least one.")
    masks[~allows_any] = True
    return masks


def _ordered(choices: Sequence[Any], data: DataConfig) -> List[str]:
    """By name where each choice has a column that is named after it, and otherwise as they were given."""
    names = data.allowed
    places = [_choice_named(name, choices) for name in names]
    if _names_each_once(places, choices):
        for name in (name for name, place in zip(names, places) if place is None):
            logger.warning("The column %s is not used, since the log shows no action of that name.", name)
        return [names[places.index(place)] for place in range(len(choices))]
    order = f"{', '.join(map(str, choices)):.300}"
    if len(names) != len(choices):
        raise UserError(
            f"data.allowed names {len(names)} columns, and the actions are {order}. Give one for each, "
            f"named after it, as in allows_{choices[0]}, or else in that order."
        )
    for index, (name, place) in enumerate(zip(names, places)):
        if place not in (None, index) and isinstance(choices[index], str):
            question = (
                f"data.allowed takes the column {name} for the action {choices[index]}, though it is named "
                f"like another. Name each column after its action, or list them in this order: {order}."
            )
            ask(data, UserError(question))
    return list(names)


def _names_each_once(places: Sequence[Optional[int]], choices: Sequence[Any]) -> bool:
    return sorted(place for place in places if place is not None) == list(range(len(choices)))


def _choice_named(name: str, choices: Sequence[Any]) -> Optional[int]:
    """The longest choice whose words are in the name, if there is one. can_free_ship is not for ship."""
    own, words = _words(name), [_words(label_key(choice)) for choice in choices]
    runs = {"".join(own[start:end]) for end in range(len(own) + 1) for start in range(end)}
    lengths = [len("".join(each)) if "".join(each) in runs else 0 for each in words]
    return int(np.argmax(lengths)) if max(lengths) and lengths.count(max(lengths)) == 1 else None


def _words(name: str) -> List[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"(?<![^\W_])-?\d+(?:\.\d+)?|\d+|[^\W\d_]+", spaced.lower())
