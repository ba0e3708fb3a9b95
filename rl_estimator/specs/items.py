"""Like items, such as machines or products: the parts of the spaces that have a row for each."""

import dataclasses
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError, suggest
from rl_estimator.specs.actions import Actions, BoxActions, DiscreteActions
from rl_estimator.specs.env_spec import EnvSpec
from rl_estimator.specs.inputs import ACTION_MASK, Input, dotted

_FEWEST_ROWS = 3  # Two of anything match too easily.


class Items(NamedTuple):
    spec: EnvSpec  # As in training.
    axes: Dict[str, int]  # Along which the items lie, by the name of each input that has them.

    @property
    def rows(self) -> int:
        return _action_rows(self.spec.actions)

    @property
    def chooses_a_row(self) -> bool:
        """Otherwise there is one decision for each row."""
        return not self.spec.actions.parts[0].space.shape

    def with_rows(self, rows: int) -> EnvSpec:
        """The same spaces for another number of items."""

        def resized(space: Any, shape: Sequence[int], *by_element: str) -> Any:
            lists = {key: getattr(space, key) for key in by_element}
            repeated = {key: values[: len(values) // self.rows] * rows for key, values in lists.items()}
            return dataclasses.replace(space, shape=tuple(shape), **repeated)

        def shape(field: Input) -> List[int]:
            sizes = zip(field.shape, open_shape(field, self))
            return [fixed or size // self.rows * rows for size, fixed in sizes]

        inputs = tuple(
            resized(field, shape(field), "sizes", "start") if None in open_shape(field, self) else field
            for field in self.spec.inputs
        )
        actions: Any = self.spec.actions
        if self.chooses_a_row:
            actions = dataclasses.replace(actions, sizes=(rows,))
        else:
            by_element = ("sizes", "start") if actions.sizes else ("low", "high")
            actions = resized(actions, (rows, *actions.shape[1:]), *by_element)
        return dataclasses.replace(self.spec, inputs=inputs, actions=actions, trained_on=self.spec)

    @property
    def fields(self) -> List[Input]:
        return [field for field in self.spec.inputs if field.name in self.axes]

    def fitted_to(self, shape: Sequence[int]) -> EnvSpec:
        """The spaces in which the first of `fields` has this shape, or a batch of it has."""
        field = self.fields[0]
        rows = shape[self.axes[field.name] - len(field.shape)] if len(shape) >= len(field.shape) else 0
        return self.spec if rows in (0, self.rows) else self.with_rows(rows)


def open_shape(field: Input, items: Optional[Items]) -> Tuple[Optional[int], ...]:
    """With None for the size that follows the number of rows."""
    axis = None if items is None else 0 if field.name == ACTION_MASK else items.axes.get(field.name)
    return tuple(None if own == axis else size for own, size in enumerate(field.shape))


def items_in(spec: EnvSpec, parts: Any) -> Optional[Items]:
    """`parts` is `network.items`. It raises where they cannot be items."""
    if not parts or isinstance(parts, str):
        return None
    spec = spec.trained_on or spec
    rows, fields = _action_rows(spec.actions), {dotted(field.path): field for field in spec.observations}
    if rows < 2:
        raise UserError(
            "network.items needs actions that choose one of the rows (Discrete), or that make a like "
            "decision for each (one MultiDiscrete, MultiBinary or Box, with the same range in each row). "
            "Change the actions, or leave it out."
        )
    if not _has_mask_by_row(spec):
        raise UserError("network.items needs an action_mask with a flag for each choice of each row.")
    for name in parts:
        if name not in fields:
            hint = suggest(name, fields)
            raise UserError(f"network.items names {name!r:.80}, which is no part of the observation.{hint}")
        if not _can_hold(fields[name], rows):
            raise UserError(
                f"network.items names {name}, which is {fields[name].kind} of shape "
                f"{list(fields[name].shape)}. The actions show {rows} items, so it must be a table of "
                f"numbers with {rows} rows or columns, or a vector of {rows} like entries."
            )
    return Items(spec, {x.name: x.shape.index(rows) for name, x in fields.items() if name in parts})


def shown_by(spec: EnvSpec) -> List[str]:
    """The parts that are items beyond reasonable doubt. One size that equals the actions' is no evidence."""
    rows = _action_rows(spec.actions)
    fields = [field for field in spec.observations if rows in field.shape]
    if rows < _FEWEST_ROWS or not fields or not _has_mask_by_row(spec):
        return []
    # A square is as likely a board, or the distances between the items.
    if not all(_can_hold(field, rows) and field.shape != (rows, rows) for field in fields):
        return []
    tables = [field for field in fields if len(field.shape) == 2 and 1 not in field.shape]
    if len(fields) == 1:
        is_shown = bool(tables) and tables[0].shape[0] == rows and tables[0].kind != "binary"
    else:  # A body's positions, speeds and forces are also vectors of one length.
        is_shown = bool(tables) or not spec.actions.dimensions
    return [dotted(field.path) for field in fields] if is_shown else []


def _action_rows(actions: Actions) -> int:
    """How many like items the actions show, or 0."""
    if isinstance(actions, DiscreteActions) and not actions.labels:
        if not actions.shape:
            return actions.sizes[0]
        return actions.shape[0] if len(actions.shape) == 1 and _is_uniform(actions) else 0
    if isinstance(actions, BoxActions) and len(actions.shape) in (1, 2):
        bounds = np.reshape([actions.low, actions.high], (2, actions.shape[0], -1))
        return actions.shape[0] if (bounds == bounds[:, :1]).all() else 0
    return 0


def _has_mask_by_row(spec: EnvSpec) -> bool:
    return spec.mask is None or spec.mask.shape == (sum(spec.actions.choice_counts),)


def _can_hold(field: Input, rows: int) -> bool:
    if field.sizes:
        return field.shape == (rows,) and _is_uniform(field)
    return field.kind != "image" and len(field.shape) <= 2 and rows in field.shape


def _is_uniform(space: Any) -> bool:
    return len(set(zip(space.sizes, space.start))) == 1
