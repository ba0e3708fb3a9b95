"""An environment's observations and actions together."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs.actions import Actions, NestedActions, actions_from_json, stored_fields, with_tuples
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.inputs import ACTION_MASK, Input
from rl_estimator.specs.labels import NUMBERS, by_column, key_of, vector

_MOST_SHOWN = 8  # Of a part's labels or bounds, in a message.


@dataclass(frozen=True)
class InfoPart:
    """A key of `info` that a goal task reads. Replay keeps it as floats, with NaN where it was absent."""

    key: str
    shape: Tuple[int, ...] = ()
    dtype: str = "float64"  # As the environment gives it.

    @property
    def column(self) -> str:
        # A column's name goes into archives, so it holds none of the user's text.
        return f"info_{self.key.encode().hex()}"


@dataclass(frozen=True)
class Goals:
    """How the methods of a goal task are called."""

    forms: Dict[str, str]  # For each method that the environment has, how it takes many steps.
    info: Tuple[InfoPart, ...] = ()

    def to_json(self) -> Dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: Optional[Dict[str, Any]]) -> Optional["Goals"]:
        return cls(data["forms"], tuple(InfoPart(**with_tuples(p)) for p in data["info"])) if data else None


@dataclass(frozen=True)
class EnvSpec:
    inputs: Tuple[Input, ...]  # A mask with an empty path comes from `info`.
    actions: Actions
    columns: Tuple[str, ...] = dataclasses.field(default=(), compare=False)  # Of the table that it came from.
    # Set in a run that relabels goals. It is no part of the spaces, so it is neither compared nor exported.
    goals: Optional[Goals] = dataclasses.field(default=None, compare=False, repr=False)
    # Set for the replay of a run that may learn from a baseline.
    has_baseline: bool = dataclasses.field(default=False, compare=False, repr=False)
    # Set where a policy over items plays on another number of rows than it was trained on.
    trained_on: Optional["EnvSpec"] = dataclasses.field(default=None, compare=False, repr=False)
    allowed: Tuple[str, ...] = dataclasses.field(default=(), compare=False)  # A table's columns for the mask.

    @property
    def observations(self) -> List[Input]:
        return [field for field in self.inputs if field.kind != "mask"]

    @property
    def mask(self) -> Optional[Input]:
        return next((field for field in self.inputs if field.kind == "mask"), None)

    @property
    def has_images(self) -> bool:
        return any(field.kind == "image" for field in self.inputs)

    def differences(self, other: "EnvSpec") -> List[str]:
        """A phrase for each part that differs, which gives ours first: "x has the shape [4] against [5]".

        Whether a grid is read as an image is a run's own choice, and no difference. See `encoded_as`.
        """
        ours, theirs = _facts(self), _facts(other.encoded_as(self))
        found = []
        for name in {**ours, **theirs}:
            if name not in ours or name not in theirs:
                found.append(
                    f"{name} is {'present against absent' if name in ours else 'absent against present'}"
                )
                continue
            fact = next((fact for fact in ours[name] if ours[name][fact] != theirs[name][fact]), None)
            if fact:
                found.append(f"{name} has the {fact} {_contrast(ours[name][fact], theirs[name][fact])}")
        if not found and list(ours) != list(theirs):
            found.append(f"the parts have the order {_contrast(list(ours), list(theirs))}")
        return found

    def encoded_as(self, stored: "EnvSpec") -> "EnvSpec":
        """With each grid an image, or not, as it is for a stored run's weights."""
        known = {(field.name, field.shape, field.dtype): field for field in stored.inputs}

        def encoded(field: Input) -> Input:
            old = known.get((field.name, field.shape, field.dtype), field)
            is_a_choice = len(field.shape) == 2 and {old.kind, field.kind} == {"box", "image"}
            return dataclasses.replace(field, kind=old.kind, scale=old.scale) if is_a_choice else field

        return dataclasses.replace(self, inputs=tuple(map(encoded, self.inputs)))

    def without_labels(self) -> "EnvSpec":
        """Each label is then its index."""
        inputs = tuple(dataclasses.replace(field, labels=()) for field in self.inputs)
        return dataclasses.replace(self, inputs=inputs, actions=_without_labels(self.actions))

    def arranged(self, observation: Any) -> Any:
        """A table's row, or its columns by name, in the form in which the inputs find their parts."""
        words = [field.path[0] for field in self.inputs if field.labels and field.path]
        is_mapping = hasattr(observation, "keys")
        if not self.columns or not (words or is_mapping) or (is_mapping and NUMBERS[0] in observation):
            return observation
        values: Dict[Any, Any] = by_column(observation, self.columns)
        if self.inputs[0].labels:
            return values if words else values[self.columns[0]]
        numbers = vector({name: value for name, value in values.items() if name not in words})
        return {**values, NUMBERS[0]: numbers} if words else numbers

    def columns_of(self, field: Input) -> Tuple[str, ...]:
        """The table's columns that an input holds."""
        if field.kind == "mask" or not self.columns:
            return self.allowed if field.kind == "mask" else ()
        if field.labels:
            return (str((field.path or self.columns)[0]),)
        words = [other.path[0] for other in self.inputs if other.labels and other.path]
        return tuple(name for name in self.columns if name not in words)

    def as_columns(self, observations: Arrays, others: Arrays) -> Arrays:
        """A batch by the table's columns, in its words. `others` has those of the rows that are "other"."""
        columns: Arrays = {}
        for field in self.inputs:
            values = observations[field.name]
            if field.labels:
                known = np.array([*field.labels, None], object)[values]
                values = np.where(values < len(field.labels), known, others.get(field.name, known))
            columns.update(zip(self.columns_of(field), values.reshape(len(values), -1).T))
        return columns

    def mask_in(self, row: Any) -> Any:
        """From a table's row, or its columns by name, if it has those that say what is allowed."""
        if not (self.allowed and hasattr(row, "keys") and any(key_of(name, row) for name in self.allowed)):
            return None
        return vector(by_column(row, self.allowed))

    def flatten(self, observation: Any, action_mask: Any = None, batched: bool = False) -> Arrays:
        """Checked copies of an observation's arrays, by input name."""
        if self.allowed and action_mask is None:
            action_mask = self.mask_in(observation)
        arrays, observation = {}, self.arranged(observation) if self.columns else observation
        for field in self.inputs:
            if field.kind == "mask" and (action_mask is not None or not field.path):
                if action_mask is None:
                    columns = f" Or give these columns: {', '.join(self.allowed)}." * bool(self.allowed)
                    raise UserError(f"action_mask is missing. It must come with every observation.{columns}")
                value = action_mask
            else:
                value = field.pick(observation)
            if field.kind == "mask":
                value = self.actions.flat_mask(value, batched)
            arrays[field.name] = field.convert(value, batched)
        return arrays

    def random_actions(self, random: np.random.Generator, observations: Arrays) -> np.ndarray:
        """One of the agent's actions for each row of a batch, within its mask."""
        masks = observations[ACTION_MASK] if self.mask else [None] * len(observations[self.inputs[0].name])
        return np.array([self.actions.random(random, mask) for mask in masks])

    def to_json(self) -> Dict[str, Any]:
        stored = {
            "inputs": [stored_fields(field) for field in self.inputs],
            "actions": self.actions.to_json(),
        }
        of_a_table = {"columns": self.columns, "allowed": self.allowed}
        return {**stored, **{key: names for key, names in of_a_table.items() if names}}

    @classmethod
    def from_json(cls, data: Dict[str, Any]) -> "EnvSpec":
        inputs = tuple(Input(**with_tuples(field)) for field in data["inputs"])
        columns, allowed = (tuple(data.get(key, ())) for key in ("columns", "allowed"))
        return cls(inputs, actions_from_json(data["actions"]), columns, allowed=allowed)


def _without_labels(space: Any) -> Actions:
    if isinstance(space, NestedActions):
        return dataclasses.replace(space, members=tuple(map(_without_labels, space.members)))
    return dataclasses.replace(space, labels=(), dtype="int64") if space.dtype == "string" else space


def _facts(spec: EnvSpec) -> Dict[str, Dict[str, Any]]:
    """Of each part. The first fact that differs explains those after it."""
    facts = {
        field.name: {
            "shape": field.shape,
            "kind": field.kind,
            "labels": field.labels,
            "values": _ranges(field),
            "type": field.dtype,
            "upper bound": field.scale,
            "place": field.path,
        }
        for field in spec.inputs
    }
    for part in spec.actions.parts:
        space = part.space
        facts[part.name] = {
            "kind": "discrete" if space.sizes else "continuous",
            "shape": space.shape,
            "labels": [label for labels in getattr(space, "labels", ()) for label in labels],
            "values": _ranges(space),
            "bounds": [f"{low:.9g} to {high:.9g}" for low, high in zip(space.low, space.high)],
            "type": space.dtype,
            "place": part.path,
        }
    return facts


def _ranges(space: Any) -> List[str]:
    starts = getattr(space, "start", ())
    return [f"{start} to {start + size - 1}" for start, size in zip(starts, space.sizes)]


def _contrast(ours: Any, theirs: Any) -> str:
    if not isinstance(ours, (list, tuple)):
        return f"{ours} against {theirs}"
    shared = next((i for i, (a, b) in enumerate(zip(ours, theirs)) if a != b), min(len(ours), len(theirs)))
    start = max(0, shared - _MOST_SHOWN // 2) if max(len(ours), len(theirs)) > _MOST_SHOWN else 0

    def shown(items: Any) -> str:
        texts = [str(item) for item in items[start : start + _MOST_SHOWN]]
        before, after = "..., " if start else "", ", ..." if len(items) > start + _MOST_SHOWN else ""
        return f"[{before}{', '.join(texts)}{after}]"

    return f"{shown(ours)} against {shown(theirs)}"
